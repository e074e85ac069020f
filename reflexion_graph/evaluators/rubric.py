"""A rubric, the form in which a judge grades it, and the reading of such grades."""

import json
import math
import numbers
import re
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from reflexion_graph.errors import InputError
from reflexion_graph.evaluators import json_spans

RubricLike = str | Sequence[str | tuple[str, float]] | Mapping[str, float]

_BULLET = re.compile(r"^(?:[-*\u2022]|\d+[.)])[^\S\r\n]+", re.MULTILINE)
_VERDICTS = {"pass": True, "true": True, "fail": False, "false": False}
_GRADE = {
    "type": "object",
    "properties": {
        "reason": {"type": "string"},
        "verdict": {"type": "string", "enum": ["pass", "fail"]},
    },
    "required": ["reason", "verdict"],
    "additionalProperties": False,
}


@dataclass(frozen=True)
class Grade:
    reason: str
    met: bool


class Unreadable(ValueError):
    """A judge's reply does not grade every criterion. The message says what is wrong."""


class Rubric:
    def __init__(self, rubric: RubricLike) -> None:
        pairs = [_criterion(item) for item in _items(rubric)]
        if not pairs:
            raise InputError("The rubric has no criteria.")
        self.criteria = [text for text, _ in pairs]
        self.weights = [weight for _, weight in pairs]
        self._keys = [str(number) for number in range(1, len(pairs) + 1)]

    def __str__(self) -> str:
        return "\n".join(f"{n}. {text}" for n, text in enumerate(self.criteria, 1))

    def score(self, grades: Sequence[Grade]) -> float:
        """The share of the weight that is met."""
        met = (weight for weight, grade in zip(self.weights, grades, strict=True) if grade.met)
        return math.fsum(met) / math.fsum(self.weights)

    @property
    def form(self) -> str:
        """The layout of a reply, for a prompt. It is not itself a readable reply."""
        return json.dumps({key: {"reason": "...", "verdict": "pass or fail"} for key in self._keys})

    @property
    def schema(self) -> dict[str, Any]:
        """The same layout, for a server that can enforce it."""
        return {
            "type": "object",
            "properties": dict.fromkeys(self._keys, _GRADE),
            "required": self._keys,
            "additionalProperties": False,
        }

    def read(self, reply: str, shown: str) -> list[Grade]:
        """The grades in a reply. JSON that the judge only copied from `shown` does not count."""
        problem = Unreadable("it holds no valid JSON")
        readings = []
        for value in json_spans.values(reply):
            try:
                grades = self._grades(value)
            except Unreadable as error:
                problem = error
                continue
            if _is_copy(value, shown) and all(grade.met for grade in grades):
                problem = Unreadable("it only repeats JSON from the text under review")
            else:
                readings.append(grades)
        if not readings:
            raise problem
        if len({tuple(grade.met for grade in grades) for grades in readings}) > 1:
            raise Unreadable("it holds several sets of verdicts that disagree")
        return readings[-1]

    def _grades(self, value: Any) -> list[Grade]:
        if isinstance(value, dict) and "verdict" in value and len(self._keys) == 1:
            value = {"1": value} | value
        grades = []
        for key in self._keys:
            grade = value.get(key) if isinstance(value, dict) else None
            if not isinstance(grade, dict):
                raise Unreadable(f"criterion {key} is not graded")
            met = _VERDICTS.get(str(grade.get("verdict")).strip().lower())
            if met is None:
                raise Unreadable(f'the "verdict" on criterion {key} is not "pass" or "fail"')
            if not isinstance(reason := grade.get("reason"), str) or not reason.strip():
                raise Unreadable(f'criterion {key} has no "reason"')
            grades.append(Grade(reason.strip(), met))
        return grades


def _is_copy(value: Any, shown: str) -> bool:
    compact = json.dumps(value, ensure_ascii=False)
    return re.sub(r"[\s\\]", "", compact) in re.sub(r"[\s\\]", "", shown)


def _items(rubric: object) -> list[Any]:
    if isinstance(rubric, str):
        # Split text only if it is all a list: items under an opening sentence depend on it.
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
