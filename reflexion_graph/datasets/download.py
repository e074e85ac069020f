"""The cache of data sets. A file is downloaded once, checked, and renamed into place."""

import contextlib
import hashlib
import logging
import os
import secrets
import sys
import time
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from reflexion_graph.errors import InputError, MissingExtra, Outage
from reflexion_graph.files.rows import read_rows
from reflexion_graph.models.keys import redact
from reflexion_graph.retry import retry_sync

_log = logging.getLogger(__name__)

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
    """The checksum in its makers' repository. A file with another is refused."""
    rows: int | None = None
    """Without `sha256`, all of the file must be readable, and have this many rows if given."""
    reported_sha256: str | None = None
    """The checksum that third parties report. A readable file with another gets a warning."""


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


def fetch(remote: Remote) -> Path:
    """The file in the cache. A copy there that no longer has its checksum is fetched again."""
    path = cache_folder() / remote.name
    mirror = os.environ.get("REFLEXION_DATA_MIRROR")
    url = f"{mirror.rstrip('/')}/{remote.name}" if mirror else remote.url
    try:
        if path.is_file() and (remote.sha256 is None or digest_of(path) == remote.sha256):
            return path
        path.parent.mkdir(parents=True, exist_ok=True)
        _sweep(path.parent)
        origin = "the mirror" if mirror else url  # A mirror's address may hold a password.
        print(f"Downloading {remote.name} from {origin}", file=sys.stderr, flush=True)
        _download(remote, url, path)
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


def _download(remote: Remote, url: str, path: Path) -> None:
    draft = path.with_name(f".part-{secrets.token_hex(4)}-{path.name}")
    try:
        _transfer(url, draft)
        _check(remote, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _transfer(url: str, draft: Path) -> None:
    import pooch  # type: ignore[import-untyped]
    import requests

    download = pooch.HTTPDownloader(timeout=_TIMEOUT, chunk_size=2**20)
    try:
        retry_sync(lambda: download(url, draft, None), on=requests.RequestException, pauses=_pause)
    except ValueError:  # This is how requests refuses a URL.
        raise InputError("REFLEXION_DATA_MIRROR must be an http or https address.") from None
    except requests.RequestException as error:
        status = _status(error)
        raise _Failed(f"the server answered {status}" if status else redact(str(error))) from None
    with draft.open("rb+") as file:
        os.fsync(file.fileno())


def _pause(error: Exception, tries: int) -> float | None:
    status = _status(error)
    lasting = isinstance(error, ValueError) or (400 <= status < 500 and status != 429)
    return None if lasting or tries > len(_PAUSES) else _PAUSES[tries - 1]


def _status(error: Exception) -> int:
    return getattr(getattr(error, "response", None), "status_code", 0)


def _check(remote: Remote, draft: Path) -> None:
    found = digest_of(draft)
    if found in (remote.sha256, remote.reported_sha256):
        return
    if remote.sha256:
        raise _Failed(f"its SHA-256 is {found}, and should be {remote.sha256}")
    _read_through(remote, draft)
    if remote.reported_sha256:
        message = "%s can be read, but its SHA-256 is %s, where others report %s."
        _log.warning(message, remote.name, found, remote.reported_sha256)


def _read_through(remote: Remote, draft: Path) -> None:
    damaged = _Failed("what arrived is damaged, or is not the data set")
    if remote.name.endswith(".zip"):
        try:
            with zipfile.ZipFile(draft) as archive:
                if archive.testzip() is not None:
                    raise damaged
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError):
            raise damaged from None
        return
    try:
        count = sum(1 for _ in read_rows(draft, keys=()))
    except MissingExtra:
        raise
    except InputError:
        raise damaged from None
    if remote.rows not in (None, count):
        raise _Failed(f"it has {count:,} rows, and should have {remote.rows:,}")


def _sweep(folder: Path) -> None:
    """Remove what a killed download left."""
    for part in folder.glob(".part-*"):
        with contextlib.suppress(OSError):
            if time.time() - part.stat().st_mtime > _ABANDONED_SECONDS:
                part.unlink()
