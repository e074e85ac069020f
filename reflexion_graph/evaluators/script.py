"""The evaluator that runs a reply as a script, and keeps what it prints and makes."""

import os
import shlex
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from reflexion_graph import dual
from reflexion_graph._util.text import fenced, paragraphs, shorten
from reflexion_graph.components.base import Evaluator
from reflexion_graph.errors import InputError, os_errors_as_input
from reflexion_graph.evaluators.findings import stored_file
from reflexion_graph.extraction import extract_code
from reflexion_graph.prompts import render
from reflexion_graph.sandboxes.base import Limits, file_content
from reflexion_graph.sandboxes.commands import CommandJob, CommandReport, CommandRunner
from reflexion_graph.sandboxes.local import LocalSandbox, default_sandbox
from reflexion_graph.types import Draft, Json, Task, Verdict

Files = Mapping[str, str | bytes | Path]

_MOST_FILES, _MOST_MB, _STDOUT_KB = 20, 10, 64
_PREVIEW_LINES, _PREVIEW_BYTES = 4, 1000
_ERRORS = "$TMPDIR/stderr"
_PLOTS = """\
from matplotlib.backends.backend_agg import FigureCanvasAgg
import itertools

numbers = itertools.count(1)

class FigureCanvas(FigureCanvasAgg):
    def print_figure(self, *args, **kwargs):
        self.saved = True
        if self.figure.get_children() == [self.figure.patch]:
            raise ValueError("The figure is empty. Save it before plt.show() or plt.close().")
        return super().print_figure(*args, **kwargs)

def show(*args, **kwargs):
    import matplotlib.pyplot as plt
    for figure in map(plt.figure, plt.get_fignums()):
        if figure.axes and not getattr(figure.canvas, "saved", False):
            figure.savefig(f"figure-{next(numbers)}.png")
    plt.close("all")
"""
"""A backend for matplotlib under which a figure that is only shown is saved too."""


class Script(Evaluator):
    """Runs the Python in a reply in a folder of its own. It fails a script that fails to run.

    One that runs has `passed=None`, so put a rule or a `Judge` after it in a `Chain`. The verdict's
    `data` has the `stdout`, and the `files` that it made, by name.

    Args:
        files: What the folder holds, by name: text, bytes or a `Path` to copy. It may be a function
            of the task. The actor is shown the first lines of each.
        sandbox: Where scripts run. By default, one `LocalSandbox` that the process shares.
        timeout: The most seconds that a script may take.
    """

    thread_safe = True

    def __init__(
        self,
        files: Files | Callable[[Task], Files] | None = None,
        *,
        sandbox: CommandRunner | None = None,
        timeout: float = 120,
    ) -> None:
        if not (files is None or callable(files) or isinstance(files, Mapping)):
            raise InputError('files is a dict by name, such as {"sales.csv": Path("sales.csv")}.')
        if not (sandbox is None or isinstance(sandbox, CommandRunner)):
            raise InputError(f"sandbox must run commands, as LocalSandbox() does, not {sandbox!r}.")
        self._files, self._sandbox = files or {}, sandbox
        self._timeout = Limits.load({"seconds": timeout}).seconds

    def _read(self, task: Task) -> dict[str, bytes]:
        files = self._files(task) if callable(self._files) else self._files
        for name, text in files.items():
            if isinstance(text, str) and "\n" not in text and os.path.isfile(text):
                raise InputError(f"{name} would hold only the text {text!r}. Give Path({text!r}).")
        return {name: file_content(name, content) for name, content in files.items()}

    async def prepare(self, task: Task) -> Task:
        files = await dual.offload(self._read, task)
        shown = paragraphs(*(f"{name}\n{_preview(content)}" for name, content in files.items()))
        return task.replace(prepared=task.prepared | {"script_files": shorten(shown, 8000)})

    def guidance(self, task: Task) -> str:
        files = str(task.prepared.get("script_files", ""))
        return paragraphs(files and render("script_files", files=files), render("script_form"))

    def extract(self, task: Task, draft: Draft) -> Draft:
        code = extract_code(draft.text, script=True)
        return draft.replace(output=code, reply=draft.reply or draft.text)

    async def evaluate(self, task: Task, draft: Draft) -> Verdict:
        failed = Verdict(passed=False, basis="checks")
        if not draft.text.strip():
            return failed.replace(status="no_code", feedback=render("code_no_code"))
        report = await self._run(draft.text, await dual.offload(self._read, task))
        made = dict(report.files)
        errors = made.pop(_ERRORS, b"").decode(errors="replace").strip()[-2000:]
        data: Json = {"stdout": report.output, "files": {}}
        failed = failed.replace(isolation=report.isolation, data=data)
        if report.end != "exit" or report.code:
            status = "error" if report.end == "exit" else report.end
            feedback = render("script_failed", cause=status.replace("_", " "), errors=errors)
            return failed.replace(status=status, feedback=feedback.strip())
        if len(made) > _MOST_FILES or sum(map(len, made.values())) > _MOST_MB * 2**20:
            feedback = render("script_too_much", files=_MOST_FILES, megabytes=_MOST_MB)
            return failed.replace(status="file_limit", feedback=feedback)
        if not (made or report.output.strip()):
            return failed.replace(status="no_output", feedback=render("script_silent"))
        data = data | {"files": {name: stored_file(name, made[name]) for name in sorted(made)}}
        printed = fenced(shorten(report.output, 2000))
        feedback = render("script_ran", stdout=printed, files=", ".join(sorted(made)) or "none")
        ran = {"passed": None, "score": None, "basis": "nothing", "status": "ran"}
        return failed.replace(**ran, feedback=feedback, data=data)

    async def _run(self, code: str, files: dict[str, bytes]) -> CommandReport:
        sandbox = self._sandbox or default_sandbox()
        python = sandbox.python if isinstance(sandbox, LocalSandbox) else "python3"
        command = f'{shlex.quote(python)} -B "$TMPDIR/script.py" 2>"{_ERRORS}"'
        if files:  # A given file that has kept its old date is unchanged, and need not come back.
            names = shlex.join(f"./{name}" for name in files)
            command += f" && {{ find {names} -type f -mtime +1000 -delete 2>/dev/null; true; }}"
        folder = await dual.offload(_folder_of, files)
        try:
            job = CommandJob(
                command=command,
                folder=Path(folder.name),
                env={"MPLBACKEND": "module://reflexion_plots", "PYTHONPATH": "$TMPDIR"},
                temp_files={"script.py": code, "reflexion_plots.py": _PLOTS},
                seconds=self._timeout,
                file_mb=_MOST_MB,
                keep_kb=_STDOUT_KB,
                collect=[_ERRORS, "**/*"],
            )
            return await dual.either(sandbox.run_command, sandbox.arun_command, job)
        finally:
            await dual.offload(folder.cleanup)


def _folder_of(files: dict[str, bytes]) -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(prefix="reflexion_script_")
    with os_errors_as_input("write", folder.name):
        for name, content in files.items():
            (path := Path(folder.name, name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            os.utime(path, (1e9, 1e9))
    return folder


def _preview(content: bytes) -> str:
    if b"\0" in (start := content[:_PREVIEW_BYTES]):
        return f"({len(content):,} bytes, not text)"
    return fenced("\n".join(start.decode(errors="replace").splitlines()[:_PREVIEW_LINES]))
