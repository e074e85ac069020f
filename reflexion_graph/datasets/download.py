"""The cache of data sets. A file is downloaded once, checked, and renamed into place."""

import hashlib
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from reflexion_graph._util.redaction import redact
from reflexion_graph.dual import retry_sync
from reflexion_graph.errors import InputError, Outage

_FORMAT = "datasets-v1"
_TIMEOUT = 30
_PAUSES = (1.0, 4.0)


@dataclass(frozen=True)
class Remote:
    name: str
    """The file's name in the cache, and on a mirror."""
    url: str
    sha256: str | None = None
    """The file's checksum. If it is not given here, the Hugging Face hub is asked for it."""


def cache_folder() -> Path:
    folder = os.environ.get("REFLEXION_CACHE") or platformdirs.user_cache_dir("reflexion-graph")
    return Path(folder).expanduser().absolute() / _FORMAT


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fetch(remote: Remote) -> Path:
    """The file's path in the cache. It is downloaded if it is missing or has the wrong checksum."""
    path = cache_folder() / remote.name
    try:
        if not path.is_file() or (remote.sha256 and digest_of(path) != remote.sha256):
            path.parent.mkdir(parents=True, exist_ok=True)
            _download(remote, path)
    except OSError as error:
        raise InputError(
            f"Cannot keep {remote.name} in {path.parent}: {error.strerror or error}. "
            "REFLEXION_CACHE sets that folder."
        ) from None
    return path


def _download(remote: Remote, path: Path) -> None:
    import pooch  # type: ignore[import-untyped]
    import requests

    mirror = os.environ.get("REFLEXION_DATA_MIRROR")
    if mirror and not mirror.lower().startswith(("http://", "https://")):
        raise InputError("REFLEXION_DATA_MIRROR must be an http or https address.")
    url = f"{mirror.rstrip('/')}/{remote.name}" if mirror else remote.url
    # A mirror's address may hold a password, so neither we nor pooch may print it.
    origin = "the mirror" if mirror else url
    pooch.get_logger().setLevel("WARNING")
    print(f"Downloading {remote.name} from {origin}", file=sys.stderr, flush=True)

    def retrieve() -> None:
        downloader = pooch.HTTPDownloader(timeout=_TIMEOUT, chunk_size=2**20)
        if not (sha256 := remote.sha256):
            response = requests.head(url, timeout=_TIMEOUT)
            response.raise_for_status()
            if not (sha256 := response.headers.get("X-Linked-ETag", "").strip('W/"')):
                raise ValueError("the server gives no checksum to confirm it by")
        pooch.retrieve(url, sha256, path.name, path.parent, downloader=downloader)

    try:
        retry_sync(retrieve, on=requests.RequestException, pauses=_pause)
    except (requests.RequestException, ValueError) as error:
        status = _status(error)
        cause = f"the server answered {status}" if status else redact(str(error)).rstrip(".")
        raise Outage(
            f"Cannot download {remote.name} from {origin}: {cause}. "
            f"If you have the file, give its path, or put it at {path}."
        ) from None


def _pause(error: Exception, tries: int) -> float | None:
    status = _status(error)
    permanent = isinstance(error, ValueError) or (400 <= status < 500 and status != 429)
    return None if permanent or tries > len(_PAUSES) else _PAUSES[tries - 1]


def _status(error: Exception) -> int:
    return getattr(getattr(error, "response", None), "status_code", 0)
