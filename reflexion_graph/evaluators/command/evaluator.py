"""`Command`: the evaluator that runs a shell command on a folder."""

import contextlib
import hashlib
import os
import time
import uuid
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from reflexion_graph._util.text import fenced, paragraphs
from reflexion_graph.checks import CommandCheck, relative_name
from reflexion_graph.components.base import Evaluator, Lead
from reflexion_graph.dual import offload, spawn
from reflexion_graph.errors import InputError
from reflexion_graph.evaluators.command import running
from reflexion_graph.evaluators.command.diagnosis import diagnose, why_not_started
from reflexion_graph.evaluators.command.edits import Edit, edits_between, ignored_edits
from reflexion_graph.evaluators.command.exits import ended_by_mark, with_exits_marked
from reflexion_graph.evaluators.command.findings import Reason
from reflexion_graph.evaluators.command.folders import stale_bytecode, temporary_folder
from reflexion_graph.evaluators.command.judging import Judgement, exited_early, undone, with_reasons
from reflexion_graph.evaluators.command.leads import leads
from reflexion_graph.evaluators.command.replies import file_in
from reflexion_graph.evaluators.command.roles import Roles, runs
from reflexion_graph.evaluators.command.running import Outcome, Variant
from reflexion_graph.evaluators.command.scoring import Baseline, Comparison, verdict_of
from reflexion_graph.prompts import render
from reflexion_graph.sandboxes.base import Sandbox, as_list
from reflexion_graph.sandboxes.commands import CommandJob, CommandRunner
from reflexion_graph.sandboxes.local import default_sandbox
from reflexion_graph.types import Attempt, Draft, Task, Verdict
from reflexion_graph.workspace import Patterns, Workspace

StrPath = str | os.PathLike[str]
_OWNER = "workspace_owner"
_SHOWN_FILE = 12_000
_SCRIPTS = ["**/*.py", "**/*.sh", "**/*.[jt]s"]
"""These are read while the command runs, so the code under test could rewrite a test first."""
_undone: WeakKeyDictionary[Workspace, dict[str, list[str]]] = WeakKeyDictionary()
"""The paths that a verdict took back from each state of a run, for all the commands of a chain.
A run that is resumed elsewhere lacks them, and takes them back again at its next verdict."""


class Command(Evaluator):
    """Runs a shell command, confined, and scores the share of its tests that pass.

    Args:
        command: Such as `pytest -q`. It runs once before the first attempt, and then after each.
            Of a list of commands, each one runs and all must pass.
        workspace: The folder that the actor changes. It ends on the best state.
        write: A file that takes the draft from the reply. With no workspace, each draft is checked
            in a temporary folder.
        files: The other files of that temporary folder: their texts, by name.
        sandbox: Where the command runs. By default, one `LocalSandbox` that the process shares.
        timeout: Seconds for one run. If the first run reaches the default, the task is refused.
        memory_mb: Memory for all of its processes together.
        env: Variables to set. It inherits only the host's variables that locate tools.
        readable: More paths that it may read.
        writable: More paths that it may write.
        editable: Patterns of files to exempt from the default guards.
        report: A pattern of the JUnit XML files that it writes, if they are not in a usual place.
        expect: Text that its output must contain.
        refactor: If the tests pass at the start, ask for no new test that shows the change.
        ports: The ports of services on this machine that it may connect to.
        setup: A command that prepares the workspace before the first run. It is confined too, but
            has the network, and its writes to the folder and to the package caches are kept.
    """

    def __init__(
        self,
        command: str | Sequence[str],
        workspace: Workspace | StrPath | None = None,
        write: StrPath | None = None,
        *,
        files: Mapping[str, str] | None = None,
        sandbox: Sandbox | CommandRunner | None = None,
        timeout: float = 300,
        memory_mb: float = 8192,
        env: Mapping[str, str] | None = None,
        readable: StrPath | Iterable[StrPath] = (),
        writable: StrPath | Iterable[StrPath] = (),
        editable: str | Iterable[str] = (),
        report: str | None = None,
        expect: str | None = None,
        refactor: bool = False,
        ports: int | Iterable[int] = (),
        setup: str | None = None,
    ) -> None:
        commands: list[Any] = list(command) if isinstance(command, list | tuple) else [command]
        if not commands or not all(isinstance(each, str) and each.strip() for each in commands):
            raise InputError(f"Command takes a shell command such as 'pytest -q', not {command!r}.")
        if workspace is None and write is None:
            raise InputError(
                "Command needs something to check: workspace=Workspace('.') for a folder that the "
                "actor changes, or write='main.c' for a file that is taken from the reply."
            )
        if workspace is not None and files:
            raise InputError("files= is for a temporary folder. Put the files in the workspace.")
        if setup and workspace is None:
            raise InputError("setup= prepares a workspace. For a temporary folder, use files=.")
        self._sandbox, self._setup = as_runner(sandbox), setup
        self._own_timeout = timeout != 300 or "timeout" in self._built_with.kwargs
        self._commands = commands
        self.command = command = "; ".join(commands)
        self.workspace = (
            Workspace(workspace) if isinstance(workspace, str | os.PathLike) else workspace
        )
        self.write = None if write is None else relative_name(write)
        self._files = _encoded(command, self.write, files) if files else {}
        self._editable = Patterns(as_list(editable))
        self._report, self._expect, self._refactor = report, expect, refactor
        self._latest = Baseline()  # A workspace has one run at a time.
        self._job = CommandJob.load(
            {
                "command": _all_of(commands),
                "folder": self.workspace.path if self.workspace else ".",
                "seconds": timeout,
                "memory_mb": memory_mb,
                "env": dict(env or {}),
                "readable": [Path(path).expanduser() for path in as_list(readable)],
                "writable": [Path(path).expanduser() for path in as_list(writable)],
                "ports": [ports] if isinstance(ports, int | str) else list(ports),
            }
        )
        settings = (
            command,
            self.workspace,
            self.write,
            self._files,
            sorted(env or ()),
            report,
            expect,
        )
        self._key = f"command_{hashlib.sha256(ascii(settings).encode()).hexdigest()[:12]}"
        self.deterministic = self.thread_safe = self.workspace is None

    def baseline(self, task: Task) -> Verdict:
        """The verdict on the files as the run found them. The task must be prepared."""
        return self._base(task).verdict

    def start(self, task: Task) -> str:
        """The snapshot of the workspace as the run found it. The task must be prepared."""
        return self._base(task).snapshot

    def protects(self, path: str) -> bool:
        """Whether attempts should leave this existing file alone."""
        if self.workspace is None:
            return False
        base = self._latest
        # A feature needs new tests, and a linter's errors may be in any file.
        if (
            self._forbids(path)
            or not self._guards(path)
            or base.verdict.passed
            or path in base.faulty
        ):
            return self._forbids(path)
        return Roles(self.workspace.path, self.command, base.test_files, list).of(path) in (
            "test",
            "data",
        ) or path.endswith("conftest.py")

    @property
    def shares_state(self) -> bool:
        return self.workspace is not None

    async def prepare(self, task: Task) -> Task:
        known = self._base(task) if self._key in task.prepared else None
        if (workspace := self.workspace) is None:
            base = known or await self._first_run(None)
            return task.replace(prepared={**task.prepared, self._key: base.dump()})
        owner = uuid.uuid4().hex
        await offload(workspace.lock, owner)
        try:
            if self._setup and known is None:
                await offload(workspace.snapshot, label="before setup")
                await running.set_up(self._runner, self._job.replace(command=self._setup))
            start = await offload(workspace.snapshot)
            if known is None or known.snapshot != start:
                await offload(self._check_write, start)
                known = await self._first_run(start)
        finally:  # a later stage of a chain may yet refuse the task, and nothing would unlock it
            workspace.unlock(owner)
        self._latest, _undone[workspace] = known, {}
        return task.replace(prepared={**task.prepared, self._key: known.dump(), _OWNER: owner})

    def guidance(self, task: Task) -> str:
        base = self._base(task)
        parts = [render("command_goal", command=self.command)]
        if self.workspace and self.workspace.protect and not self.write:
            patterns = ", ".join(self.workspace.protect)
            parts[0] += " " + render("command_protected", patterns=patterns)
        if self.workspace and self.workspace.protect != () and not self.write and not base.errors:
            parts[0] += " " + render("command_guarded")
        if self.write and 0 < len(text := self._first_text(base) or b"") <= _SHOWN_FILE:
            shown = fenced(text.decode(errors="replace"))
            parts.append(render("command_current", file=self.write, text=shown))
        if base.verdict.passed is False and not base.unwritten:
            parts.append(render("command_failing", feedback=base.verdict.feedback))
        elif base.verdict.passed and not base.unwritten:
            parts.append(render("command_feature" if self._needs_test(task) else "command_passing"))
        return paragraphs(*parts, render("command_format", file=self.write) if self.write else "")

    def extract(self, task: Task, draft: Draft) -> Draft:
        if self.write is None or draft.reply is not None:
            return draft
        return draft.replace(output=file_in(draft.text, self.write), reply=draft.text)

    async def evaluate(self, task: Task, draft: Draft) -> Verdict:
        base = self._base(task)
        if self.write and not draft.text.strip():
            feedback = render("command_no_code", file=self.write)
            return Verdict(passed=False, basis="checks", status="no_code", feedback=feedback)
        if self.workspace is None:
            return await self._judge_file(base, _bytes(draft.text))
        workspace = await self._locked(task)
        if draft.snapshot is not None:
            return await self._judge_folder(base, draft.snapshot, self._needs_test(task))
        try:  # outside a graph, nothing else saves or restores
            state = await offload(workspace.snapshot, base.snapshot)
            return await self._judge_folder(base, state, False)
        finally:
            if self.write:
                await offload(workspace.restore, base.snapshot)

    def review(self, task: Task, attempts: Sequence[Attempt]) -> Mapping[str, Verdict]:
        """Once the command has passed on the files that it failed on, no pass is sure."""
        flaky = Reason("", None, render("review_flaky"))
        doubted: list[object] = [attempt.verdict.data.get("review") for attempt in attempts]
        if [flaky._asdict()] not in doubted:
            return {}
        return {a.id: with_reasons(a.verdict, [flaky]) for a in attempts if a.verdict.passed}

    async def snapshot(self, task: Task) -> str | None:
        if self.workspace is None:
            return None
        return await offload((await self._locked(task)).snapshot, self.start(task))

    async def apply(self, task: Task, draft: Draft) -> None:
        if self.workspace and self.write and draft.text.strip():
            workspace = await self._locked(task)
            await offload(workspace.write, self.write, _bytes(draft.text))

    async def restore(self, task: Task, snapshot: str) -> None:
        """Restore a snapshot without its edits to protected files.

        If the workspace is still at that snapshot, the edits stay, so that they can be judged.
        """
        workspace, start = await self._locked(task), self.start(task)
        allowed = await offload(self._allowed, start, snapshot)
        if allowed == snapshot or await offload(workspace.snapshot, start, label="") != snapshot:
            await offload(workspace.restore, allowed)

    async def diff(self, task: Task, old: str, new: str) -> str:
        workspace = await self._locked(task)
        return await offload(
            workspace.diff, await offload(self._allowed, self.start(task), old), new
        )

    async def locate(self, task: Task) -> list[Lead]:
        if self.workspace is None or self._base(task).cleans_up:
            return []
        return await leads(self._runner, self._job.replace(discard=True))

    async def try_out(self, task: Task) -> str:
        if self.workspace is None:
            return ""
        state = await offload(self.workspace.current)
        outcome, _ = await self._run_at(self._base(task), state)
        return self._verdict(self._base(task), outcome).feedback

    def improves(self, task: Task, verdict: Verdict) -> bool:
        return self.workspace is None or verdict.data.get("improves") is True

    async def release(self, task: Task) -> None:
        if self.workspace is not None and _OWNER in task.prepared:
            self.workspace.unlock(str(task.prepared[_OWNER]))

    def _base(self, task: Task) -> Baseline:
        if self._key not in task.prepared and self.workspace is not None:
            raise InputError(f"The task was not prepared for Command({self.command!r}).")
        return Baseline.load(task.prepared.get(self._key, {}))

    def _needs_test(self, task: Task) -> bool:
        """Whether the task is a feature, because every command of the run passed at the start."""
        starts = (
            Baseline.load(b) for key, b in task.prepared.items() if key.startswith("command_")
        )
        return not (self._refactor or self.write) and all(base.verdict.passed for base in starts)

    @property
    def _runner(self) -> CommandRunner:
        return self._sandbox or default_sandbox()

    @property
    def _folder(self) -> Workspace:
        assert self.workspace is not None
        return self.workspace

    async def _locked(self, task: Task) -> Workspace:
        """Every step asks for the lock, because a run that was resumed does not have it."""
        if self.workspace is None or _OWNER not in task.prepared:
            raise InputError(f"The run was not started with Command({self.command!r}).")
        await offload(self.workspace.lock, str(task.prepared[_OWNER]))
        return self.workspace

    def _first_text(self, base: Baseline) -> bytes | None:
        """What the draft's file held at the start."""
        if self.write is None:
            return None
        if self.workspace is None:
            return self._files.get(self.write)
        return self.workspace.read(base.snapshot, self.write)

    def _check_write(self, start: str) -> None:
        """Refuse to write a file that no snapshot would hold, since it could not be restored."""
        workspace, name = self._folder, self.write
        if name is None or workspace.read(start, name) is not None:
            return
        if (workspace.path / name).is_dir():
            raise InputError(f"write={name!r} is a folder. Name a file.")
        if workspace.ignores(name):
            raise InputError(f"write={name!r} is ignored by git, so it could not be restored.")

    def _forbids(self, path: str) -> bool:
        return path != self.write and self._folder.protects(path)

    def _guards(self, path: str) -> bool:
        """Whether the default guards apply to a file."""
        return path != self.write and path not in self._editable and self._folder.protect != ()

    def _roles(self, reported: Iterable[str], state: str, edits: Sequence[Edit] = ()) -> Roles:
        folder, start = self._folder, {edit.path: edit.before for edit in edits if edit.old}
        return Roles(folder.path, self.command, set(reported), lambda: folder.files(state), start)

    def _allowed(self, start: str, state: str) -> str:
        """A state without the changes that the user forbids, or that its verdict took back."""
        paths = _undone.get(self._folder, {}).get(state, [])
        if self._folder.protect and state != start:
            paths = [*paths, *filter(self._forbids, self._folder.changed(start, state))]
        return self._folder.revert(state, start, paths) if paths else state

    async def _first_run(self, start: str | None) -> Baseline:
        base = Baseline(snapshot=start or "", began=time.time_ns())
        unwritten = self.write if await offload(self._first_text, base) is None else None
        rewritten: list[str] = []
        hints: list[str] = []
        if start is None:
            outcome = await self._run_on(base, {})
        else:
            outcome, rewritten = await self._run_at(base, start)
            if outcome.written is None:
                rewritten += await offload(self._ignored_edits, base)
            hints = await diagnose(
                self._runner, self._job, outcome, lambda: self._folder.files(start)
            )
        if outcome.end == "timeout" and not self._own_timeout:
            raise InputError(
                f"The command `{self.command}` took over {self._job.seconds:g} seconds. If it is "
                "that slow, or if a hang is the fault, pass --run-timeout, or timeout= in Python."
            )
        if cause := why_not_started(self.command, outcome, unwritten):
            problem = f"The command `{self.command}` cannot start: {cause.rstrip('.')}."
            raise InputError(" ".join([problem, *hints]))
        verdict = self._verdict(base, outcome)
        if hints:
            warnings.warn(" ".join(hints), stacklevel=1)
            verdict = verdict.replace(data=verdict.data | {"hints": hints})
        return Baseline.of(outcome, verdict).replace(
            snapshot=base.snapshot, began=base.began, rewritten=rewritten, unwritten=bool(unwritten)
        )

    async def _judge_file(self, base: Baseline, data: bytes) -> Verdict:
        assert self.write is not None
        outcome = await self._run_on(base, {self.write: data})
        verdict = self._verdict(base, outcome, Comparison.of(outcome.results, base, [self.write]))
        marked = with_exits_marked(self._first_text(base), data) if verdict.passed else None
        if not marked or runs(self.command, self.write):
            return verdict
        ended = ended_by_mark(await self._run_on(base, {self.write: marked}))
        return exited_early(verdict, [self.write]) if ended else verdict

    async def _judge_folder(self, base: Baseline, state: str, needs_test: bool) -> Verdict:
        workspace, start = self._folder, base.snapshot
        edits = await offload(edits_between, workspace, start, state)
        if forbidden := [edit.path for edit in edits if self._forbids(edit.path)]:
            await offload(workspace.restore, state := await offload(self._allowed, start, state))
        bytecode = Variant(dict.fromkeys(stale_bytecode(workspace.path, [e.path for e in edits])))
        scan = spawn(lambda: self._ignored_edits(base))
        if base.cleans_up:  # Otherwise it runs beside the command, whose writes it cannot see.
            await offload(scan.result)
        outcome, rewritten = await self._run_at(base, state, bytecode)
        ignored = await offload(scan.result)
        reported = {*base.test_files, *(case.file for case in outcome.results.cases)} - {""}
        roles = self._roles(reported, state, edits)
        guarded = [edit for edit in edits if self._guards(edit.path)]

        def assign_roles() -> list[str]:
            for edit in guarded:
                edit.role = roles.of(edit.path, edit.removed.values())
            paths = [path for path in rewritten if path not in base.rewritten]
            return [
                p for p in paths if self._forbids(p) or (self._guards(p) and roles.of(p) == "test")
            ]

        async def run(variant: Variant) -> Outcome:
            return (await self._run_at(base, state, bytecode | variant))[0]

        if forbidden := forbidden + await offload(assign_roles):
            verdict = undone(self._verdict(base, outcome), forbidden)
        else:
            verdict = await Judgement(
                base=base,
                command=self.command,
                run=run,
                score=lambda outcome, found: self._verdict(base, outcome, found),
                roles=roles,
                edits=edits,
                guarded=guarded,
                ignored=[path for path in ignored if self._guards(path)],
                needs_test=needs_test,
            ).verdict(outcome)
        if not forbidden and isinstance(paths := verdict.data.get("undone"), list):
            _undone.setdefault(workspace, {})[state] = list(map(str, paths))
            await offload(workspace.restore, await offload(self._allowed, start, state))
        return (
            verdict.replace(data=verdict.data | {"ignored": ignored[:50]}) if ignored else verdict
        )

    def _ignored_edits(self, base: Baseline) -> list[str]:
        own = [
            *(p.resolve() for p in self._job.writable),
            *(self._folder.path / p for p in base.rewritten),
        ]
        return ignored_edits(self._folder, base.began, own) if base.began else []

    async def _run_on(self, base: Baseline, files: dict[str, bytes]) -> Outcome:
        with temporary_folder(self._files | files) as folder:
            return await self._run(base, self._job.replace(folder=folder))

    async def _run_at(
        self, base: Baseline, state: str, variant: Variant | None = None
    ) -> tuple[Outcome, list[str]]:
        """Run in the workspace, which is at `state` before and after.

        The scripts that the command changed while it ran are returned too.
        """
        workspace = self._folder
        ignored = workspace.ignored()
        job = self._job.replace(discard=True, collect=[] if base.cleans_up else _SCRIPTS)
        outcome, changed = None, {}
        try:
            outcome = await self._run(base, job, variant)
        finally:
            if (
                outcome.written is None
                if outcome
                else not await running.discards(self._runner, job)
            ):
                changed = await offload(workspace.clean_up, state, ignored)
            # What was built from a variant may be kept, and must not look newer than the files.
            for path in variant.files if variant and job.writable else ():
                with contextlib.suppress(OSError):
                    os.utime(workspace.path / path, follow_symlinks=False)
        if (written := outcome.written) is None:
            return outcome, [path for path, kind in changed.items() if kind != "added"]
        files = ((path, workspace.path / path) for path in written)
        return outcome, [
            p for p, file in files if file.is_file() and file.read_bytes() != written[p]
        ]

    async def _run(
        self, base: Baseline, job: CommandJob, variant: Variant | None = None
    ) -> Outcome:
        return await running.run(
            self._runner,
            job,
            variant,
            commands=self._commands,
            report=self._report,
            format=base.format,
        )

    def _verdict(
        self, base: Baseline, outcome: Outcome, found: Comparison | None = None
    ) -> Verdict:
        job = self._job.replace(command=self.command)
        return verdict_of(job, outcome, base, found, expect=self._expect)


def as_runner(sandbox: object) -> CommandRunner | None:
    if sandbox is not None and not isinstance(sandbox, CommandRunner):
        raise InputError(f"sandbox must run commands, as LocalSandbox() does. {sandbox!r} cannot.")
    return sandbox


def _all_of(commands: Sequence[str]) -> str:
    """One script that runs every command, and fails if any does."""
    steps = "".join(f"(\n{command}\n) || _failed=$?\n" for command in commands)
    return commands[0] if len(commands) == 1 else f"{steps}exit ${{_failed:-0}}"


def _encoded(command: str, write: str | None, files: Mapping[str, str]) -> dict[str, bytes]:
    check = CommandCheck.load({"command": command, "write": write, "files": files})
    for name, text in check.files.items():
        if text is None:
            raise InputError(f"The text of {name} is missing: give files as {{name: text}}.")
    return {name: _bytes(text or "") for name, text in check.files.items()}


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")
