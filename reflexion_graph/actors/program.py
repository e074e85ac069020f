"""Any program that edits a folder, such as a coding agent, as an actor."""

import contextlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from typing import IO

from reflexion_graph import dual
from reflexion_graph._util.redaction import redact
from reflexion_graph._util.text import fenced, paragraphs, reason_to_give_up, shorten
from reflexion_graph.actors.basic import render_lessons, render_reflections
from reflexion_graph.components.base import Actor
from reflexion_graph.errors import InputError, Outage
from reflexion_graph.prompts import render
from reflexion_graph.types import Brief, Draft
from reflexion_graph.workspace import Workspace

_CANNOT_START = (126, 127)
_OUTPUT_BYTES = 8_000
_DIFF_ROOM = 6_000
_VARIABLE_ROOM = 30_000
"""A character takes up to four bytes, and Linux allows 128 KB in one variable."""


def render_history(brief: Brief) -> str:
    """What an actor that edits files is told of earlier attempts."""
    parts = [render_lessons(brief)]
    if brief.previous and brief.previous.diff:
        parts.append(render("edit_previous", diff=fenced(shorten(brief.previous.diff, _DIFF_ROOM))))
    if brief.feedback:
        parts.append(render("feedback" if brief.previous else "set_aside", feedback=brief.feedback))
    parts.append(render_reflections(brief))
    if brief.previous or brief.feedback:
        parts.append(render("edit_give_up"))
    return paragraphs(*parts)


class Program(Actor):
    """Runs a shell command in a workspace for each attempt. It is not confined.

    The request is on its stdin, and in the variable `REFLEXION_PROMPT`.
    """

    def __init__(self, command: str, workspace: Workspace) -> None:
        if not command.strip():
            raise InputError("The agent's command is empty.")
        self.name, self._workspace = command, workspace

    async def act(self, brief: Brief) -> list[Draft]:
        task = render("task", prompt=brief.task.prompt)
        request = paragraphs(task, brief.guidance, render_history(brief), render("edit_in_place"))
        before = await dual.offload(self._workspace.current)
        # Files, unlike pipes, never block a program that does not read or that leaves a child.
        with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as written:
            given.write(data := f"{request}\n".encode(errors="replace"))
            given.seek(0)
            prompt = shorten(data.decode().replace("\0", ""), _VARIABLE_ROOM)
            with self._started(prompt, given, written) as process:
                while (code := process.poll()) is None:
                    await dual.sleep(0.02)
            written.seek(max(0, written.seek(0, os.SEEK_END) - _OUTPUT_BYTES))
            output = redact(written.read().decode(errors="replace")).strip()
        if reason := reason_to_give_up(output, request):
            return [Draft(output=output, gave_up=reason)]
        if code and await dual.offload(self._workspace.current) == before:
            said = f" It said:\n{shorten(output, 2_000)}" if output else ""
            if code in _CANNOT_START:
                raise InputError(f"The agent cannot start.{said}")
            raise Outage(f"The agent exited with code {code}, and changed no file.{said}")
        return [Draft(output=output)]

    @contextlib.contextmanager
    def _started(
        self, prompt: str, stdin: IO[bytes], stdout: IO[bytes]
    ) -> Iterator["subprocess.Popen[bytes]"]:
        """The program and its children end with the block, or with this process if it is killed."""
        watch = 'read group && { read _; kill -KILL -"$group"; } 2>/dev/null'
        with subprocess.Popen(
            ["/bin/sh", "-c", watch], stdin=subprocess.PIPE, bufsize=0, start_new_session=True
        ) as watchdog:
            process = subprocess.Popen(
                self.name,
                shell=True,
                cwd=self._workspace.path,
                env=os.environ | {"REFLEXION_PROMPT": prompt},
                stdin=stdin,
                stdout=stdout,
                stderr=stdout,
                start_new_session=True,
            )
            try:
                assert watchdog.stdin
                watchdog.stdin.write(b"%d\n" % process.pid)
                yield process
            finally:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                watchdog.kill()
                process.wait()
