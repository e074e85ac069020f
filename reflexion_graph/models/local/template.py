"""Mend chat templates that ask for `<tool_call>` but never show one, as SmolLM3's does.

llama.cpp learns a model's tool-call syntax by rendering a sample call with the template. When
nothing comes out, it leaves the model's calls as text, and earlier calls vanish from the prompt.
"""

import mmap
import struct
from pathlib import Path

_KEY = b"tokenizer.chat_template"
_ENTRY = struct.pack("<Q", len(_KEY)) + _KEY + struct.pack("<I", 8)  # 8: the value is a string
_METADATA_BYTES = 64 << 20

# Runs before the model's own template, and folds each message's calls into its text.
_FOLD_CALLS = r"""
{%- set folded = namespace(messages=[], text="") -%}
{%- for message in messages -%}
  {%- if message.tool_calls -%}
    {%- set folded.text = message.content or "" -%}
    {%- for call in message.tool_calls -%}
      {%- set folded.text = folded.text ~ ("\n" if folded.text else "")
          ~ '<tool_call>\n{"name": "' ~ call.function.name ~ '", "arguments": '
          ~ (call.function.arguments | tojson) ~ '}\n</tool_call>' -%}
    {%- endfor -%}
    {%- set folded.messages = folded.messages + [{"role": message.role, "content": folded.text}] -%}
  {%- else -%}
    {%- set folded.messages = folded.messages + [message] -%}
  {%- endif -%}
{%- endfor -%}
{%- set messages = folded.messages -%}"""


def template_with_tool_calls(gguf: Path) -> str:
    """The template to serve a GGUF with, or "" if its own will do."""
    template = _read(gguf)
    if "<tool_call>" in template and "tool_calls" not in template:
        return _FOLD_CALLS + template
    return ""


def _read(gguf: Path) -> str:
    """Finds the entry by its bytes: gguf's reader takes many seconds over a large vocabulary."""
    with gguf.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        place = data.find(_ENTRY, 0, _METADATA_BYTES)
        if place < 0:
            return ""
        data.seek(place + len(_ENTRY))
        length = int.from_bytes(data.read(8), "little")
        return data.read(min(length, _METADATA_BYTES)).decode(errors="replace")
