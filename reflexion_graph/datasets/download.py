"""The cache of data sets. A file is downloaded once, checked, and renamed into place."""

import contextlib
import hashlib
import os
import re
import secrets
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from reflexion_graph._util.redaction import redact
from reflexion_graph.dual import retry_sync
from reflexion_graph.errors import InputError, Outage

T = TypeVar("T")

_FORMAT = "datasets-v1"
_TIMEOUT = 30
_PAUSES = (1.0, 4.0)
_ABANDONED_SECONDS = 3600


@dataclass(frozen=True)
class Remote:
    name: str
    """The file's name in the cache, and on a mirror."""
    url: str
    sha256: str | None = None
    """The checksum that the file must have. If it is not given, the hub must publish one."""


class _Failed(Exception):
    """The download failed, or what arrived is not the file. The message is the cause."""


def cache_folder() -> Path:
    if not (folder := os.environ.get("REFLEXION_CACHE")):
        import platformdirs

        folder = platformdirs.user_cache_dir("reflexion-graph")
    return Path(folder).expanduser().absolute() / _FORMAT


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def git_id_of(path: Path) -> str:
    header = b"blob %d\0" % path.stat().st_size
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha1(header)).hexdigest()


def fetch(remote: Remote) -> Path:
    """The file in the cache. A copy there that no longer has its checksum is fetched again."""
    path = cache_folder() / remote.name
    mirror = os.environ.get("REFLEXION_DATA_MIRROR")
    url = f"{mirror.rstrip('/')}/{remote.name}" if mirror else remote.url
    pinned = remote.sha256
    try:
        if path.is_file() and (pinned is None or digest_of(path) == pinned):
            return path
        path.parent.mkdir(parents=True, exist_ok=True)
        _sweep(path.parent)
        origin = "the mirror" if mirror else url  # A mirror's address may hold a password.
        print(f"Downloading {remote.name} from {origin}", file=sys.stderr, flush=True)
        _download(url, pinned or _published_checksum(url), path)
    except _Failed as failure:
        raise Outage(
            f"Cannot download {remote.name} from {origin}: {failure}. "
            f"If you have the file, give its path, or put it at {path}."
        ) from None
    except OSError as error:
        raise InputError(
            f"Cannot keep {remote.name} in {path.parent}: {error.strerror or error}. "
            "REFLEXION_CACHE sets that folder."
        ) from None
    return path


def _published_checksum(url: str) -> str:
    """The hub's SHA-256 of a large file, or git's id of a small one."""
    import requests

    def ask() -> str:
        response = requests.head(url, timeout=_TIMEOUT)
        response.raise_for_status()
        return response.headers.get("X-Linked-ETag", "")

    if found := re.search(r"\b([0-9a-f]{64}|[0-9a-f]{40})\b", _request(ask)):
        return found[0]
    raise _Failed("the server gives no checksum to confirm it by")


def _download(url: str, checksum: str, path: Path) -> None:
    import pooch  # type: ignore[import-untyped]

    download = pooch.HTTPDownloader(timeout=_TIMEOUT, chunk_size=2**20)
    draft = path.with_name(f".part-{secrets.token_hex(4)}-{path.name}")
    try:
        _request(lambda: download(url, draft, None))
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        kind, digest = ("SHA-256", digest_of) if len(checksum) == 64 else ("git id", git_id_of)
        if (found := digest(draft)) != checksum:
            raise _Failed(f"its {kind} is {found}, and should be {checksum}")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _request(send: Callable[[], T]) -> T:
    import requests

    try:
        return retry_sync(send, on=requests.RequestException, pauses=_pause)
    except ValueError:  # This is how requests refuses a URL.
        raise InputError("REFLEXION_DATA_MIRROR must be an http or https address.") from None
    except requests.RequestException as error:
        status = _status(error)
        raise _Failed(f"the server answered {status}" if status else redact(str(error))) from None


def _pause(error: Exception, tries: int) -> float | None:
    status = _status(error)
    lasting = isinstance(error, ValueError) or (400 <= status < 500 and status != 429)
    return None if lasting or tries > len(_PAUSES) else _PAUSES[tries - 1]


def _status(error: Exception) -> int:
    return getattr(getattr(error, "response", None), "status_code", 0)


def _sweep(folder: Path) -> None:
    """Remove what a killed download left."""
    for part in folder.glob(".part-*"):
        with contextlib.suppress(OSError):
            if time.time() - part.stat().st_mtime > _ABANDONED_SECONDS:
                part.unlink()
