"""List a Hugging Face repository, choose among its files, and download them."""

import hashlib
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import httpx2
import huggingface_hub as hf
from huggingface_hub import errors

from reflexion_graph.dual import retry_sync
from reflexion_graph.errors import InputError, ModelOutage

_TIMEOUT = 30
_PAUSES = (1, 4)
_LONGEST_WAIT = 300
"""The hub counts requests over five minutes."""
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
    files: dict[str, hf.RepoFile]

    @classmethod
    def of(cls, repo: str) -> "Listing":
        def ask() -> "Listing":
            api = hf.HfApi()
            commit = api.model_info(repo, timeout=_TIMEOUT).sha or "main"
            tree = api.list_repo_tree(repo, revision=commit, recursive=True)
            return cls(repo, commit, {f.path: f for f in tree if isinstance(f, hf.RepoFile)})

        with _explained(repo):
            return retry_sync(ask, on=errors.HfHubHTTPError, pauses=_after_rate_limit)

    def download(
        self, names: Collection[str], folder: Path, *, quiet: bool = False
    ) -> dict[str, Path]:
        """The path of each file. Those that huggingface_hub's cache lacks go into `folder`."""
        if absent := [name for name in names if name not in self.files]:
            raise NotServed(f"{self.repo} has no file {absent[0]}.")
        cached = {name: self._cached(name) for name in names}
        wanted = [name for name in names if not (cached[name] or (folder / name).exists())]
        if wanted and not quiet:
            say(f"Downloading {_size(sum(self.files[n].size for n in wanted))} of {self.repo}")
        return {name: cached[name] or self._fetch(name, folder) for name in names}

    def _cached(self, name: str) -> Path | None:
        found = hf.try_to_load_from_cache(self.repo, name, revision=self.commit)
        return Path(found) if isinstance(found, str) else None

    def _fetch(self, name: str, folder: Path) -> Path:
        def download() -> str:
            return hf.hf_hub_download(self.repo, name, revision=self.commit, local_dir=folder)

        with _explained(self.repo):
            path = Path(retry_sync(download, on=errors.HfHubHTTPError, pauses=_after_server_error))
        # huggingface_hub checks only the size.
        if not _is_whole(path, self.files[name]):
            path.unlink()
            raise ModelOutage(f"{name} of {self.repo} arrived damaged. Try again.")
        return path


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def cached_files(repo: str) -> dict[str, Path]:
    """What huggingface_hub's own cache holds of a repository's weights."""
    config = hf.try_to_load_from_cache(repo, "config.json")
    return {p.name: p for p in Path(config).parent.iterdir()} if isinstance(config, str) else {}


def choose_gguf(repo: str, names: Collection[str], choice: str | None) -> list[str]:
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
        if (status := _status(reason)) in (401, 403, 404, 410, 451):
            raise NotServed(
                f"{repo} is not a path here, and the hub does not serve it (HTTP {status}). "
                "Check the name; a private or gated model needs HF_TOKEN."
            ) from error
        cause = str(reason).strip().partition("\n")[0].rstrip(".") or type(reason).__name__
        raise ModelOutage(
            f"Cannot download {repo}: {cause}. Finished files are kept for the next try."
        ) from error


def _after_rate_limit(error: Exception, tries: int) -> float | None:
    """huggingface_hub waits out a 429 on a transfer, but not on a model's description."""
    if (
        not isinstance(error, errors.HfHubHTTPError)
        or _status(error) != 429
        or tries > len(_PAUSES)
    ):
        return None
    reset = re.search(r"\bt=(\d+)", error.response.headers.get("RateLimit", ""))
    seconds = min(int(reset[1]), _LONGEST_WAIT) + 1 if reset else _PAUSES[tries - 1]
    say(f"The hub is rate-limited. Trying again in {seconds} s")
    return seconds


def _after_server_error(error: Exception, tries: int) -> float | None:
    """huggingface_hub retries a dropped connection and a 429 itself, but not a transfer's 5xx."""
    return _PAUSES[tries - 1] if _status(error) >= 500 and tries <= len(_PAUSES) else None


def _status(error: BaseException) -> int:
    return error.response.status_code if isinstance(error, errors.HfHubHTTPError) else 0


def _size(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


def _is_whole(path: Path, listed: hf.RepoFile) -> bool:
    """The hub lists the SHA-256 of a large file, and git's id of a small one."""
    header = b"blob %d\0" % listed.size
    digest = hashlib.sha256() if listed.lfs else hashlib.sha1(header)
    with path.open("rb") as file:
        found = hashlib.file_digest(file, lambda: digest).hexdigest()
    return found == (listed.lfs.sha256 if listed.lfs else listed.blob_id)
