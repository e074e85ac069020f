"""`Command`: the evaluator that runs a shell command on a folder."""

import hashlib
import os
import re
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path

from reflexion_graph._util.text import MAX_REPLY, fenced, paragraphs
from reflexion_graph.checks import CommandCheck, relative_name
from reflexion_graph.components.base import Evaluator, Lead
from reflexion_graph.dual import offload
from reflexion_graph.errors import InputError
from reflexion_graph.evaluators.command import running
from reflexion_graph.evaluators.command.exits import ended_by_mark, with_exits_marked
from reflexion_graph.evaluators.command.feedback import listed
from reflexion_graph.evaluators.command.folders import outdate_bytecode, temporary_folder
from reflexion_graph.evaluators.command.guards import Guard, is_named_in, is_test_file
from reflexion_graph.evaluators.command.leads import leads
from reflexion_graph.evaluators.command.replies import file_in
from reflexion_graph.evaluators.command.running import Outcome
from reflexion_graph.evaluators.command.scoring import Baseline, refused, verdict_of
from reflexion_graph.prompts import render
from reflexion_graph.sandboxes.base import Sandbox, as_list
from reflexion_graph.sandboxes.commands import CommandJob, CommandRunner
from reflexion_graph.sandboxes.local import default_sandbox
from reflexion_graph.types import Draft, Task, Verdict
from reflexion_graph.workspace import Patterns, Workspace

StrPath = str | os.PathLike[str]
_OWNER = "workspace_owner"
_SHOWN_FILE = 12_000
_SCRIPTS = ["**/*.py", "**/*.sh", "**/*.[jt]s"]
"""These are read while the command runs, so the code under test could rewrite a test first."""


class Command(Evaluator):
    """Runs a shell command, confined, and scores the share of its tests that pass.

    Args:
        command: Such as `pytest -q`. It runs once before the first attempt, and then after each.
        workspace: The folder that the actor changes. It ends on the best state.
        write: A file that takes the draft from the reply. With no workspace, each draft is checked
            in a temporary folder.
        files: The other files of that temporary folder: their texts, by name.
        sandbox: Where the command runs. By default, one `LocalSandbox` that the process shares.
        timeout: Seconds for one run.
        memory_mb: Memory for all of its processes together.
        env: Variables to set. It inherits only the host's variables that locate tools.
        readable: More paths that it may read.
        writable: More paths that it may write.
        editable: Patterns of files to exempt from the default guards.
        report: A pattern of the JUnit XML files that it writes, if they are not in a usual place.
        expect: Text that its output must contain.
    """

    def __init__(
        self,
        command: str,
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
    ) -> None:
        if not isinstance(command, str) or not command.strip():
            raise InputError(f"Command takes a shell command such as 'pytest -q', not {command!r}.")
        if workspace is None and write is None:
            raise InputError(
                "Command needs something to check: workspace=Workspace('.') for a folder that the "
                "actor changes, or write='main.c' for a file that is taken from the reply."
            )
        if workspace is not None and files:
            raise InputError("files= is for a temporary folder. Put the files in the workspace.")
        self._sandbox = as_runner(sandbox)
        self.command = command
        self.workspace = (
            Workspace(workspace) if isinstance(workspace, str | os.PathLike) else workspace
        )
        self.write = None if write is None else relative_name(write)
        self._files = _encoded(command, self.write, files) if files else {}
        self._editable = Patterns(as_list(editable))
        self._report, self._expect = report, expect
        self._job = CommandJob.load(
            {
                "command": command,
                "folder": self.workspace.path if self.workspace else ".",
                "seconds": timeout,
                "memory_mb": memory_mb,
                "env": dict(env or {}),
                "readable": [Path(path).expanduser() for path in as_list(readable)],
                "writable": [Path(path).expanduser() for path in as_list(writable)],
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
        return self.workspace is not None and self._guard.covers(path)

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
            start = await offload(workspace.snapshot)
            if known is None or known.snapshot != start:
                await offload(self._check_write, start)
                known = await self._first_run(start)
        finally:  # a later stage of a chain may yet refuse the task, and nothing would unlock it
            workspace.unlock(owner)
        return task.replace(prepared={**task.prepared, self._key: known.dump(), _OWNER: owner})

    def guidance(self, task: Task) -> str:
        base = self._base(task)
        parts = [render("command_goal", command=self.command)]
        if self.workspace and self.workspace.protect and not self.write:
            patterns = ", ".join(self.workspace.protect)
            parts[0] += " " + render("command_protected", patterns=patterns)
        elif self.workspace and self.workspace.protect is None and not self.write:
            parts[0] += " " + render("command_guarded")
        if self.write and 0 < len(text := self._first_text(base) or b"") <= _SHOWN_FILE:
            shown = fenced(text.decode(errors="replace"))
            parts.append(render("command_current", file=self.write, text=shown))
        if base.verdict.passed is False and not base.unwritten:
            parts.append(render("command_failing", feedback=base.verdict.feedback))
        elif base.verdict.passed and not base.unwritten:
            parts.append(render("command_passing"))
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
            return await self._judge_folder(base, draft.snapshot)
        try:  # outside a graph, nothing else saves or restores
            return await self._judge_folder(base, await offload(workspace.snapshot, base.snapshot))
        finally:
            if self.write:
                await offload(workspace.restore, base.snapshot)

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
        return await leads(self._sandbox or default_sandbox(), self._job.replace(discard=True))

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

    @property
    def _guard(self) -> Guard:
        assert self.workspace is not None
        return Guard(self.workspace, self.command, self.write, self._editable)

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
        workspace, name = self._guard.workspace, self.write
        if name is None or workspace.read(start, name) is not None:
            return
        if (workspace.path / name).is_dir():
            raise InputError(f"write={name!r} is a folder. Name a file.")
        if workspace.ignores(name):
            raise InputError(f"write={name!r} is ignored by git, so it could not be restored.")

    def _allowed(self, start: str, state: str) -> str:
        guard = self._guard
        forbidden = guard.changes(start, state).forbidden if state != start else []
        return guard.workspace.revert(state, start, forbidden) if forbidden else state

    async def _first_run(self, start: str | None) -> Baseline:
        base = Baseline(snapshot=start or "")
        unwritten = self.write if await offload(self._first_text, base) is None else None
        rewritten: list[str] = []
        if start is None:
            outcome = await self._run_on(base, {})
        else:
            outcome, rewritten = await self._run_at(base, start)
        if cause := running.why_not_started(self.command, outcome, unwritten):
            raise InputError(f"The command `{self.command}` cannot start: {cause.rstrip('.')}.")
        found = Baseline.of(outcome.results, self._verdict(base, outcome))
        return found.replace(
            snapshot=base.snapshot,
            rewritten=rewritten,
            cleans_up=outcome.written is None,
            unwritten=bool(unwritten),
        )

    async def _judge_file(self, base: Baseline, data: bytes) -> Verdict:
        assert self.write is not None
        verdict = self._verdict(base, await self._run_on(base, {self.write: data}), [self.write])
        marked = with_exits_marked(self._first_text(base), data) if verdict.passed else None
        if marked and not self._runs(self.write):
            return _unless_exited(
                verdict, await self._run_on(base, {self.write: marked}), [self.write]
            )
        return verdict

    async def _judge_folder(self, base: Baseline, state: str) -> Verdict:
        guard, start = self._guard, base.snapshot
        workspace = guard.workspace
        changes = await offload(guard.changes, start, state)
        forbidden = changes.forbidden
        if forbidden:
            state = await offload(workspace.revert, state, start, forbidden)
            await offload(workspace.restore, state)

        async def judge(files: str) -> Verdict:
            outcome, rewritten = await self._run_at(base, state, files, changes.code)
            forbidden.extend(p for p in rewritten if p not in base.rewritten)
            return self._verdict(base, outcome, changes.code)

        # New tests run in the same process as the old ones, and could make those pass. They
        # could also pad the score. So the old ones go first, alone.
        verdict = None
        if apart := await offload(self._to_set_aside, base, changes.new_tests):
            verdict = await judge(await offload(workspace.revert, state, start, apart))
        if verdict is None or verdict.passed or _only_exit_code_failed(verdict):
            verdict = await judge(state)
        if forbidden:
            names = listed(list(dict.fromkeys(forbidden)))
            return refused(verdict, "protected", render("command_undone", files=names))
        if verdict.passed and (marked := await offload(self._marked, start, changes.code)):
            outcome, _ = await self._run_at(base, state, None, changes.code, marked)
            return _unless_exited(verdict, outcome, list(marked))
        return verdict

    def _to_set_aside(self, base: Baseline, new_tests: list[str]) -> list[str]:
        """New tests are set aside, unless there are no old ones or the command names them."""
        if not new_tests or (base.format and not base.ran and not base.unloaded):
            return []
        old = set(filter(is_test_file, self._guard.workspace.files(base.snapshot)))
        return [p for p in new_tests if old and (p in old or not is_named_in(self.command, p))]

    def _marked(self, start: str, paths: list[str]) -> dict[str, bytes]:
        workspace, marked = self._guard.workspace, {}
        for path in paths:
            file = workspace.path / path
            if file.is_symlink() or not file.is_file() or file.stat().st_size > MAX_REPLY:
                continue
            if self._runs(path) or not with_exits_marked(None, data := file.read_bytes()):
                continue
            if text := with_exits_marked(workspace.read(start, path), data):
                marked[path] = text
        return marked

    def _runs(self, path: str) -> bool:
        """Whether the command runs this file as a program, which may then choose its exit code."""
        interpreter = r"(?:python[\d.]*|node|ruby|perl|php|lua|(?:ba)?sh|java|go run) +(?:\./)?"
        pattern = rf"(?:^|[;&|(]) *(?:{interpreter}|\./){re.escape(path)}(?![\w./-])"
        return bool(re.search(pattern, self.command))

    async def _run_on(self, base: Baseline, files: dict[str, bytes]) -> Outcome:
        with temporary_folder(self._files | files) as folder:
            return await self._run(base, self._job.replace(folder=folder))

    async def _run_at(
        self,
        base: Baseline,
        state: str,
        instead: str | None = None,
        edited: Iterable[str] = (),
        overrides: Mapping[str, bytes] | None = None,
    ) -> tuple[Outcome, list[str]]:
        """Run in the workspace, which is at `state` before and after.

        The command sees the snapshot `instead` if there is one, with `overrides` written over it.
        The protected files that the command changed are returned too.
        """
        workspace = self._guard.workspace
        seen = instead or state
        ignored = workspace.ignored()

        def set_up() -> None:
            if seen != state:
                workspace.restore(seen)
            for path, data in (overrides or {}).items():
                workspace.write(path, data)
            outdate_bytecode(workspace.path, edited)

        def rewritten(written: dict[str, bytes]) -> list[str]:
            guarded = filter(self._guard.covers, written)
            return [p for p in guarded if workspace.read(seen, p) not in (None, written[p])]

        job = self._job.replace(discard=True, collect=[] if base.cleans_up else _SCRIPTS)
        outcome, changed = None, {}
        try:
            await offload(set_up)
            outcome = await self._run(base, job)
        finally:
            if outcome is None or outcome.written is None or overrides:
                changed = await offload(workspace.clean_up, seen, ignored)
            if seen != state:
                await offload(workspace.restore, state)
        if outcome.written:
            return outcome, await offload(rewritten, outcome.written)
        return outcome, [p for p, kind in changed.items() if kind != "added" and self.protects(p)]

    async def _run(self, base: Baseline, job: CommandJob) -> Outcome:
        sandbox = self._sandbox or default_sandbox()
        return await running.run(sandbox, job, report=self._report, format=base.format)

    def _verdict(self, base: Baseline, outcome: Outcome, changed: Iterable[str] = ()) -> Verdict:
        code = {path for path in changed if not is_test_file(path)}
        return verdict_of(self._job, outcome, base, expect=self._expect, changed=code)


def as_runner(sandbox: object) -> CommandRunner | None:
    if sandbox is not None and not isinstance(sandbox, CommandRunner):
        raise InputError(f"sandbox must run commands, as LocalSandbox() does. {sandbox!r} cannot.")
    return sandbox


def _only_exit_code_failed(verdict: Verdict) -> bool:
    """Whether every test passed but the command failed, as it may for too little coverage."""
    counted = bool(verdict.checks) and all(check.passed for check in verdict.checks)
    return verdict.status == "failed" and counted


def _unless_exited(verdict: Verdict, marked_run: Outcome, files: list[str]) -> Verdict:
    if not ended_by_mark(marked_run):
        return verdict
    return refused(verdict, "exited_early", render("command_exit", file=listed(files)))


def _encoded(command: str, write: str | None, files: Mapping[str, str]) -> dict[str, bytes]:
    check = CommandCheck.load({"command": command, "write": write, "files": files})
    for name, text in check.files.items():
        if text is None:
            raise InputError(f"The text of {name} is missing: give files as {{name: text}}.")
    return {name: _bytes(text or "") for name, text in check.files.items()}


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")
