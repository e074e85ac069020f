"""Adding `reflexion hook` to a coding tool's settings in a project, and taking it out."""

import difflib
import json
import re
import shlex
import sys
from pathlib import Path
from typing import Any, NamedTuple

from typer import Context

from reflexion_graph._util.redaction import holds_secret
from reflexion_graph.cli.settings import Settings
from reflexion_graph.cli.terminal import printable
from reflexion_graph.errors import InputError, unknown_name
from reflexion_graph.files.writing import write_atomic


class Tool(NamedTuple):
    file: str
    stop: str
    ticks: int
    """How many units of its time-out make a second."""
    advice: str


TOOLS = {
    "claude": Tool(".claude/settings.local.json", "Stop", 1, ""),
    "codex": Tool(".codex/hooks.json", "Stop", 1, " Codex runs it once you trust it in /hooks."),
    "gemini": Tool(".gemini/settings.json", "AfterAgent", 1000, ""),
}
_OURS = re.compile(r"\breflexion(?:_graph)? hook\b")
_SPARE_SECONDS = 60
"""The tool waits this much longer than a check may take, so that we can say that time ran out."""


def edit_settings(context: Context, root: Path, install: str | None, remove: str | None) -> None:
    if install and remove:
        raise InputError("Give --install or --remove, not both.")
    if (tool := TOOLS.get(name := install or remove or "")) is None:
        raise unknown_name("coding tool", name, TOOLS)
    file = root / tool.file
    if root == Path.home().resolve() or not file.resolve().is_relative_to(root):
        raise InputError(f"{file} is not a project's own file. Run this in the project's folder.")
    try:
        old = file.read_text(encoding="utf-8-sig") if file.exists() else ""
        settings = json.loads(old.strip() or "{}")
        events = _without_ours(settings.get("hooks", {}))
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{file} is left as it is, because it cannot be read: {error}") from None
    if install:
        Settings.of(root, context.params, trust=context.params["trust_settings"])
        timeout = round(context.params["seconds"] + _SPARE_SECONDS) * tool.ticks
        ours = {"type": "command", "command": _command(context, root), "timeout": timeout}
        if holds_secret([ours, json.dumps(ours).lower()]):
            raise InputError(f"{tool.file} would hold a key. Give it as --env NAME, with no value.")
        for event in ("SessionStart", tool.stop):
            events[event] = [*events.get(event, []), {"hooks": [ours]}]
    if events == settings.get("hooks", {}):
        print(printable(f"{file} needs no change."))
        return
    settings["hooks"] = events
    if not events:
        del settings["hooks"]
    indent = re.search(r"^[ \t]+", old, re.M)
    new = json.dumps(settings, indent=indent[0] if indent else 2, ensure_ascii=False) + "\n"
    if settings:
        write_atomic(file, new)
    else:
        file.unlink()
        new = ""
    lines = old.splitlines(), new.splitlines()
    change = difflib.unified_diff(*lines, tool.file, tool.file, lineterm="")
    print(printable("\n".join(change)))
    if install:
        remark = "It starts with the next conversation, and names paths of this machine."
        print(f"\n{remark}{tool.advice}")


def _without_ours(events: dict[str, Any]) -> dict[str, Any]:
    kept: dict[str, Any] = {}
    for event, groups in events.items():
        if not (isinstance(groups, list) and _OURS.search(json.dumps(groups))):
            kept[event] = groups
            continue
        for group in groups:
            others = [h for h in group.get("hooks", []) if not _OURS.search(h.get("command", ""))]
            if others or not group.get("hooks"):
                kept.setdefault(event, []).append(group | ({"hooks": others} if others else {}))
    return kept


def _command(context: Context, root: Path) -> str:
    """This command line, without `--install`. With `-P`, no file of the project can shadow ours."""
    words = [sys.executable, "-P", "-m", "reflexion_graph", "hook", f"--folder={root}"]
    for option in context.command.params:
        name = option.name or ""
        value = context.params[name]
        if name in ("install", "folder", "trust_settings") or value in (option.default, ()):
            continue
        for each in value if isinstance(value, list | tuple) else [value]:
            each = Path(each).expanduser().resolve() if name in ("readable", "writable") else each
            words.append(option.opts[0] if each is True else f"{option.opts[0]}={each}")
    return shlex.join(words)
