"""`reflexion lessons`: see and delete what has been learned."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from reflexion_graph.cli.options import many
from reflexion_graph.cli.terminal import counted, note, printable
from reflexion_graph.errors import InputError

if TYPE_CHECKING:
    from reflexion_graph.memory import StoredLesson


def lessons(
    memory: Annotated[str, Argument(metavar="MEMORY", help="A SQLite file or a PostgreSQL URL.")],
    user: Annotated[
        str | None, Option(metavar="ID", help="Whose lessons. Default: those that have no user.")
    ] = None,
    delete: Annotated[list[str] | None, many("--delete", "ID", "Delete this lesson.")] = None,
    clear: Annotated[bool, Option("--clear", help="Delete all of the user's lessons.")] = False,
    as_json: Annotated[bool, Option("--json", help="List one JSON object on each line.")] = False,
) -> None:
    """List or delete the lessons in a memory."""
    if sum(map(bool, (delete, clear, as_json))) > 1:
        raise InputError("Give only one of --delete, --clear and --json.")

    from reflexion_graph.memory import Lessons
    from reflexion_graph.memory.stores.postgres import is_postgres

    kept = Lessons(memory, user_id=user)
    if not is_postgres(memory) and not Path(memory).expanduser().is_file():
        raise InputError(f"There is no file {memory}. `reflexion solve --memory FILE` makes one.")
    if delete:
        kept.delete(*delete)
        note(f"Deleted {counted(len(set(delete)), 'lesson')}.")
    elif clear:
        note(f"Deleted {counted(kept.clear(), 'lesson')}.")
    else:
        found = kept.list()
        for lesson in found:
            print(json.dumps(lesson.dump()) if as_json else printable(_described(lesson)))
        owner = "with no user (see --user)" if user is None else f"of {user}"
        note(f"{counted(len(found), 'lesson')} {owner}.")


def _described(lesson: "StoredLesson") -> str:
    task = " ".join(lesson.tasks[-1].split())
    lines = [
        f"{lesson.id}  learned {lesson.learned:%Y-%m-%d}, recalled {lesson.recalled}, "
        f"helped {lesson.helped}, failed {lesson.failed}{', retired' * lesson.retired}"
        f"{', locked' * lesson.locked}",
        f"Task: {task if len(task) <= 90 else f'{task[:87]}...'}",
        *lesson.text.splitlines(),
    ]
    return "\n  ".join(lines) + "\n"
