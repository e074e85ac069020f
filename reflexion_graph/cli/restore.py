"""`reflexion restore`: list a folder's saved states, or bring one back."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from reflexion_graph._util.text import listed
from reflexion_graph.cli import options
from reflexion_graph.cli.terminal import printable
from reflexion_graph.errors import InputError

if TYPE_CHECKING:
    from reflexion_graph.workspace import Workspace


def restore(
    state: Annotated[
        str | None,
        Argument(
            metavar="[STATE]", help="Its name, 'start' of the latest run, or a hook's 'best'."
        ),
    ] = None,
    paths: Annotated[
        list[str] | None, Argument(metavar="[PATH]...", help="Only these files or folders.")
    ] = None,
    folder: options.Folder = Path("."),
    diff: Annotated[
        bool, Option("--diff", help="Show what would change, and change nothing.")
    ] = False,
    forget: Annotated[
        bool, Option("--forget", help="Delete all of the folder's saved states.")
    ] = False,
) -> None:
    """Bring back a saved state of a folder. With no STATE, list them."""
    from reflexion_graph.cli.recovery import RunMarker
    from reflexion_graph.workspace import Workspace

    workspace = Workspace(folder)
    if forget and (state or diff):
        raise InputError("--forget deletes every saved state, so it takes no STATE and no --diff.")
    if not workspace.history():
        raise InputError(f"{workspace.path} has no saved states. `reflexion fix` saves them.")
    if state is None and not forget:
        _list(workspace)
        return
    with workspace.reserved():
        if state is None:
            RunMarker(workspace).clear()
            workspace.forget()
            print(printable(f"Deleted the saved states of {workspace.path}."))
            return
        target = workspace.find(state)
        # A whole restore saves the folder itself, which it can do on a disk that is nearly full.
        present = workspace.snapshot(target, label="") if paths or diff else target
        chosen = [_saved_path(workspace, path, present, target) for path in paths or ()] or None
        wanted = workspace.revert(present, target, chosen) if chosen else target
        if diff:
            print(printable(workspace.diff(present, wanted)), end="")
            return
        replaced = workspace.restore(target, chosen)
        RunMarker(workspace).clear()
    if changed := workspace.changed(replaced, wanted):
        print(printable(f"Restored {target[:12]}, which changed {listed(list(changed), 3)}."))
        print(f"What was there is saved as {replaced[:12]}.")
    else:
        print(f"The files are already as in {target[:12]}.")


def _saved_path(workspace: "Workspace", name: str, *states: str) -> str:
    path = os.path.relpath(workspace.path / name, workspace.path)
    files = (file for state in states for file in workspace.files(state))
    if not any(f"{file}/".startswith(f"{path}/") for file in files):
        raise InputError(f"{name} is neither in that state nor among the files saved now.")
    return path


def _list(workspace: "Workspace") -> None:
    """Print each state of each run, oldest first, with the files that differ from its start."""
    from reflexion_graph.workspace.diff import CACHES

    history = workspace.history()
    start = history[0].snapshot
    lines: dict[tuple[str, str], tuple[str, list[str]]] = {}
    for snapshot, time, label in history:
        start = snapshot if label == "start" else start
        _, labels = lines.setdefault((start, snapshot), (time[:19].replace("T", " "), []))
        if not labels or (label in ("end", "best") and label not in labels):
            labels.append(label)
    for (start, snapshot), (time, labels) in lines.items():
        changed = listed([p for p in workspace.changed(start, snapshot) if p not in CACHES], 3)
        print(printable(f"{snapshot[:12]}  {time}  {', '.join(labels):<13} {changed}").rstrip())
    print(printable(f"\nThey are kept in {workspace.store}"))
