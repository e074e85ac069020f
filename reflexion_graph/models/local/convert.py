"""Convert safetensors to a GGUF with numpy alone, holding one quantised tensor at a time."""

import json
import math
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Kind
from gguf import TokenType
from gguf.utility import LocalTensor, SafetensorsLocal
from huggingface_hub.utils.tqdm import tqdm
from numpy.typing import NDArray

from reflexion_graph.errors import InputError

_FAMILIES = {"llama": gguf.MODEL_ARCH.LLAMA, "smollm3": gguf.MODEL_ARCH.SMOLLM3}
_FOUR_BITS_FROM = 2_000_000_000  # A model with fewer parameters loses too much at four bits.
_BLOCK_ROWS = 256
_DIVISORS = "rope_freqs.weight"

INDEX = "model.safetensors.index.json"
_STORED_AS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}

_LLAMA3_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# llama.cpp knows pre-tokenizers by name. Each key holds the steps, and whether a word that is in
# the vocabulary skips the merges.
_PRE_TOKENIZERS = {
    (("words",), False): "gpt-2",
    (("digits", "words"), False): "smollm",
    ((_LLAMA3_SPLIT, "bytes"), False): "smaug-bpe",
    ((_LLAMA3_SPLIT, "bytes"), True): "llama-bpe",
}


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def check(name: str, folder: Path) -> None:
    """Refuse a model that cannot be converted. This needs none of its weights."""
    with _explained(name):
        _describe(folder)


def convert(name: str, folder: Path, target: Path) -> None:
    with _explained(name):
        writer, config = _describe(folder)
        tensors = _renamed(dict(_read_tensors(folder)), config)
        total = sum(math.prod(tensor.shape) for tensor in tensors.values())
        kinds = {key: _kind(key, tensor, total) for key, tensor in tensors.items()}
        for key, tensor in tensors.items():
            block, block_bytes = gguf.GGML_QUANT_SIZES[kinds[key]]
            nbytes = math.prod(tensor.shape) // block * block_bytes
            writer.add_tensor_info(key, tensor.shape, np.dtype(np.float32), nbytes, kinds[key])
        if (divisors := _rope_divisors(config)) is not None:
            writer.add_tensor_info(_DIVISORS, divisors.shape, divisors.dtype, divisors.nbytes)
        say(f"Converting {name}")
        with closing(writer):
            writer.write_header_to_file(target)
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
            # With `disable=None`, the bar is drawn only in a terminal.
            bar = tqdm(tensors.items(), unit="tensor", disable=None)  # type: ignore[no-untyped-call]
            for key, tensor in bar:
                writer.write_tensor_data(_quantised(key, tensor, kinds[key], _head_size(config)))
            if divisors is not None:
                writer.write_tensor_data(divisors)


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(f"Cannot convert {name}: {error.filename} is missing.") from error
    except KeyError as error:
        raise InputError(f"Cannot convert {name}: its files lack the field {error}.") from error
    except (ValueError, TypeError) as error:
        raise InputError(f"Cannot convert {name}: {error}.") from error


def _describe(folder: Path) -> tuple[gguf.GGUFWriter, dict[str, Any]]:
    """A writer that holds all but the tensors, and the model's configuration."""
    config = _read_json(folder / "config.json")
    if feature := _unsupported(config):
        raise InputError(f"{feature} is not supported; use a GGUF of this model")
    writer = gguf.GGUFWriter(None, config["model_type"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config.get("num_key_value_heads") or config["num_attention_heads"])
    writer.add_key_length(_head_size(config))
    writer.add_value_length(_head_size(config))
    writer.add_rope_dimension_count(_head_size(config))
    writer.add_rope_freq_base(_rope(config)["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    _add_vocabulary(writer, folder, config)
    return writer, config


def _unsupported(config: dict[str, Any]) -> str | None:
    """The setting, if any, that the GGUF would silently get wrong."""
    if (family := config.get("model_type")) not in _FAMILIES:
        return f"the family {family!r} (unlike {' and '.join(_FAMILIES)})"
    if (scaling := _rope(config)["rope_type"]) not in ("default", "llama3"):
        return f"RoPE scaling of type {scaling!r}"
    if config.get("hidden_act", "silu") != "silu":
        return f"the activation {config['hidden_act']!r}"
    for setting in ("quantization_config", "use_sliding_window"):
        if config.get(setting):
            return setting
    if any(rotates != (i % 4 != 3) for i, rotates in enumerate(config.get("no_rope_layers") or [])):
        return "this pattern of no_rope_layers"
    return None


def _rope(config: dict[str, Any]) -> dict[str, Any]:
    """The RoPE settings, which transformers 5 moved into `rope_parameters`."""
    given = config.get("rope_parameters") or config.get("rope_scaling") or {}
    theta = config.get("rope_theta", 10_000.0)
    return {"rope_theta": theta, "rope_type": given.get("type", "default"), **given}


def _rope_divisors(config: dict[str, Any]) -> NDArray[np.float32] | None:
    """Llama 3 slows its long waves by `factor`, keeps its short ones, and blends those between."""
    rope, size = _rope(config), _head_size(config)
    if rope["rope_type"] != "llama3":
        return None
    wavelengths = 2 * np.pi * rope["rope_theta"] ** (np.arange(0, size, 2) / size)
    turns = rope["original_max_position_embeddings"] / wavelengths
    kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
    return np.asarray(1 / (kept + (1 - kept) / rope["factor"]), dtype=np.float32)


def _head_size(config: dict[str, Any]) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def _renamed(tensors: dict[str, LocalTensor], config: dict[str, Any]) -> dict[str, LocalTensor]:
    names = gguf.get_tensor_name_map(_FAMILIES[config["model_type"]], config["num_hidden_layers"])
    renamed = {}
    for name, tensor in tensors.items():
        tied = name == "lm_head.weight" and config.get("tie_word_embeddings")
        if tied or name.endswith(".inv_freq"):
            continue
        key = names.get_name(name, try_suffixes=(".weight",))
        if key is None:
            raise InputError(f"the tensor {name} is not supported")
        renamed[key] = tensor
    return renamed


def _kind(key: str, tensor: LocalTensor, parameters: int) -> Kind:
    if len(tensor.shape) == 1:
        return Kind.F32
    if tensor.shape[-1] % gguf.GGML_QUANT_SIZES[Kind.Q8_0][0]:
        return Kind.F16
    return Kind.Q4_0 if key.startswith("blk.") and parameters >= _FOUR_BITS_FROM else Kind.Q8_0


def _quantised(key: str, tensor: LocalTensor, kind: Kind, head_size: int) -> NDArray[Any]:
    rows = np.concatenate([gguf.quantize(block, kind) for block in _blocks(tensor)])
    if key.endswith((".attn_q.weight", ".attn_k.weight")):
        # RoPE pairs a head's two halves in transformers, but adjacent rows in llama.cpp.
        return rows.reshape(-1, 2, head_size // 2, rows.shape[-1]).swapaxes(1, 2).copy()
    return rows


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except ValueError as error:
        raise InputError(f"{path.name} is not valid JSON: {error}") from error


def shard_names(folder: Path) -> list[str]:
    if (folder / INDEX).exists() and not (folder / "model.safetensors").exists():
        return sorted(set(_read_json(folder / INDEX)["weight_map"].values()))
    return ["model.safetensors"]


def _read_tensors(folder: Path) -> Iterator[tuple[str, LocalTensor]]:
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


def _blocks(tensor: LocalTensor) -> Iterator[NDArray[np.float32]]:
    """A tensor's values, a few rows at a time. Mapping the file would hold far more in memory."""
    width, size = tensor.shape[-1], math.prod(tensor.shape)
    with tensor.data_range.filename.open("rb") as file:
        file.seek(tensor.data_range.offset)
        for start in range(0, size, _BLOCK_ROWS * width):
            count = min(_BLOCK_ROWS * width, size - start)
            block = np.fromfile(file, _STORED_AS[tensor.dtype], count)
            if tensor.dtype == "BF16":
                block = (block.astype(np.uint32) << 16).view(np.float32)
            yield block.astype(np.float32, copy=False).reshape(-1, width)


def _add_vocabulary(writer: gguf.GGUFWriter, folder: Path, config: dict[str, Any]) -> None:
    """Carry a byte-level BPE tokenizer and its chat template over to the GGUF."""
    tokenizer = _read_json(folder / "tokenizer.json")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_pre_tokenizer(tokenizer))

    known = {i: (text, TokenType.NORMAL) for text, i in tokenizer["model"]["vocab"].items()}
    for added in tokenizer.get("added_tokens", []):
        kind = TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED
        known[added["id"]] = (added["content"], kind)
    if max(known) >= config["vocab_size"]:
        raise InputError("the tokenizer has more tokens than the model")
    tokens = [known.get(i, (f"[PAD{i}]", TokenType.UNUSED)) for i in range(config["vocab_size"])]
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])

    special = gguf.SpecialVocab(folder, load_merges=True, special_token_types=("bos", "eos"))
    # As in transformers, a chat starts with a BOS token only if its template writes one, and a
    # template in a file of its own wins over one in the settings.
    special.add_special_token = {"bos": False}
    if (template := folder / "chat_template.jinja").exists():
        special.chat_template = template.read_text(encoding="utf-8")
    special.add_to_gguf(writer, quiet=True)


def _pre_tokenizer(tokenizer: dict[str, Any]) -> str:
    first = tokenizer.get("pre_tokenizer") or {}
    steps = tuple(_step(step) for step in first.get("pretokenizers", [first]))
    name = _PRE_TOKENIZERS.get((steps, bool(tokenizer["model"].get("ignore_merges"))))
    if name is None or tokenizer.get("normalizer") or "merges" not in tokenizer["model"]:
        raise InputError(
            "its tokenizer is not of the GPT-2, SmolLM or Llama 3 kind; use a GGUF of this model"
        )
    return name


def _step(step: dict[str, Any]) -> str:
    match step:
        case {"type": "ByteLevel", "add_prefix_space": False}:
            return "words" if step.get("use_regex", True) else "bytes"
        case {"type": "Digits", "individual_digits": True}:
            return "digits"
        case {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": str(pattern)}}:
            return pattern
    return "unknown"
