"""ALFWorld's games, from a folder, an archive or one game's file."""

import lzma
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from reflexion_graph.datasets.problem import Problem
from reflexion_graph.datasets.sources import cache_folder, digest_of
from reflexion_graph.errors import InputError
from reflexion_graph.files import limits
from reflexion_graph.files.errors import fault
from reflexion_graph.types import Task

_GAME = "game.tw-pddl"
_SPLIT = "valid_unseen"
_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.xz")
_UNSUPPORTED = ("movable", "Sliced")
"""ALFWorld itself skips a game whose folder has one of these words in its name."""


def holds_games(path: Path) -> bool:
    return path.is_dir() or path.name.lower().endswith((".tw-pddl", *_ARCHIVES))


def load_games(source: Path) -> list[Problem]:
    """Load the games. If there are several splits, take the unseen one, as papers do."""
    from reflexion_graph.episodes.alfworld import GOAL_PREFIX, read_game  # it brings LangChain

    path = _unpacked(source) if source.name.lower().endswith(_ARCHIVES) else source
    files = sorted(path.rglob(_GAME)) if path.is_dir() else [path]
    files = [file for file in files if _SPLIT in file.relative_to(path).parts] or files
    problems = []
    for file in map(Path.absolute, files):
        task_id, (game, goal) = "/".join(file.parts[-3:-1]), read_game(file)
        if game.get("solvable", True) and not any(word in task_id for word in _UNSUPPORTED):
            task = Task(prompt=GOAL_PREFIX + goal, task_id=task_id)
            problems.append(Problem(task_id=task_id, task=task, game=str(file)))
    if not problems:
        raise fault(source, None, f"It holds no ALFWorld game ({_GAME}). Give a data set's file.")
    return problems


def _unpacked(archive: Path) -> Path:
    """Unpack the games into the cache, since the engine reads files. The folder appears whole."""
    try:
        folder = cache_folder() / f"games-{digest_of(archive)[:16]}"
        if folder.is_dir():
            return folder
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as work:
            (draft := Path(work, "games")).mkdir()
            _extract(archive, draft)
            try:
                draft.rename(folder)
            except OSError:
                if not folder.is_dir():  # if it is there, another process unpacked it first
                    raise
    except (
        OSError,
        EOFError,
        RuntimeError,  # a zip with a password, or with a method that Python lacks
        tarfile.TarError,
        zipfile.BadZipFile,
        zlib.error,
        lzma.LZMAError,
    ) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0].rstrip(":")
        raise InputError(f"Cannot unpack {archive}: {cause}.") from None
    return folder


def _extract(archive: Path, folder: Path) -> None:
    room = limits.DATA_BYTES
    for name, size, file in _members(archive):
        if name.is_absolute() or ".." in name.parts or re.search(r"[\\:]", str(name)):
            raise fault(archive, None, f"The name {str(name)!r} leads out of the archive.")
        if (room := room - size) < 0:
            raise fault(archive, None, "Unpacked, its games are larger than the limit.")
        (target := folder / name).parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as copy:
            shutil.copyfileobj(file, copy)


def _members(archive: Path) -> Iterator[tuple[PurePosixPath, int, IO[bytes]]]:
    if archive.suffix.lower() == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            games = [each for each in zipped.infolist() if each.filename.endswith(f"/{_GAME}")]
            for game in [each for each in games if f"{_SPLIT}/" in each.filename] or games:
                with zipped.open(game) as file:
                    yield PurePosixPath(game.filename), game.file_size, file
        return
    with tarfile.open(archive) as tarred:
        for member in tarred:
            name = PurePosixPath(member.name)
            if member.isfile() and name.name == _GAME and (data := tarred.extractfile(member)):
                yield name, member.size, data
