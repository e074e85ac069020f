"""What `local:NAME_OR_PATH` refers to."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from reflexion_graph.errors import InputError, os_errors_as_input

DEFAULT = "HuggingFaceTB/SmolLM3-3B"

_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::([\w.-]+)|[:/](.+\.gguf))?", re.I | re.A)


@dataclass(frozen=True)
class Repo:
    """A repository on the Hugging Face hub."""

    name: str
    choice: str | None = None
    """A GGUF file's name, or its quantisation."""

    def __str__(self) -> str:
        return f"{self.name}:{self.choice}" if self.choice else self.name


Source = Repo | Path
"""A path is a GGUF file or a folder of safetensors."""


def parse(name: str) -> Source:
    path = Path(name).expanduser()
    if name and path.exists():
        return _on_disk(Path(os.path.abspath(path)))
    match = _HUB_NAME.fullmatch(name)
    if match and not match[1].lower().endswith(".gguf"):
        return Repo(match[1], match[2] or match[3])
    raise InputError(
        f"The local model {name!r} is neither a file or folder that exists, nor a hub name "
        "(OWNER/REPO, OWNER/REPO:QUANTISATION or OWNER/REPO/FILE.gguf)."
    )


def _on_disk(path: Path) -> Path:
    if path.is_dir():
        if (path / "config.json").is_file() and any(path.glob("*.safetensors")):
            return path
        if (path / "adapter_config.json").exists():
            raise InputError(f"{path} holds an adapter only. Merge it into its base model first.")
        raise InputError(
            f"{path} does not hold a config.json and safetensors. For a GGUF, name the file."
        )
    with os_errors_as_input("read", path), path.open("rb") as file:
        magic = file.read(4)
    if magic != b"GGUF":
        raise InputError(f"{path} is not a GGUF file. For safetensors, name their folder.")
    return path
