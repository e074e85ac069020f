"""Getting a folder ready for a command."""

import contextlib
import glob
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path


@contextlib.contextmanager
def temporary_folder(files: Mapping[str, bytes]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="reflexion_", ignore_cleanup_errors=True) as name:
        for path, data in files.items():
            file = Path(name, path)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data)
            if data.startswith(b"#!"):
                file.chmod(0o755)
        yield Path(name).resolve()


def stale_bytecode(folder: Path, names: Iterable[str]) -> Iterator[str]:
    """Python trusts a `.pyc` if its source has the same size and was saved in the same second."""
    for path in (folder / name for name in names if name.endswith(".py")):
        for cached in (path.parent / "__pycache__").glob(f"{glob.escape(path.stem)}.*.pyc"):
            yield cached.relative_to(folder).as_posix()
