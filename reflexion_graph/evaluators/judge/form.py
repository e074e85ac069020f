"""The JSON in which a model is asked to give its grades, and the reading of its reply."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from reflexion_graph.evaluators import json_spans
from reflexion_graph.types import Json

_EVIDENCE: dict[str, Json] = {
    "reason": {"type": "string"},
    "quotes": {"type": "array", "items": {"type": "string"}},
}
_START = re.compile(r"""\{\s*(?:["'\u201c/]|\w+\s*:)""")
_VERDICT = re.compile(r"""verdict["'\u201d]?\s*:\s*["'\u201c]?([\w ]+)""", re.IGNORECASE)


class Unreadable(ValueError):
    """A reply does not grade every item. The message says what is wrong."""


@dataclass(frozen=True)
class ItemGrade:
    """What the model says of one criterion or claim."""

    verdict: str
    passed: bool
    reason: str = ""
    quotes: Sequence[str] = ()


@dataclass(frozen=True)
class Form:
    """A JSON object with a grade under each item's number: the evidence, and then the verdict."""

    item: str
    """What is graded, such as "criterion"."""
    keys: Sequence[str]
    evidence: Literal["reason", "quotes"]
    verdicts: Mapping[str, bool]
    """The verdicts to choose from, and whether each one is a pass."""

    def __str__(self) -> str:
        """The layout, for a prompt. It is not itself a readable reply."""
        blank = {self.evidence: "..." if self.evidence == "reason" else ["..."]}
        return json.dumps(dict.fromkeys(self.keys, blank | {"verdict": " or ".join(self.verdicts)}))

    @property
    def schema(self) -> Json:
        """The same layout, for a server that can enforce it."""
        verdict = {"type": "string", "enum": list(self.verdicts)}
        grade = _object({self.evidence: _EVIDENCE[self.evidence], "verdict": verdict})
        return _object(dict.fromkeys(self.keys, grade))

    def read(self, reply: str, shown: str) -> list[ItemGrade]:
        """The last complete grades in a reply, provided that nothing else in it contradicts them.

        A pass that the model only copied from `shown` does not count.
        """
        problem = Unreadable("it holds no JSON object")
        reading: list[ItemGrade] | None = None
        given: dict[str, set[bool]] = {key: set() for key in self.keys}
        for _, span in json_spans.spans(reply, _START):
            try:
                value = json_spans.parse(span)
            except ValueError as error:
                problem = Unreadable(f"its JSON is not valid ({error})")
                value = {}
            if "verdict" in value and len(self.keys) == 1:  # one item needs no number
                value = {self.keys[0]: value} | value
            passes = self._passes(value)
            if value and all(passes.values()) and _bare(span) in _bare(shown):
                problem = Unreadable("it only repeats JSON from the text under review")
                continue
            for key, passed in passes.items():
                given[key].add(passed)
            if self._hides_a_failure(span, value, passes):
                for key in passes or given:
                    given[key].add(False)
            try:
                reading = [self._grade(key, value.get(key)) for key in self.keys]
            except Unreadable as error:
                problem = error if value else problem
        if reading is None:
            raise problem
        if both := [key for key in self.keys if len(given[key]) > 1]:
            raise Unreadable(f"its verdicts disagree: {self.item} {both[0]} is graded both ways")
        return reading

    def _passes(self, value: Json) -> dict[str, bool]:
        """Whether each item passes, for the items that have a valid verdict."""
        graded = (key for key in self.keys if isinstance(value.get(key), dict))
        words = {key: _verdict(value[key].get("verdict")) for key in graded}
        return {key: self.verdicts[word] for key, word in words.items() if word in self.verdicts}

    def _grade(self, key: str, fields: object) -> ItemGrade:
        if not isinstance(fields, dict):
            raise Unreadable(f"{self.item} {key} is not graded")
        if (verdict := _verdict(fields.get("verdict"))) not in self.verdicts:
            choices = " or ".join(map(json.dumps, self.verdicts))
            raise Unreadable(f'the "verdict" on {self.item} {key} is not {choices}')
        if self.evidence == "reason":
            if not isinstance(reason := fields.get("reason"), str) or not reason.strip():
                raise Unreadable(f'{self.item} {key} has no "reason"')
            return ItemGrade(verdict, self.verdicts[verdict], reason=reason.strip())
        quotes = fields.get("quotes") or fields.get("quote") or []
        quotes = [quotes] if isinstance(quotes, str) else quotes
        if not isinstance(quotes, list) or not all(isinstance(quote, str) for quote in quotes):
            raise Unreadable(f'the "quotes" of {self.item} {key} are not a list of texts')
        return ItemGrade(verdict, self.verdicts[verdict], quotes=quotes)

    def _hides_a_failure(self, span: str, value: Json, passes: Mapping[str, bool]) -> bool:
        """A parser keeps only the last of two equal keys, so failures are counted in the text."""

        def fails(verdict: object) -> bool:
            return self.verdicts.get(_verdict(verdict)) is False

        read = sum(not passed for passed in passes.values())
        overall = read > 0 and fails(value.get("verdict"))
        return sum(map(fails, _VERDICT.findall(span))) > read + overall


def _verdict(value: object) -> str:
    word = str(value).strip().lower().replace("_", " ")
    return {"true": "pass", "false": "fail"}.get(word, word)


def _bare(text: str) -> str:
    return re.sub(r"""[\s\\"']""", "", text)


def _object(properties: Mapping[str, Json]) -> Json:
    return {
        "type": "object",
        "properties": dict(properties),
        "required": list(properties),
        "additionalProperties": False,
    }
