"""A rubric, and the form in which a judge grades it."""

import math
import numbers
import re
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

from reflexion_graph.errors import InputError
from reflexion_graph.evaluators.judge.grader import Form

RubricLike = str | Sequence[str | tuple[str, float]] | Mapping[str, float]

_BULLET = re.compile(r"^(?:[-*\u2022]|\d+[.)])[^\S\r\n]+", re.MULTILINE)


class Rubric:
    def __init__(self, rubric: object) -> None:
        pairs = [_criterion(item) for item in _items(rubric)]
        if not pairs:
            raise InputError("The rubric has no criteria.")
        self.criteria = [text for text, _ in pairs]
        self.weights = [weight for _, weight in pairs]
        keys = [str(number) for number in range(1, len(pairs) + 1)]
        self.form = Form("criterion", keys, "reason", {"pass": True, "fail": False})

    def __str__(self) -> str:
        return "\n".join(f"{n}. {text}" for n, text in enumerate(self.criteria, 1))


def _items(rubric: object) -> list[Any]:
    if isinstance(rubric, str):
        # Split only a pure list. Items under an opening sentence would lose their meaning.
        lines = [line for line in rubric.strip().splitlines() if line.strip()]
        is_list = all(_BULLET.match(line) or line[0].isspace() for line in lines)
        return _BULLET.split(rubric.strip())[1:] if is_list else [rubric]
    if isinstance(rubric, Mapping):
        return list(rubric.items())
    if isinstance(rubric, list | tuple):
        return list(rubric)
    raise InputError(
        "A rubric is a text, a list of criteria, or a dict from each criterion to its weight, "
        f"not {reprlib.repr(rubric)}."
    )


def _criterion(item: Any) -> tuple[str, float]:
    if isinstance(item, Mapping) and len(item) == 1:  # `- Is polite: 2` in YAML
        [item] = item.items()
    text, weight = item if isinstance(item, tuple | list) and len(item) == 2 else (item, 1)
    if not isinstance(text, str) or not text.strip():
        raise InputError(f"A criterion must be text that is not blank, not {reprlib.repr(text)}.")
    if not isinstance(weight, numbers.Real) or not 0 < float(weight) < math.inf:
        raise InputError(f"The weight of {text!r} must be a number above 0, not {weight!r}.")
    return text.strip(), float(weight)
