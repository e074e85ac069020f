"""The cache of local models: each is downloaded, and converted to a GGUF, once.

Each model has a folder. Work happens in its `work/` under a file lock, and one rename publishes the
result, so whatever is in `ready-STAMP/` is complete.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import filelock
import httpx2
import huggingface_hub as hf
import platformdirs
from huggingface_hub import errors

from reflexion_graph.errors import InputError, ModelOutage
from reflexion_graph.models.local import convert
from reflexion_graph.models.local.convert import INDEX, say, shard_names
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

_TIMEOUT = 30
_PREFERRED = ("Q4_K_M", "Q4_0", "Q8_0")
_PART = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")
_HUB_ERRORS = (
    httpx2.HTTPError,
    errors.LocalEntryNotFoundError,
    ConnectionError,  # Offline mode raises this.
    TimeoutError,
    RuntimeError,  # The Xet transfer has no error class of its own.
)


class NotServed(InputError):
    """The hub has no such repository or file, or will not give it to this user."""


@dataclass(frozen=True)
class Listing:
    """A repository's files at one commit."""

    repo: str
    commit: str
    files: dict[str, int]
    """The size of each file, by its name."""

    @classmethod
    def of(cls, repo: str) -> "Listing":
        with _explained(repo):
            api = hf.HfApi()
            commit = api.model_info(repo, timeout=_TIMEOUT).sha or "main"
            tree = api.list_repo_tree(repo, revision=commit, recursive=True)
            return cls(repo, commit, {f.path: f.size for f in tree if isinstance(f, hf.RepoFile)})

    def download(self, names: Collection[str], folder: Path, *, quiet: bool = False) -> None:
        """Put these files in `folder`. huggingface_hub copies those that its own cache has."""
        if absent := [name for name in names if name not in self.files]:
            raise NotServed(f"{self.repo} has no file {absent[0]}.")
        wanted = [name for name in names if not (folder / name).exists()]
        if wanted and not quiet:
            count = sum(self.files[name] for name in wanted)
            size = f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"
            say(f"Downloading {size} of {self.repo}")
        with _explained(self.repo):
            for name in names:
                hf.hf_hub_download(self.repo, name, revision=self.commit, local_dir=folder)
            found = hf.HfApi().verify_repo_checksums(
                self.repo, revision=self.commit, local_dir=folder
            )
        for damaged in found.mismatches:
            (folder / damaged["path"]).unlink()
            raise ModelOutage(f"{damaged['path']} of {self.repo} arrived damaged. Try again.")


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
        held = lock.acquire(timeout=0)
    except filelock.Timeout:
        say(f"Waiting for another process that is preparing {name}")
        held = lock.acquire()
    with held:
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
    return min(ready.glob("*.gguf"))


def _from_hub(repo: Repo, work: Path, out: Path) -> None:
    try:
        if published := _PUBLISHED.get(repo):
            try:
                return _download_gguf(Listing.of(published.name), published.choice, work, out)
            except NotServed:
                say(f"The hub does not serve {published.name}, so {repo} will be converted")
        listing = Listing.of(repo.name)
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


def _download_gguf(listing: Listing, choice: str | None, work: Path, out: Path) -> None:
    parts = _choose_gguf(listing.repo, listing.files, choice)
    listing.download(parts, work)
    for name in parts:
        (work / name).rename(out / Path(name).with_suffix(".gguf").name)


def _choose_gguf(repo: str, names: Collection[str], choice: str | None) -> list[str]:
    """The parts of the GGUF with that name or quantisation; by default, of a four-bit one."""
    models: dict[str, list[str]] = {}
    for name in sorted(names):
        if name.lower().endswith(".gguf") and "mmproj" not in name.lower():
            models.setdefault(_PART.sub("", name), []).append(name)
    if choice is None and len(models) == 1:
        return next(iter(models.values()))
    for wanted in [choice] if choice else _PREFERRED:
        for name in sorted(models, key=len):
            ending = rf"(^|[-_.]){re.escape(wanted)}(\.gguf)?$"
            if wanted in (name, *models[name]) or re.search(ending, PurePosixPath(name).name, re.I):
                return models[name]
    offer = f"Name one of: {', '.join(models)}." if models else "It has no GGUF files."
    raise NotServed(f"{repo} has no GGUF that matches {choice or ' or '.join(_PREFERRED)}. {offer}")


@contextmanager
def _explained(repo: str) -> Iterator[None]:
    try:
        yield
    except errors.HFValidationError as error:
        raise InputError(f"{repo!r} is not a valid hub name.") from error
    except _HUB_ERRORS as error:
        reason: BaseException = error
        if isinstance(error, errors.LocalEntryNotFoundError):  # It wraps a failed first request.
            reason = error.__cause__ or error
        status = reason.response.status_code if isinstance(reason, errors.HfHubHTTPError) else 0
        if status in (401, 403, 404, 410, 451):
            raise NotServed(
                f"{repo} is not a path here, and the hub does not serve it (HTTP {status}). "
                "Check the name; a private or gated model needs HF_TOKEN."
            ) from error
        cause = str(reason).strip().partition("\n")[0].rstrip(".") or type(reason).__name__
        raise ModelOutage(
            f"Cannot download {repo}: {cause}. Finished files are kept for the next try."
        ) from error
