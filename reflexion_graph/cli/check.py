"""`reflexion check`: judge a folder's changes, whoever made them."""

import json
import os
import secrets
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Exit, Option

from reflexion_graph._util.text import fenced, listed
from reflexion_graph.cli import options
from reflexion_graph.cli.terminal import NEEDS_REVIEW, NOT_PASSED, printable

if TYPE_CHECKING:
    from reflexion_graph.types import Verdict

_LISTS = ("fixed", "broken", "old", "missing", "review")


def check(
    context: Context,
    run: options.Run = None,
    base: Annotated[str, Option(metavar="REF", help="The commit to compare with.")] = "HEAD",
    folder: options.Folder = Path("."),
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
    as_json: options.ResultAsJson = False,
) -> None:
    """Judge the folder's changes since a commit, and change no file.

    Exits with 0 if they pass, 1 if not, 2 for bad input, 3 for an outage, and 4 if they pass in a
    way that you must review.
    """
    from reflexion_graph.cli.factories import open_sandbox
    from reflexion_graph.cli.settings import Settings
    from reflexion_graph.workspace import Workspace

    settings = Settings.of(folder, context.params, trust=trust_settings)
    workspace = Workspace(folder, settings.protect or None)
    with open_sandbox(sandbox, ask=False) as place:
        command = settings.command(workspace, sandbox=place)
        verdict = command.check(base, tolerate_old=tolerate_old, require_test=require_test)
    text = printable(account(verdict))
    if os.environ.get("GITHUB_ACTIONS") == "true":
        _tell_github(verdict, text, workspace.path)
    elif not as_json:
        print(text)
    if as_json:
        fields = verdict.model_dump(mode="json", include={"passed", "status", "score", "feedback"})
        print(json.dumps(fields | {key: verdict.data.get(key, []) for key in _LISTS}))
    if not verdict.passed:
        raise Exit(NOT_PASSED if verdict.passed is False else NEEDS_REVIEW)


def account(verdict: "Verdict") -> str:
    """The verdict in a few lines, for a person."""
    word = {True: "Passed", False: "Failed", None: "Needs review"}[verdict.passed]
    data: Any = verdict.data
    lines = [f"{word}. {verdict.feedback}"]
    if data.get("missing") and verdict.status == "failed":
        lines.append(f"No longer run: {listed(data['missing'])}.")
    if data.get("only_old") and verdict.passed is False:
        lines.append("Nothing new fails. To let such work pass, use --tolerate-old.")
    if data.get("fixed"):
        lines.append(f"Fixed: {listed(data['fixed'])}.")
    return "\n\n".join(lines)


def _tell_github(verdict: "Verdict", text: str, folder: Path) -> None:
    """Write the log, the annotations and the job's summary. A test's output gives no commands."""

    def escaped(value: object) -> str:
        return "".join(f"%{ord(c):02X}" if c in "%\r\n" else c for c in str(value))

    token = secrets.token_hex()
    lines = [f"::stop-commands::{token}", text, f"::{token}::"]
    reasons: Any = verdict.data.get("review", [])
    for found in reasons:
        path = os.path.relpath(folder / found["path"], os.environ.get("GITHUB_WORKSPACE"))
        file = escaped(path).replace(":", "%3A").replace(",", "%2C")
        place = f" file={file},line={found['line'] or 1}" if found["path"] else ""
        lines.append(f"::warning{place}::{escaped(printable(found['reason']))}")
    if verdict.passed is False:
        lines.append(f"::error::{escaped(text)}")
    print(*lines, sep="\n", file=sys.stderr)
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with open(summary, "a", encoding="utf-8") as page:
            print(f"### reflexion check\n\n{fenced(text)}", file=page)
