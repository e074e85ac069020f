"""List a Hugging Face repository, choose among its files, and download them."""

import re
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import httpx2
import huggingface_hub as hf
from huggingface_hub import errors

from reflexion_graph.errors import InputError, ModelOutage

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
            say(f"Downloading {_size(sum(self.files[name] for name in wanted))} of {self.repo}")
        with _explained(self.repo):
            for name in names:
                hf.hf_hub_download(self.repo, name, revision=self.commit, local_dir=folder)
            found = hf.HfApi().verify_repo_checksums(
                self.repo, revision=self.commit, local_dir=folder
            )
        for damaged in found.mismatches:
            (folder / damaged["path"]).unlink()
            raise ModelOutage(f"{damaged['path']} of {self.repo} arrived damaged. Try again.")


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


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


def _size(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"
