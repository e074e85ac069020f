"""`Command`: the evaluator that runs a shell command on a folder."""

import hashlib
import os
import tempfile
import uuid
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from reflexion_graph._util.text import fenced, paragraphs
from reflexion_graph.checks import CommandCheck, relative_name
from reflexion_graph.components.base import Evaluator, Lead
from reflexion_graph.dual import offload
from reflexion_graph.errors import InputError
from reflexion_graph.evaluators.command.diagnosis import baseline_of
from reflexion_graph.evaluators.command.exits import ended_by_mark, with_exits_marked
from reflexion_graph.evaluators.command.findings import Reason
from reflexion_graph.evaluators.command.gate import Gate
from reflexion_graph.evaluators.command.judging import exited_early, with_reasons
from reflexion_graph.evaluators.command.leads import leads
from reflexion_graph.evaluators.command.project import Project
from reflexion_graph.evaluators.command.roles import runs
from reflexion_graph.evaluators.command.running import Outcome, Runner, Variant
from reflexion_graph.evaluators.command.scoring import Baseline, Comparison, verdict_of
from reflexion_graph.prompts import render
from reflexion_graph.sandboxes.base import Sandbox, as_list
from reflexion_graph.sandboxes.commands import MEMORY_MB, CommandJob, CommandRunner
from reflexion_graph.types import Attempt, Draft, Task, Verdict
from reflexion_graph.workspace import Patterns, Workspace

StrPath = str | os.PathLike[str]
_OWNER = "workspace_owner"
_SHOWN_FILE = 12_000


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
        memory_mb: Memory for all of its processes together. By default 8192, or E2B's own limit.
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
        memory_mb: float | None = None,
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
        self._setup, self._refactor = setup, refactor
        self.command = command = " && ".join(commands)
        self.workspace = (
            Workspace(workspace) if isinstance(workspace, str | os.PathLike) else workspace
        )
        self.write = None if write is None else relative_name(write)
        self._files = _encoded(command, self.write, files) if files else {}
        self._latest = Baseline()  # A workspace has one run at a time.
        usual_memory = getattr(sandbox, "command_memory_mb", MEMORY_MB)
        job = CommandJob.load(
            {
                "command": command,
                "folder": self.workspace.path if self.workspace else ".",
                "seconds": timeout,
                "memory_mb": usual_memory if memory_mb is None else memory_mb,
                "env": dict(env or {}),
                "readable": [Path(path).expanduser() for path in as_list(readable)],
                "writable": [Path(path).expanduser() for path in as_list(writable)],
                "ports": [ports] if isinstance(ports, int | str) else list(ports),
            }
        )
        own_timeout = timeout != 300 or "timeout" in self._built_with.kwargs
        self._runner = Runner(commands, job, as_runner(sandbox), report, expect, own_timeout)
        self._project = None
        if self.workspace is not None:
            exempt = Patterns(as_list(editable))
            self._project = Project(self.workspace, self._runner, self.write, exempt)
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

    def check(
        self, base: str = "HEAD", *, tolerate_old: bool = False, require_test: bool = False
    ) -> Verdict:
        """Judge the workspace's changes since a commit, committed or not, and change no file.

        With `tolerate_old`, tests that failed at `base` may still fail. With `require_test`, a
        change to a project that passed needs a test that fails without it.
        """
        return self.gate(tolerate_old, require_test).since_commit(base)

    def gate(self, tolerate_old: bool, require_test: bool) -> Gate:
        return Gate(
            **vars(self._in_workspace), tolerate_old=tolerate_old, require_test=require_test
        )

    def protects(self, path: str) -> bool:
        """Whether attempts should leave this existing file alone."""
        project = self._project
        return bool(project and (project.forbids(path) or project.is_check(self._latest, path)))

    @property
    def shares_state(self) -> bool:
        return self.workspace is not None

    async def prepare(self, task: Task) -> Task:
        known = self._base(task) if self._key in task.prepared else None
        if (workspace := self.workspace) is None:
            if known is None:
                unwritten = None if self.write in self._files else self.write
                known = baseline_of(self._runner, await self._run_on(Baseline(), {}), unwritten, [])
            return task.replace(prepared={**task.prepared, self._key: known.dump()})
        owner = uuid.uuid4().hex
        await offload(workspace.lock, owner)
        try:
            if self._setup and known is None:
                await offload(workspace.snapshot, label="before setup")
                await self._runner.set_up(self._setup)
            start = await offload(workspace.snapshot)
            if known is None or known.snapshot != start:
                known = await self._in_workspace.first_run(start)
        finally:  # a later stage of a chain may yet refuse the task, and nothing would unlock it
            workspace.unlock(owner)
        self._latest = known
        return task.replace(prepared={**task.prepared, self._key: known.dump(), _OWNER: owner})

    def guidance(self, task: Task) -> str:
        base = self._base(task)
        parts = [render("command_goal", command=self.command)]
        if self.workspace and self.workspace.protect and not self.write:
            patterns = ", ".join(self.workspace.protect)
            parts[0] += " " + render("command_protected", patterns=patterns)
        if self.workspace and self.workspace.protect != () and not self.write and not base.errors:
            parts[0] += " " + render("command_guarded")
        if name := self.write:
            workspace = self.workspace
            text = workspace.read(base.snapshot, name) if workspace else self._files.get(name)
            if text and len(text) <= _SHOWN_FILE:
                shown = fenced(text.decode(errors="replace"))
                parts.append(render("command_current", file=name, text=shown))
        if base.verdict.passed is False and not base.unwritten:
            parts.append(render("command_failing", feedback=base.verdict.feedback))
        elif base.verdict.passed and not base.unwritten:
            parts.append(render("command_feature" if self._needs_test(task) else "command_passing"))
        return paragraphs(*parts, render("command_format", file=self.write) if self.write else "")

    def extract(self, task: Task, draft: Draft) -> Draft:
        if self.write is None or draft.reply is not None:
            return draft
        from reflexion_graph.evaluators.command.replies import file_in  # This is slow to import.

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
            return await self._in_workspace.judge(base, draft.snapshot, self._needs_test(task))
        try:  # outside a graph, nothing else saves or restores
            state = await offload(workspace.snapshot, base.snapshot)
            return await self._in_workspace.judge(base, state, False)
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
        allowed = await offload(self._in_workspace.allowed, start, snapshot)
        if allowed == snapshot or await offload(workspace.snapshot, start, label="") != snapshot:
            await offload(workspace.restore, allowed)

    async def diff(self, task: Task, old: str, new: str) -> str:
        workspace = await self._locked(task)
        return await offload(
            workspace.diff, await offload(self._in_workspace.allowed, self.start(task), old), new
        )

    async def locate(self, task: Task) -> list[Lead]:
        if self.workspace is None or self._base(task).cleans_up:
            return []
        return await leads(self._runner)

    async def try_out(self, task: Task) -> str:
        if self.workspace is None:
            return ""
        state = await offload(self.workspace.current)
        outcome = await self._in_workspace.run(self._base(task), state, Variant())
        return verdict_of(self._runner, outcome, self._base(task)).feedback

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
    def _in_workspace(self) -> Project:
        if self._project is None:
            raise InputError("This Command has no workspace.")
        return self._project

    async def _locked(self, task: Task) -> Workspace:
        """Every step asks for the lock, because a run that was resumed does not have it."""
        if self.workspace is None or _OWNER not in task.prepared:
            raise InputError(f"The run was not started with Command({self.command!r}).")
        await offload(self.workspace.lock, str(task.prepared[_OWNER]))
        return self.workspace

    async def _judge_file(self, base: Baseline, data: bytes) -> Verdict:
        assert self.write is not None
        outcome = await self._run_on(base, {self.write: data})
        found = Comparison.of(outcome.results, base, [self.write])
        verdict = verdict_of(self._runner, outcome, base, found)
        marked = with_exits_marked(self._files.get(self.write), data) if verdict.passed else None
        if not marked or runs(self.command, self.write):
            return verdict
        ended = ended_by_mark(await self._run_on(base, {self.write: marked}))
        return exited_early(verdict, [self.write]) if ended else verdict

    async def _run_on(self, base: Baseline, files: dict[str, bytes]) -> Outcome:
        with tempfile.TemporaryDirectory(prefix="reflexion_", ignore_cleanup_errors=True) as name:
            for path, data in (self._files | files).items():
                file = Path(name, path)
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(data)
                if data.startswith(b"#!"):
                    file.chmod(0o755)
            return await self._runner.run(base.format, Variant(), folder=Path(name).resolve())


def as_runner(sandbox: object) -> CommandRunner | None:
    if sandbox is not None and not isinstance(sandbox, CommandRunner):
        raise InputError(f"sandbox must run commands, as LocalSandbox() does. {sandbox!r} cannot.")
    return sandbox


def _encoded(command: str, write: str | None, files: Mapping[str, str]) -> dict[str, bytes]:
    check = CommandCheck.load({"command": command, "write": write, "files": files})
    for name, text in check.files.items():
        if text is None:
            raise InputError(f"The text of {name} is missing: give files as {{name: text}}.")
    return {name: _bytes(text or "") for name, text in check.files.items()}


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")
