"""The JSON in which a model is asked to give its grades, and the reading of its reply."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import json_repair

from reflexion_graph.evaluators import json_spans
from reflexion_graph.types import Json

T = TypeVar("T")

_START = re.compile(r"""\{\s*(?:["'\u201c/]|\w+\s*:)""")
_VERDICT = re.compile(r"""verdict["'\u201d]?\s*:\s*["'\u201c]?([\w ]+)""", re.IGNORECASE)
_MAX_REPAIRED = 50_000
"""Characters. Repair takes more than linear time, and no grades are this long."""


class Unreadable(ValueError):
    """A reply does not grade every item. The message says what is wrong."""


@dataclass(frozen=True)
class Form(Generic[T]):
    """A JSON object with a grade under each item's number. A grade ends with its `verdict`."""

    item: str
    """What is graded, such as "criterion"."""
    keys: Sequence[str]
    fields: Mapping[str, Json]
    """The JSON Schema of each field that comes before the verdict."""
    verdicts: Mapping[str, bool]
    """The verdicts to choose from, and whether each lets the item through."""
    grade: Callable[[str, str, Json], T]
    """From an item's key, verdict and fields to its grade. It may raise `Unreadable`."""

    def __str__(self) -> str:
        """The layout, for a prompt. It is not itself a readable reply."""
        blank = {name: ["..."] if "items" in kind else "..." for name, kind in self.fields.items()}
        return json.dumps(dict.fromkeys(self.keys, blank | {"verdict": " or ".join(self.verdicts)}))

    @property
    def schema(self) -> Json:
        """The same layout, for a server that can enforce it."""
        verdict = {"type": "string", "enum": list(self.verdicts)}
        return _object(dict.fromkeys(self.keys, _object({**self.fields, "verdict": verdict})))

    def read(self, reply: str, shown: str) -> list[T]:
        """The grades in a reply. A pass that the model only copied from `shown` does not count."""
        problem = Unreadable("it holds no JSON object")
        reading: list[T] | None = None
        given: dict[str, set[bool]] = {key: set() for key in self.keys}
        for span in json_spans.spans(reply, _START):
            try:
                for value in _values(span):
                    items = self._items(value)
                    passes = {key: self.verdicts[verdict] for key, (verdict, _) in items.items()}
                    if all(passes.values()) and _bare(span) in _bare(shown):
                        raise Unreadable("it only repeats JSON from the text under review")
                    for key, passed in passes.items():
                        given[key].add(passed)
                    if self._hides_a_failure(span, value, passes):
                        for key in passes or given:
                            given[key].add(False)
                    grades = [self._grade(key, value, items) for key in self.keys]
                    if all(passes.values()) and _is_unfinished(span):
                        raise Unreadable("its JSON is not closed")
                    reading = grades
            except Unreadable as error:
                problem = error
        if reading is None:
            raise problem
        if both := [key for key in self.keys if len(given[key]) > 1]:
            raise Unreadable(f"its verdicts disagree: {self.item} {both[0]} is graded both ways")
        return reading

    def _items(self, value: Json) -> dict[str, tuple[str, Json]]:
        """The verdict and fields of each item that has a verdict we know."""
        if "verdict" in value and len(self.keys) == 1:
            value = {self.keys[0]: value} | value
        graded = {key: value[key] for key in self.keys if isinstance(value.get(key), dict)}
        found = {key: (self._verdict(each.get("verdict")), each) for key, each in graded.items()}
        return {key: item for key, item in found.items() if item[0] in self.verdicts}

    def _verdict(self, value: object) -> str:
        word = str(value).strip().lower().replace("_", " ")
        return {"true": "pass", "false": "fail"}.get(word, word)

    def _grade(self, key: str, value: Json, items: Mapping[str, tuple[str, Json]]) -> T:
        if key in items:
            return self.grade(key, *items[key])
        if not isinstance(value.get(key), dict):
            raise Unreadable(f"{self.item} {key} is not graded")
        choices = " or ".join(map(json.dumps, self.verdicts))
        raise Unreadable(f'the "verdict" on {self.item} {key} is not {choices}')

    def _hides_a_failure(self, span: str, value: Json, passes: Mapping[str, bool]) -> bool:
        """A parser keeps only the last of two equal keys, so failures are counted in the text."""

        def fails(verdict: object) -> bool:
            return self.verdicts.get(self._verdict(verdict)) is False

        read = sum(not passed for passed in passes.values())
        overall = read > 0 and fails(value.get("verdict"))
        return sum(map(fails, _VERDICT.findall(span))) > read + overall


def _values(span: str) -> Iterator[Json]:
    """The objects in a span. Quotes that do not pair up can make one span of several."""
    try:
        value: Any = json_spans.parse(span)
    except ValueError as error:
        try:
            value = json_repair.loads(span) if len(span) <= _MAX_REPAIRED else None
        except (ValueError, RecursionError):
            value = None
        if not value:
            raise Unreadable(f"its JSON is not valid ({error})") from None
    return (each for each in (value if isinstance(value, list) else [value]) if type(each) is dict)


def _is_unfinished(span: str) -> bool:
    """Repair closes what is open, but the part that is missing might have held a failure."""
    try:
        json_spans.parse(span)
    except ValueError:
        return span.count("{") > span.count("}")
    return False


def _bare(text: str) -> str:
    return re.sub(r"""[\s\\"']""", "", text)


def _object(properties: Mapping[str, Json]) -> Json:
    return {
        "type": "object",
        "properties": dict(properties),
        "required": list(properties),
        "additionalProperties": False,
    }
