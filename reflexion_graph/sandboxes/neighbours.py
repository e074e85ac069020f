"""The source code around a command's folder: the repository above it, and linked packages.

The code under test may have written anything in the folder, so nothing there opens up a path.
"""

import contextlib
import functools
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote, urlsplit

from reflexion_graph._util.git import ask_git
from reflexion_graph._util.gitignore import SECRETS, Patterns
from reflexion_graph.sandboxes.runner.toolchains import has_no_secret, is_narrow, shared_git_folders

_IN_GIT = "HEAD config index info objects refs reftable packed-refs shallow"
_INSTALLED = ("node_modules", ".venv", "venv", "__pycache__")
_BUILT = ("*.egg-info", "_version.py", "*.so", "dist", "build", "lib")
_NEEDED = Patterns([*_INSTALLED, *_BUILT, "vendor"])
"""Ignored files are hidden, since they may hold secrets. Imports need these ones."""


def neighbours(folder: str, env: Mapping[str, str], writable: Iterable[str]) -> list[str]:
    """The paths outside the folder that a command may read without being given them."""
    root = Path(folder).resolve()
    changeable = [root, *(Path(path).resolve() for path in writable)]
    links = linked_packages(root, env)
    sources = {to for link, to in links if not any(map(link.is_relative_to, changeable))}
    found = []
    if top := _repository_above(root):
        sources.add(top)
        found += _git_files(top)
    sources = {path for path in sources if _is_narrow(path) and not path.is_relative_to(root)}
    for source in sources:
        if sources.isdisjoint(source.parents):
            found += _without_secrets(str(source), private_paths(source), str(root))
    return found


def linked_packages(folder: Path, env: Mapping[str, str]) -> Iterator[tuple[Path, Path]]:
    """Each file that installs a package in editable mode, with the folder of that package."""
    python = shutil.which("python3", path=env.get("PATH"))
    prefixes = [folder / ".venv", folder / "venv", *Path(python or "/").parents[1:2]]
    prefixes += [Path(env[name]) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if env.get(name)]
    sites = {site for prefix in prefixes for site in prefix.glob("lib/python*/site-packages")}
    for site in sites:
        # A link may lead from the folder to any environment, so such a site counts as the folder's.
        origin = site if site.is_relative_to(folder) else site.resolve()
        for file in (*site.glob("*.pth"), *site.glob("*.dist-info/direct_url.json")):
            with contextlib.suppress(OSError, ValueError, LookupError):
                named = [(site / name).resolve() for name in _folders_named_in(file)]
                outside = [p for p in named if not p.is_relative_to(site.resolve())]
                yield from ((origin, path) for path in outside if os.path.isdir(path))
    for modules in (place / "node_modules" for place in (folder, *folder.parents)):
        for link in (*modules.glob("*"), *modules.glob("@*/*")):
            is_package = link.is_symlink() and os.path.isfile(link / "package.json")
            if is_package and "node_modules" not in (package := link.resolve()).parts:
                yield link, package


def _folders_named_in(file: Path) -> list[str]:
    """An editable install that uses an import hook is known by its `direct_url.json`."""
    text = file.read_text()
    if file.suffix == ".pth":
        return [line for line in text.splitlines() if not line.startswith(("#", "import"))]
    origin = json.loads(text)
    return [unquote(urlsplit(origin["url"]).path)] if origin["dir_info"]["editable"] else []


def _repository_above(folder: Path) -> Path | None:
    """The top of the repository that the folder is a part of, unless it is the folder itself."""
    top = next((p for p in (folder, *folder.parents) if os.path.exists(p / ".git")), folder)
    if top == folder or not _is_narrow(top) or not shutil.which("git"):
        return None
    return None if ask_git(top, "check-ignore", "--no-index", "--", str(folder)) else top


def _is_narrow(path: Path) -> bool:
    return is_narrow(str(path), str(Path.home().resolve()))


def _git_files(top: Path) -> list[str]:
    """What git needs to read a repository. Its settings may hold a token."""
    if os.path.isfile(git := f"{top}/.git"):
        return [git, *shared_git_folders(str(top))]
    names = set(_IN_GIT.split()) - (set() if has_no_secret(f"{git}/config") else {"config"})
    return [f"{git}/{name}" for name in names]


def private_paths(source: Path) -> set[str]:
    """The files and folders that git ignores, other than installed or built code."""
    options = ("-z", "--others", "--ignored", "--exclude-standard", "--directory")
    names = ask_git(source, "ls-files", *options) if shutil.which("git") else ""
    return {str(source / n) for n in names.split("\0") if not _NEEDED.decide(n.rstrip("/"), False)}


@functools.cache
def _is_secret(name: str, is_folder: bool) -> bool:
    return name == ".git" or bool(SECRETS.decide(name, is_folder))


def _without_secrets(place: str, ignored: set[str], folder: str) -> list[str]:
    """The fewest paths that cover `place`, less its ignored files and any named like secrets."""
    parts, whole = [], True
    with contextlib.suppress(OSError), os.scandir(place) as entries:
        for entry in entries:
            name, is_folder = entry.name, entry.is_dir(follow_symlinks=False)
            if entry.path in ignored or _is_secret(name, is_folder):
                whole = False
            elif is_folder and entry.path != folder and name not in _INSTALLED:
                inner = _without_secrets(entry.path, ignored, folder)
                whole &= inner == [entry.path]
                parts += inner
            elif not entry.is_symlink():  # to name a link would open up what it points to
                parts.append(entry.path)
    return [place] if whole else parts
