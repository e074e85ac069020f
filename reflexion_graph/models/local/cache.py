"""The cache of local models: each is downloaded, and converted to a GGUF, once.

Each model has a folder. Work happens in its `work/` under a file lock, and one rename publishes the
result, so whatever is in `ready-STAMP/` is complete.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path

import filelock
import huggingface_hub as hf
import platformdirs

from reflexion_graph.errors import InputError, ModelOutage
from reflexion_graph.models.local import convert, hub
from reflexion_graph.models.local.convert import INDEX, shard_names
from reflexion_graph.models.local.hub import say
from reflexion_graph.models.local.source import DEFAULT, Repo, Source

# A new layout of `ready-STAMP/`, or a change to what conversion writes, needs a new name.
_FORMAT = "models-v1"
_PUBLISHED = {Repo(DEFAULT): Repo("ggml-org/SmolLM3-3B-GGUF", "Q4_K_M")}
_DESCRIPTION = (
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    INDEX,
)


def gguf_for(source: Source) -> Path:
    """The model's GGUF, or the first part of it, downloaded and converted if need be."""
    try:
        if isinstance(source, Repo):
            return _once(str(source), "hub", lambda work, out: _from_hub(source, work, out))
        if not source.is_dir():
            return source
        return _once(
            str(source.resolve()),
            _stamp(source),
            lambda _, out: convert.convert(str(source), source, out / "model.gguf"),
        )
    except OSError as error:
        raise ModelOutage(
            f"Cannot prepare {source} in {_root()}: {error}. REFLEXION_CACHE sets that folder."
        ) from error


def _root() -> Path:
    folder = os.environ.get("REFLEXION_CACHE") or platformdirs.user_cache_dir("reflexion-graph")
    return Path(folder).expanduser().absolute() / _FORMAT


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]


def _stamp(folder: Path) -> str:
    """A digest that changes whenever one of the files that conversion reads has changed."""
    read = sorted(n for n in os.listdir(folder) if n in _DESCRIPTION or n.endswith(".safetensors"))
    stats = {name: (folder / name).stat() for name in read}
    return _digest(repr([(n, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for n, s in stats.items()]))


def _once(name: str, stamp: str, make: Callable[[Path, Path], None]) -> Path:
    """The cached GGUF. If there is none, `make(downloads, out)` writes it into `out`."""
    readable = re.sub(r"[^\w.]+", "-", name, flags=re.A)[-60:].strip("-.")
    folder = _root() / f"{readable}-{_digest(name)}"
    ready, work = folder / f"ready-{stamp}", folder / "work"
    if found := min(ready.glob("*.gguf"), default=None):
        return found
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / "lock")
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        say(f"Waiting for another process that is preparing {name}")
        lock.acquire()
    try:
        if not any(ready.glob("*.gguf")):
            for killed_download in work.rglob("*.incomplete"):
                killed_download.unlink()
            out = work / "out"
            shutil.rmtree(out, ignore_errors=True)
            out.mkdir(parents=True)
            make(work / "files", out)
            for path in out.iterdir():  # or a power cut could publish a file without its data
                with path.open("rb+") as file:
                    os.fsync(file.fileno())
            for stale in folder.glob("ready-*"):
                shutil.rmtree(stale, ignore_errors=True)
            out.rename(ready)
            shutil.rmtree(work, ignore_errors=True)
            say(f"Saved in {folder}")
    finally:
        lock.release()
    return min(ready.glob("*.gguf"))


def _from_hub(repo: Repo, work: Path, out: Path) -> None:
    try:
        if published := _PUBLISHED.get(repo):
            try:
                return _download_gguf(hub.Listing.of(published.name), published.choice, work, out)
            except hub.NotServed:
                say(f"The hub does not serve {published.name}, so {repo} will be converted")
        listing = hub.Listing.of(repo.name)
    except ModelOutage:
        config = hf.try_to_load_from_cache(repo.name, "config.json")
        if repo.choice or not isinstance(config, str):
            raise
        cached = Path(config).parent
        needed = ("tokenizer.json", "tokenizer_config.json", *shard_names(cached))
        if not all((cached / name).exists() for name in needed):
            raise
        return convert.convert(repo.name, cached, out / "model.gguf")

    if repo.choice or any(name.lower().endswith(".gguf") for name in listing.files):
        return _download_gguf(listing, repo.choice, work, out)
    if not {"model.safetensors", INDEX} & listing.files.keys():
        raise InputError(f"{repo} holds neither a GGUF nor a model's safetensors.")
    small = [name for name in _DESCRIPTION if name in listing.files]
    listing.download(small, work, quiet=True)
    convert.check(repo.name, work)
    listing.download(shard_names(work), work)
    return convert.convert(repo.name, work, out / "model.gguf")


def _download_gguf(listing: hub.Listing, choice: str | None, work: Path, out: Path) -> None:
    parts = hub.choose_gguf(listing.repo, listing.files, choice)
    listing.download(parts, work)
    for name in parts:
        (work / name).rename(out / Path(name).with_suffix(".gguf").name)
