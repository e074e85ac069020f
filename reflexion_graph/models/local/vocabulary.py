"""Carry a byte-level BPE tokenizer and its chat template over to a GGUF."""

from typing import Any

from gguf import GGUFWriter, TokenType

from reflexion_graph.errors import InputError
from reflexion_graph.models.local.weights import Files, read_json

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


def add_vocabulary(writer: GGUFWriter, files: Files, config: dict[str, Any]) -> None:
    tokenizer = read_json(files, "tokenizer.json")
    settings = read_json(files, "tokenizer_config.json", optional=True)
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
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])

    ids = {text: i for i, (text, _) in known.items()}
    for role, add in (("bos", writer.add_bos_token_id), ("eos", writer.add_eos_token_id)):
        token = settings.get(f"{role}_token")
        text = token["content"] if isinstance(token, dict) else token
        found = ids.get(text, config.get(f"{role}_token_id"))
        if found is not None:
            add(found[0] if isinstance(found, list) else found)
    # As in transformers, a chat starts with a BOS token only if its template writes one.
    writer.add_add_bos_token(False)
    if template := _chat_template(files, settings):
        writer.add_chat_template(template)


def _chat_template(files: Files, settings: dict[str, Any]) -> str | None:
    if "chat_template.jinja" in files:
        return files["chat_template.jinja"].read_text(encoding="utf-8")
    template: str | list[dict[str, str]] | None = settings.get("chat_template")
    if isinstance(template, list):
        return next((named["template"] for named in template if named["name"] == "default"), None)
    return template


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
