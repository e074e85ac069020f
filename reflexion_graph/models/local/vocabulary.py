"""Carry a byte-level BPE tokenizer and its chat template over to a GGUF."""

from pathlib import Path
from typing import Any

from gguf import GGUFWriter, SpecialVocab, TokenType

from reflexion_graph.errors import InputError
from reflexion_graph.models.local.weights import read_json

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


def add_vocabulary(writer: GGUFWriter, folder: Path, config: dict[str, Any]) -> None:
    tokenizer = read_json(folder / "tokenizer.json")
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

    special = SpecialVocab(folder, load_merges=True, special_token_types=("bos", "eos"))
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
