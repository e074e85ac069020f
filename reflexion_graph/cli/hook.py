"""`reflexion hook`: `check` as the stop hook of a coding tool."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from reflexion_graph.cli import options
from reflexion_graph.cli.terminal import printable
from reflexion_graph.errors import InputError

_TOOLS = "claude|codex|gemini"


def hook(
    context: Context,
    run: options.Run = None,
    install: Annotated[
        str | None, Option(metavar=_TOOLS, help="Add this hook to the project's settings.")
    ] = None,
    remove: Annotated[str | None, Option(metavar=_TOOLS, help="Take it out again.")] = None,
    blocks: Annotated[
        int, Option(min=0, metavar="N", help="The most times in a row to send the agent back.")
    ] = 3,
    seconds: Annotated[float, Option(min=1, help="The longest that one check may take.")] = 540,
    folder: Annotated[
        Path | None, Option("--folder", "-C", metavar="DIR", help="Default: the tool's project.")
    ] = None,
    tolerate_old: options.TolerateOld = False,
    require_test: options.RequireTest = False,
    ports: options.Ports = None,
    protect: options.Protect = None,
    editable: options.Editable = None,
    env: options.Env = None,
    readable: options.Readable = None,
    writable: options.Writable = None,
    run_timeout: options.RunTimeout = None,
    trust_settings: options.Trust = False,
    sandbox: options.Sandbox = "local",
) -> None:
    """Check a coding tool's work when it stops: its event on stdin, our decision on stdout."""
    if install or remove:
        from reflexion_graph.cli.hook_install import edit_settings

        edit_settings(context, (folder or Path()).resolve(), install, remove)
        return
    from reflexion_graph._util.redaction import redact
    from reflexion_graph.cli.hook_turns import Conversation

    try:
        event = _event()
        named = (os.environ.get(f"{tool}_PROJECT_DIR") for tool in ("CLAUDE", "GEMINI"))
        root = folder or Path(next(filter(None, named), event.get("cwd") or "."))
        answer = Conversation(root, event, context.params).answer()
    except (Exception, KeyboardInterrupt) as error:
        # A fault of ours must not keep the tool from stopping, nor look like a pass.
        cause = str(error) or repr(error)
        answer = {"systemMessage": f"reflexion did not check this work: {cause}"}
    print(json.dumps({key: printable(redact(text)) for key, text in answer.items()}))


def _event() -> dict[str, Any]:
    try:
        event = None if sys.stdin.isatty() else json.load(sys.stdin)
    except ValueError:
        event = None
    if not isinstance(event, dict) or not {"session_id", "hook_event_name"} <= event.keys():
        raise InputError("A tool's event must come on stdin. To set that up, use --install.")
    return event
