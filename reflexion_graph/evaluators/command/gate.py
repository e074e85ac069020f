"""The verdict on changes that were made outside any run. The folder itself is never written to."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from reflexion_graph._util.text import listed, paragraphs
from reflexion_graph.dual import offload, run_sync
from reflexion_graph.errors import InputError
from reflexion_graph.evaluators.command.edits import Edit, edits_between
from reflexion_graph.evaluators.command.experiments import reverted
from reflexion_graph.evaluators.command.findings import Reason
from reflexion_graph.evaluators.command.judging import with_reasons
from reflexion_graph.evaluators.command.project import SCRIPTS, Project
from reflexion_graph.evaluators.command.roles import Roles
from reflexion_graph.evaluators.command.running import NOT_RUN, Outcome, Variant
from reflexion_graph.evaluators.command.scoring import Baseline, verdict_of
from reflexion_graph.files.writing import write_atomic
from reflexion_graph.prompts import render, using_prompts
from reflexion_graph.types import REVIEW, Verdict
from reflexion_graph.workspace import Patterns
from reflexion_graph.workspace.commits import changed_outside

_STOPS_EARLY = re.compile(
    r"\s(-[qvs]*x[qvs]*|--exitfirst|--maxfail|--bail|--?fail-?fast)(?![\w-])"
    r"|(?:^|&&) *+(?!(?:cd|export|source|\.) )[^&\n]+&&",
    re.M,
)


@dataclass
class Gate(Project):
    tolerate_old: bool = False
    require_test: bool = False
    _newly_ignored: Sequence[str] = ()
    _unchanged: Outcome | None = None
    """The start's run, if the folder is still at the start."""

    def __post_init__(self) -> None:
        if self.tolerate_old and (early := _STOPS_EARLY.search("\n".join(self.runner.commands))):
            raise InputError(
                f"Old failures cannot be tolerated with `{early[1] or '&&'}`, since they would "
                "hide whatever comes after them. Run every test, and give each command by itself."
            )

    def since_commit(self, ref: str) -> Verdict:
        with self.workspace.reserved():
            state = self.workspace.snapshot(label="", remember=True)
            verdict = run_sync(self.since(self.workspace.at_commit(state, ref), state))
            outside = changed_outside(self.workspace.path, ref)
            roles = Roles(self.workspace.path, "", [], lambda: self.workspace.files(state))
            # A folder with tests of its own is a project. Any other is only a part of one.
            if outside and not roles.tests:
                why = render("review_outside", files=listed(outside))
                return with_reasons(verdict, [Reason("", None, why)])
            return verdict

    async def since(self, start: str, state: str, began: int | None = None) -> Verdict:
        """Judge the folder, which is at `state`. Ignored files count if newer than `began`."""
        edits = await offload(edits_between, self.workspace, start, state)
        self._newly_ignored = _hidden_by(edits, self.workspace.ignored())
        file = self.workspace.store / "gate" / f"{_digest(self.runner.commands)}.json"
        key = _digest(start, replace(self.runner, chosen=None), _installed(self.workspace.path))
        if edits and (cached := _cached(file, key)):
            verdict = await self._against(cached.replace(began=began), state, edits)
            # The start may have failed for a cause that has passed, such as a service being down.
            if not verdict.data.get("tolerated") or _failures(verdict) == _failures(cached.verdict):
                return verdict
        base = await self._at_start(start, state, edits)
        await offload(write_atomic, file, json.dumps({key: base.dump()}))
        return await self._against(base.replace(began=began), state, edits)

    async def _against(self, base: Baseline, state: str, edits: list[Edit]) -> Verdict:
        # Nothing is undone here, and the reader may be a person.
        words = {"command_undone": "gate_refused", "command_review": "gate_review"}
        fields = {"files": "{files}", "reasons": "{reasons}"}
        with using_prompts({name: render(own, **fields) for name, own in words.items()}):
            needs_test = bool(self.require_test and base.verdict.passed)
            verdict = await self.verdict(base, state, needs_test)
            if self.tolerate_old and _fails_as_before(verdict, base):
                doubted = "review" in verdict.data
                verdict = verdict.replace(
                    passed=None if doubted else True,
                    status=REVIEW if doubted else "passed",
                    feedback=paragraphs(render("gate_tolerated"), verdict.feedback),
                    data=verdict.data | {"tolerated": True},
                )
            verdict.data["base_score"] = base.verdict.score
            changed = {e.path: e.line for e in edits} | dict.fromkeys(self._newly_ignored)
            own = [(path, line) for path, line in changed.items() if path == "reflexion.toml"]
            return with_reasons(verdict, [Reason(*at, render("review_gate")) for at in own])

    async def run(self, base: Baseline, state: str, variant: Variant) -> Outcome:
        """Run over an overlay, or in a copy where the sandbox has none."""
        if self._unchanged and not (variant.files or variant.hidden):
            return self._unchanged
        run = partial(self.runner.run, base.format, variant, discard=True, collect=SCRIPTS)
        outcome = await run(env=self.runner.job.env | {"REFLEXION_MUST_DISCARD": "1"})
        if outcome.discarded and outcome.code == NOT_RUN:
            outcome = await run()  # E2B discards writes even without an overlay.
        if outcome.discarded:
            return outcome
        with tempfile.TemporaryDirectory(prefix="reflexion_", ignore_cleanup_errors=True) as place:
            copy = Path(place, self.workspace.path.name).resolve()
            shared = await offload(_copied, self.workspace.path, copy)
            job = self.runner.job
            # An editable install points at the folder, and the copy has to come before it.
            path = [copy / "src", copy, job.env.get("PYTHONPATH") or os.environ.get("PYTHONPATH")]
            env = job.env | {
                "PYTHONPATH": ":".join(map(str, filter(None, path))),
                "UV_NO_SYNC": "1",
            }
            changes = {"folder": copy, "env": env, "readable": [*job.readable, *shared]}
            return await self.runner.run(base.format, variant, **changes)

    def ignored_edits(self, base: Baseline) -> list[str]:
        return sorted({*super().ignored_edits(base), *self._newly_ignored})

    async def _at_start(self, start: str, state: str, edits: list[Edit]) -> Baseline:
        before = reverted(edits) | Variant(hidden=self._newly_ignored)
        outcome = await self.run(Baseline(), state, before)
        self._unchanged = None if edits else outcome
        try:
            base = await self.baseline(outcome, state, None)
        except InputError:
            if not edits:
                raise
            # The changes may be what lets the command start, as when they add the first test.
            await self.baseline(await self.run(Baseline(), state, Variant()), state, None)
            base = Baseline.of(self.runner, outcome)
        failed = [c for c in verdict_of(self.runner, outcome, Baseline()).checks if not c.passed]
        return base.replace(
            snapshot=start,
            verdict=base.verdict.replace(checks=failed),
            rewritten=[path for path in outcome.rewritten if path not in before.files],
        )


def no_worse(verdict: Verdict) -> bool:
    """Whether the gate found the folder at least as good as its start."""
    data: Any = verdict.data
    level = (verdict.score or 0) >= (data["base_score"] or 0) and verdict.status == "failed"
    return bool(data.get("improves") or (level and not (data["broken"] or data["missing"])))


def with_lost_tests(verdict: Verdict, names: set[str]) -> Verdict:
    """Ask for review if any of these tests has gone. The start need not have had them."""
    lost = sorted(names - {check.name for check in verdict.checks})
    why = render("review_missing", tests=listed(lost))
    return with_reasons(verdict, [Reason("", None, why)] if lost and verdict.checks else [])


def _cached(file: Path, key: str) -> Baseline | None:
    try:
        return Baseline.load(json.loads(file.read_text())[key])
    except (OSError, ValueError, KeyError):
        return None


def _failures(verdict: Verdict) -> set[tuple[str, str]]:
    """Each failure with what it said, less the numbers that vary, such as lines and addresses."""
    failed = (check for check in verdict.checks if not check.passed)
    return {(check.name, re.sub(r"\d\w*", "", check.detail or "")) for check in failed}


def _fails_as_before(verdict: Verdict, base: Baseline) -> bool:
    """Whether each failure is a named test that failed at the start too."""
    same = all(verdict.data.get(k) == base.verdict.data.get(k) for k in ("exit_code", "commands"))
    return same and verdict.status == "failed" and verdict.data.get("only_old") is True


def _hidden_by(edits: Sequence[Edit], ignored: set[str]) -> list[str]:
    """The ignored paths that match a new line of a `.gitignore`, which would hide a new file."""
    found = []
    for edit in (edit for edit in edits if Path(edit.path).name == ".gitignore"):
        folder, lines = edit.path.removesuffix(".gitignore"), Patterns(edit.added.values())
        found += [p for p in ignored if p.startswith(folder) and p[len(folder) :] in lines]
    return found


def _installed(root: Path) -> list[tuple[Path, int]]:
    """Folders of packages, with times that change when one is installed."""
    environments = [root / ".venv", root / "venv", *(Path(p).parent for p in os.get_exec_path())]
    folders = [folder for top in environments for folder in top.glob("lib/*/site-packages")]
    return [(path, path.stat().st_mtime_ns) for path in (*folders, *root.glob("node_modules"))]


def _copied(root: Path, copy: Path) -> list[Path]:
    """Copy a folder. Its Python environments cannot be moved, so they are linked, and returned."""
    shared = [file.parent for file in root.glob("*/pyvenv.cfg")]
    with contextlib.suppress(shutil.Error):  # It goes on past a pipe or a socket, and then raises.
        shutil.copytree(
            root, copy, True, lambda folder, names: [n for n in names if Path(folder, n) in shared]
        )
    for environment in shared:
        (copy / environment.name).symlink_to(environment)
    return shared


def _digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:32]
