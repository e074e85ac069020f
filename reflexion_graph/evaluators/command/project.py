"""A command in a workspace: its run at the start, and its verdict on a later state."""

import contextlib
import glob
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from weakref import WeakKeyDictionary

from reflexion_graph.dual import offload, spawn
from reflexion_graph.errors import InputError
from reflexion_graph.evaluators.command.diagnosis import baseline_of, diagnose
from reflexion_graph.evaluators.command.edits import Edit, edits_between, ignored_edits
from reflexion_graph.evaluators.command.judging import Judgement, undone
from reflexion_graph.evaluators.command.roles import Roles
from reflexion_graph.evaluators.command.running import Outcome, Runner, Variant
from reflexion_graph.evaluators.command.scoring import Baseline, verdict_of
from reflexion_graph.types import Verdict
from reflexion_graph.workspace import Patterns, Workspace

SCRIPTS = ["**/*.py", "**/*.sh", "**/*.[jt]s"]
"""These are read while the command runs, so the code under test could rewrite a test first."""
_undone: WeakKeyDictionary[Workspace, dict[tuple[str, str], list[str]]] = WeakKeyDictionary()
"""The paths that a verdict took back, by start and state, for all the commands of a chain.
A run that is resumed elsewhere lacks them, and takes them back again at its next verdict."""


@dataclass
class Project:
    workspace: Workspace
    runner: Runner
    write: str | None
    editable: Patterns

    def forbids(self, path: str) -> bool:
        return path != self.write and self.workspace.protects(path)

    def guards(self, path: str) -> bool:
        """Whether the default guards apply to a file."""
        return path != self.write and path not in self.editable and self.workspace.protect != ()

    def is_check(self, base: Baseline, path: str) -> bool:
        """Whether a file is a part of a failing check, and so is no place for the fix."""
        # A feature needs new tests, and a linter's errors may be in any file.
        if not self.guards(path) or base.verdict.passed or path in base.faulty:
            return False
        roles = Roles(self.workspace.path, self.runner.job.command, base.test_files, list)
        return roles.of(path) in ("test", "data") or path.endswith("conftest.py")

    def allowed(self, start: str, state: str) -> str:
        """A state without the changes that the user forbids, or that its verdict took back."""
        paths = _undone.get(self.workspace, {}).get((start, state), [])
        if self.workspace.protect and state != start:
            paths = [*paths, *filter(self.forbids, self.workspace.changed(start, state))]
        return self.workspace.revert(state, start, paths) if paths else state

    async def first_run(self, start: str) -> Baseline:
        unwritten = await offload(self._unwritten, start)
        _undone.pop(self.workspace, None)
        base = Baseline(snapshot=start, began=time.time_ns())
        outcome = await self.run(base, start, Variant())
        ignored = [] if outcome.discarded else await offload(self.ignored_edits, base)
        found = await self.baseline(outcome, start, unwritten)
        return found.replace(
            snapshot=start, began=base.began, rewritten=[*outcome.rewritten, *ignored]
        )

    async def baseline(self, outcome: Outcome, state: str, unwritten: str | None) -> Baseline:
        hints = await diagnose(self.runner, outcome, lambda: self.workspace.files(state))
        return baseline_of(self.runner, outcome, unwritten, hints)

    async def judge(self, base: Baseline, state: str, needs_test: bool) -> Verdict:
        """Judge the workspace, which is at `state`, and take back what the verdict refuses."""
        verdict = await self.verdict(base, state, needs_test)
        if isinstance(paths := verdict.data.get("undone"), list):
            _undone.setdefault(self.workspace, {})[base.snapshot, state] = list(map(str, paths))
            await offload(self.workspace.restore, await offload(self.allowed, base.snapshot, state))
        return verdict

    async def verdict(self, base: Baseline, state: str, needs_test: bool) -> Verdict:
        edits = await offload(edits_between, self.workspace, base.snapshot, state)
        forbidden = {edit.path: edit.old for edit in edits if self.forbids(edit.path)}
        bytecode = _stale_bytecode(self.workspace.path, [edit.path for edit in edits])
        plain = Variant(dict.fromkeys(bytecode)) | Variant(forbidden)
        scan = spawn(lambda: self.ignored_edits(base))
        if base.cleans_up:  # Otherwise it runs beside the command, whose writes it cannot see.
            await offload(scan.result)
        outcome = await self.run(base, state, plain)
        ignored = await offload(scan.result)
        roles = await offload(self._assign_roles, base, outcome, state, edits)

        async def run(variant: Variant) -> Outcome:
            return await self.run(base, state, plain | variant)

        rewritten = set(outcome.rewritten) - set(base.rewritten)
        tests = (path for path in rewritten if self.guards(path) and roles.of(path) == "test")
        if refused := [*forbidden, *sorted({*tests, *filter(self.forbids, rewritten)})]:
            verdict = undone(verdict_of(self.runner, outcome, base), refused)
        else:
            guarded = [edit for edit in edits if self.guards(edit.path)]
            unsaved = list(filter(self.guards, ignored))
            judgement = Judgement(base, self.runner, run, roles, edits, guarded, unsaved)
            verdict = await judgement.verdict(outcome, needs_test)
        return verdict.replace(data=verdict.data | ({"ignored": ignored[:50]} if ignored else {}))

    async def run(self, base: Baseline, state: str, variant: Variant) -> Outcome:
        """Run in the workspace, which is at `state` before and after."""
        workspace, ignored = self.workspace, self.workspace.ignored()
        outcome, changed = None, {}
        try:
            collect = [] if base.cleans_up else SCRIPTS
            outcome = await self.runner.run(base.format, variant, discard=True, collect=collect)
        finally:
            if not (outcome.discarded if outcome else await self.runner.discards()):
                changed = await offload(workspace.clean_up, state, ignored)
            # What was built from a variant may be kept, and must not look newer than the files.
            for path in variant.files if self.runner.job.writable else ():
                with contextlib.suppress(OSError):
                    os.utime(workspace.path / path, follow_symlinks=False)
        if outcome.discarded:
            return outcome
        return replace(outcome, rewritten=[p for p, kind in changed.items() if kind != "added"])

    def ignored_edits(self, base: Baseline) -> list[str]:
        own = [path.resolve() for path in self.runner.job.writable]
        own += [self.workspace.path / path for path in base.rewritten]
        return ignored_edits(self.workspace, base.began, own) if base.began else []

    def _assign_roles(
        self, base: Baseline, outcome: Outcome, state: str, edits: Sequence[Edit]
    ) -> Roles:
        reported = {*base.test_files, *(case.file for case in outcome.results.cases)} - {""}
        start = {edit.path: edit.before for edit in edits if edit.old}
        root, command = self.workspace.path, self.runner.job.command
        roles = Roles(root, command, reported, lambda: self.workspace.files(state), start)
        for edit in edits:
            if self.guards(edit.path):
                edit.role = roles.of(edit.path, edit.removed.values())
        return roles

    def _unwritten(self, start: str) -> str | None:
        """The draft's file, if it is yet to be made. A snapshot must be able to hold it."""
        if (name := self.write) is None or self.workspace.read(start, name) is not None:
            return None
        if (self.workspace.path / name).is_dir():
            raise InputError(f"write={name!r} is a folder. Name a file.")
        if self.workspace.ignores(name):
            raise InputError(f"write={name!r} is ignored by git, so it could not be restored.")
        return name


def _stale_bytecode(folder: Path, names: Iterable[str]) -> Iterator[str]:
    """Python trusts a `.pyc` if its source has the same size and was saved in the same second."""
    for path in (folder / name for name in names if name.endswith(".py")):
        for cached in (path.parent / "__pycache__").glob(f"{glob.escape(path.stem)}.*.pyc"):
            yield cached.relative_to(folder).as_posix()
