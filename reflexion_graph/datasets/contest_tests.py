"""The tests of contest problems as checks, and LiveCodeBench's way of packing them."""

import base64
import json
import pickletools
import zlib
from typing import Any

from reflexion_graph.checks import Call, Check, Stdio
from reflexion_graph.errors import InputError
from reflexion_graph.files import limits

_FRAMING = {"PROTO", "FRAME", "MEMOIZE", "PUT", "BINPUT", "STOP"}
_TEXT = {"UNICODE", "SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8"}


def stdio(stdin: str, stdout: str) -> Stdio:
    return Stdio(stdin=stdin.replace("\r\n", "\n"), stdout=stdout.replace("\r\n", "\n"))


def listed_tests(tests: Any, key: str) -> list[Check]:
    """A list of `input` and `output`, or the JSON text of one. A `testtype` may mark a call."""
    try:
        tests = json.loads(tests) if isinstance(tests, str) else tests or []
        return [
            Call(
                args=[json.loads(line) for line in test["input"].split("\n") if line],
                expected=json.loads(test["output"]),
            )
            if test.get("testtype") == "functional"
            else stdio(test["input"], test["output"])
            for test in tests
        ]
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise InputError(f"{key!r} must be a list of tests with 'input' and 'output'.") from None


def unpacked(packed: str) -> str:
    """The text in base64 of zlib of a pickle. The pickle is only read, and never loaded."""
    try:
        stream = zlib.decompressobj()
        data = stream.decompress(base64.b64decode(packed), limits.PACKED_BYTES)
        if stream.unconsumed_tail:
            raise ValueError(f"over {limits.PACKED_BYTES // limits.MIB:,} MiB")
        match [
            (op.name, arg) for op, arg, _ in pickletools.genops(data) if op.name not in _FRAMING
        ]:
            case [(name, str(text))] if name in _TEXT:
                return text
        raise ValueError("the pickle holds more than one string")
    except (ValueError, zlib.error) as error:
        raise InputError(f"The packed tests cannot be read: {error}.") from None
