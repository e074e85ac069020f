"""Reading a report, which is untrusted: the program could write to it."""

import json
import re
import signal
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeGuard

from reflexion_graph.evaluators.python.values import clip, sanitize
from reflexion_graph.sandboxes.runner.protocol import PROGRAM_FILE, Report

Event = dict[str, Any]

_parse = json.JSONDecoder().raw_decode

_STATUS_OF_ERROR = {
    "AssertionError": "failed",
    "Failed": "failed",
    "SyntaxError": "syntax_error",
    "SystemExit": "exit",
    "RecursionError": "recursion",
    "MemoryError": "memory_limit",
    "EOFError": "no_input",
}
_ENDS = {
    "timeout": "It ran out of time: look for an endless loop, or a faster method.",
    "output_limit": "It printed or returned too much.",
    "file_limit": "It wrote too much to disk.",
    "tampered": "It wrote to the runner's own report.",
}
_NOTES = {
    "exit": "The program ended the process.",
    "no_input": "The program asked for input, and there is none left.",
}


@dataclass(frozen=True, slots=True)
class Failure:
    status: str
    detail: str | None = None
    expected: str | None = None
    actual: str | None = None

    @classmethod
    def from_error(cls, event: Event, sources: Mapping[str, str]) -> Self:
        """Describe an exception, with its frames in `sources`, which maps file names to texts."""
        kinds, message = event["error"], sanitize(event.get("message", ""))
        status = next(
            (_STATUS_OF_ERROR[kind] for kind in kinds if kind in _STATUS_OF_ERROR), "error"
        )
        if kinds[0] == "OSError" and "File too large" in message:
            status = "file_limit"
        frames = [frame for frame in event.get("frames", ()) if frame[0] in sources]
        if status == "recursion":  # the frame at which the stack ran out varies
            frames, message = sorted({tuple(f) for f in frames[:-4]})[:3], "too deep"
        places, line = [], ""
        for file, number, function in frames[-4:]:
            lines = re.split(r"\r\n?|\n", sources[file])
            line = lines[number - 1].strip() if 0 < number <= len(lines) else ""
            where = "check" if file.startswith("<") else f"{file}, line {number}"
            within = "" if function == "<module>" else f", in {clip(sanitize(function), 80)}"
            places.append(f"{where}{within}: {clip(sanitize(line), 160)}")
        name = clip(sanitize(kinds[0]), 80)
        summary = f"{name}: {clip(message, 500)}" if message else name
        detail = "\n".join([*places, summary, *([_NOTES[status]] if status in _NOTES else [])])
        operands = [clip(sanitize(operand)) for operand in event.get("operands", ())]
        if operands and frames and frames[-1][0] != PROGRAM_FILE and line.startswith("assert"):
            if " == " in line:
                return cls(status, detail, expected=operands[1], actual=operands[0])
            detail += f"\nThe two sides were {operands[0]} and {operands[1]}."
        return cls(status, detail)


TAMPERED = Failure("tampered", _ENDS["tampered"])


def read_events(report: Report, token: str) -> tuple[list[Event], Failure]:
    """Return the events, and how the process ended. A step with no event fails in that way."""
    events = []
    for line in report["events"].split("\n")[:-1]:
        try:
            event = _parse(line, len(token))[0] if line.startswith(token) else None
        except (ValueError, RecursionError):
            event = None
        if not _well_formed(event):
            return [], TAMPERED
        events.append(event)
    return events, _ending(report)


def _well_formed(event: Any) -> TypeGuard[Event]:
    if not isinstance(event, dict):
        return False
    if event.keys() <= {"value"}:
        return True
    lists = [event.get(key, []) for key in ("error", "tests", "operands")]
    frames = event.get("frames", [])
    return (
        all(isinstance(event.get(key, ""), str) for key in ("message", "printed", "shown"))
        and all(isinstance(items, list) and all(type(i) is str for i in items) for items in lists)
        and event.get("error") != []
        and len(lists[2]) in (0, 2)
        and isinstance(frames, list)
        and all(isinstance(f, list) and list(map(type, f)) == [str, int, str] for f in frames)
    )


def _ending(report: Report) -> Failure:
    end, code = report["end"], report["code"]
    if end == "exit":
        return Failure(end, f"The program ended the process, with exit code {code}.")
    if end == "crash":
        cause = next((each.name for each in signal.Signals if each == -code), f"code {code}")
        return Failure(end, f"The interpreter crashed ({cause}).")
    return Failure(end, _ENDS[end])
