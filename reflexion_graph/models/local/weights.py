"""Read a saved model's JSON, and its safetensors a few rows at a time."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray

from reflexion_graph.errors import InputError

INDEX = "model.safetensors.index.json"
_STORED_AS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except ValueError as error:
        raise InputError(f"{path.name} is not valid JSON: {error}") from error


def shard_names(folder: Path) -> list[str]:
    if (folder / INDEX).exists() and not (folder / "model.safetensors").exists():
        return sorted(set(read_json(folder / INDEX)["weight_map"].values()))
    return ["model.safetensors"]


def read_tensors(folder: Path) -> Iterator[tuple[str, LocalTensor]]:
    for shard in shard_names(folder):
        try:
            tensors = SafetensorsLocal(folder / shard).tensors
        except ValueError as error:
            raise InputError(f"{shard} is not a safetensors file") from error
        for name, tensor in tensors.items():
            if tensor.data_range.offset + tensor.data_range.size > (folder / shard).stat().st_size:
                raise InputError(f"{shard} is cut short")
            if tensor.dtype not in _STORED_AS:
                raise InputError(f"{name} is stored as {tensor.dtype}, not F32, F16 or BF16")
            yield name, tensor


def blocks(tensor: LocalTensor, rows: int) -> Iterator[NDArray[np.float32]]:
    """A tensor's values, `rows` rows at a time. Mapping the file would hold far more in memory."""
    width, size = tensor.shape[-1], math.prod(tensor.shape)
    with tensor.data_range.filename.open("rb") as file:
        file.seek(tensor.data_range.offset)
        for start in range(0, size, rows * width):
            block = np.fromfile(file, _STORED_AS[tensor.dtype], min(rows * width, size - start))
            if tensor.dtype == "BF16":
                block = (block.astype(np.uint32) << 16).view(np.float32)
            yield block.astype(np.float32, copy=False).reshape(-1, width)
