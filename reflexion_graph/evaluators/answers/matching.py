"""Finds the short final answer in a reply, and compares it with the expected one."""

import numbers
import re
import reprlib
import unicodedata
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from decimal import Decimal
from typing import Any

from reflexion_graph._util.text import shorten
from reflexion_graph.components.base import Evaluator
from reflexion_graph.components.calling import adapt
from reflexion_graph.errors import InputError
from reflexion_graph.evaluators.answers.notation import (
    DECORATION,
    decoration,
    plain_notation,
    units_differ,
)
from reflexion_graph.evaluators.answers.numerals import NUMERAL, value_of
from reflexion_graph.prompts import render
from reflexion_graph.types import Draft, Task, Verdict, as_text

Answer = str | float | Decimal
Expected = Answer | Collection[Answer] | Callable[[Task], Any] | None

_MAX_QUOTED = 200
_YES_OR_NO = {"yes", "no", "noanswer"}

_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{")
_MAX_BOX_LENGTH = 2_000
_CODE = re.compile(r"^```[a-z].*?(?:^```|\Z)", re.MULTILINE | re.DOTALL)
_VALUE = r"[\s*_]*?(?P<value>(?:\$\$|\\\[)[\s\S]{1,2000}?(?:\$\$|\\\])|[^\s*_].*)"
_LEAD = rf"[#>*_ {DECORATION}-]{{0,12}}+"
_MARKS = [
    re.compile(pattern, re.IGNORECASE | re.MULTILINE)
    for pattern in (
        r"<answer>(?P<value>[^<]*)</answer>",
        r"\bFinish\[(?P<value>.{1,2000})\]",
        r"^(?:####[ \t]*|A:[ \t]*)(?P<value>[-+$]*\.?\d.*+)\s*\Z",  # GSM8K's two layouts
        rf"(?:^(?!  ){_LEAD}|\bfinal |[.!?] {_LEAD})answer[*_]* ?[:\uff1a]{_VALUE}",
        rf"^(?=[#*{DECORATION}]){_LEAD}(?:final )?answer{_LEAD}\n{_VALUE}",
    )
]
_SENTENCE = re.compile(rf"\b(?:the|my) (?:final |correct )?answer is\b:?{_VALUE}", re.IGNORECASE)
# A full stop after a lower-case word or a number, unlike those in "St. Louis" and "J. Smith".
_SENTENCE_END = re.compile(r"(?:\b[a-z]+|\w{5}|[\d$)*])\.(?= [A-Z])")

_NUMERAL = re.compile(rf"(?<![\d.,])(?:(?<!\w)|(?=\d)){NUMERAL}(?![.,]?\d)")
# The "a" of "a, b" or "a b c" is an item of a list.
_ARTICLE = re.compile(r"\b(?:an|the|a(?! [a-z]\b(?![-.']))) (?=[\"'\u201c*]*\w)(?!(?:and|or)\b)")
# The punctuation that changes what an answer means: -5, -x, 3.5, 1/2, 9:30, (1,2), C#, B-, 5*3.
_MEANINGFUL = re.compile(
    r"(?<!\w)-(?=\d|[a-z]\b)|(?<=\d)[-.,/:*](?=\d)|(?<=\w)#|(?<=\b[a-z])[-/*](?=[a-z\d]\b)"
    r"|(?<=\b[a-z])-(?!\w)|(?<=\bab)-(?!\w)|(?<=\d )-(?= \d)"
)
_INTERVAL = re.compile(r"([(\[])[^()\[\],]+,[^()\[\],]+([)\]])")


class AnswerEvaluator(Evaluator):
    """Compares a reply's final answer with the expected one, which no verdict ever shows."""

    deterministic = thread_safe = True

    def __init__(self, expected: Expected = None) -> None:
        """`expected` is an answer, a list of accepted answers, or a function of the task.

        With none, `passed` is `None` and the verdict only has a fingerprint, for a vote.
        """
        self._look_up = (
            adapt("expected answer", expected, ("task",)) if callable(expected) else None
        )
        self._fixed = [] if callable(expected) else _accepted(expected)
        if callable(expected):  # the user's function may read a file or a database
            self.deterministic = self.thread_safe = False

    async def accepted(self, task: Task) -> list[str]:
        return _accepted(await self._look_up(task)) if self._look_up else self._fixed

    async def prepare(self, task: Task) -> Task:
        await self.accepted(task)
        return task

    def guidance(self, task: Task) -> str:
        return render("answer_form")

    async def evaluate(self, task: Task, draft: Draft) -> Verdict:
        accepted = await self.accepted(task)
        answer = final_answer(draft)
        return await self.compare(answer, accepted) if answer else no_answer_verdict(accepted)

    @abstractmethod
    async def compare(self, answer: str, accepted: list[str]) -> Verdict:
        """The verdict on a final answer. `accepted` is empty if no answer is expected."""


class ExactMatch(AnswerEvaluator):
    """Passes the expected final answer, whatever its case, articles and punctuation."""

    async def compare(self, answer: str, accepted: list[str]) -> Verdict:
        form = normalised(answer)
        if not accepted:
            return fingerprint_verdict(form)
        return scored_verdict(answer, form, float(any(same_words(answer, key) for key in accepted)))


class F1(AnswerEvaluator):
    """Scores a final answer by the words that it shares with the expected one, as HotpotQA does."""

    def __init__(self, expected: Expected = None, *, threshold: float = 1.0) -> None:
        super().__init__(expected)
        self.threshold = check_threshold(threshold)

    async def compare(self, answer: str, accepted: list[str]) -> Verdict:
        form = normalised(answer)
        if not accepted:
            return fingerprint_verdict(form)
        score = max(
            0.0 if _at_odds(answer, key) else _f1(form, normalised(key)) for key in accepted
        )
        return scored_verdict(answer, form, score, self.threshold)


def check_threshold(threshold: float) -> float:
    if not isinstance(threshold, numbers.Real) or not 0 < threshold <= 1:
        raise InputError(f"The threshold must be more than 0 and at most 1, not {threshold!r}.")
    return float(threshold)


def fingerprint_verdict(fingerprint: str) -> Verdict:
    """The verdict when there is no expected answer: only a fingerprint, for a vote."""
    return Verdict(passed=None, basis="nothing", fingerprint=fingerprint)


def no_answer_verdict(accepted: list[str]) -> Verdict:
    return Verdict(
        passed=False if accepted else None,
        basis="checks" if accepted else "nothing",
        status="no_answer",
        feedback=render("answer_missing"),
    )


def scored_verdict(answer: str, fingerprint: str, score: float, threshold: float = 1.0) -> Verdict:
    passed = score >= threshold
    fault = render("answer_partial" if score else "answer_wrong", answer=quoted(answer))
    return Verdict(
        passed=passed,
        score=score,
        feedback="" if passed else fault,
        basis="checks",
        fingerprint=fingerprint,
    )


def quoted(answer: str) -> str:
    return f'"{shorten(answer, _MAX_QUOTED)}"'


def _accepted(expected: object) -> list[str]:
    if expected is None:
        return []
    many = isinstance(expected, list | tuple | set | frozenset)
    answers: list[Any] = list(expected) if many else [expected]  # type: ignore[call-overload]
    if not answers or not all(map(_is_answer, answers)):
        raise InputError(
            "The expected answer must be text, a number or a list of them, "
            f"not {reprlib.repr(expected)}."
        )
    # `str` would write 0.00001 as 1e-05.
    return [f"{Decimal(str(a)):f}" if isinstance(a, float) else str(a) for a in answers]


def _is_answer(value: object) -> bool:
    if isinstance(value, str):
        return bool(value.strip())
    return isinstance(value, numbers.Number) and value == value  # NaN is a table's empty cell


def same_words(answer: str, key: str) -> bool:
    return normalised(answer) == normalised(key) and not _at_odds(answer, key)


def _at_odds(answer: str, key: str) -> bool:
    """Whether they differ in something that the normalised forms, or a count of words, lose."""
    ends = [_INTERVAL.findall(text) for text in (answer, key)]
    half_open = any(pair in (("(", "]"), ("[", ")")) for pairs in ends for pair in pairs)
    ours, theirs = (re.findall(r"-?\d[\d.]*", normalised(text)) for text in (answer, key))
    return (
        units_differ(answer, key)
        or not decoration(key) <= decoration(answer)
        or (half_open and ends[0] != ends[1])
        or (ours != theirs and sorted(ours) == sorted(theirs))
    )


def _f1(answer: str, expected: str) -> float:
    if answer != expected and _YES_OR_NO & {answer, expected}:
        return 0.0
    ours, theirs = Counter(answer.split()), Counter(expected.split())
    return 2 * (ours & theirs).total() / (ours.total() + theirs.total())


def marked_answer(text: str) -> str | None:
    r"""The last answer that a reply marks as one: `Answer: 42`, `\boxed{42}`, `#### 42`."""
    prose = _CODE.sub("", text)
    found = [*_boxes(prose)]
    found += [(m.start("value"), m["value"]) for mark in _MARKS for m in mark.finditer(prose)]
    if not found:  # a label outranks a later remark such as "the answer is plausible"
        found = [(m.start("value"), _first_sentence(m["value"])) for m in _SENTENCE.finditer(prose)]
    if not found:
        return None
    return max(found, key=lambda each: each[0])[1].strip().removesuffix(".").strip("*`_ ") or None


def final_answer(draft: Draft) -> str | None:
    """A draft's marked answer, or else all of it. `None` if it is empty or was cut off."""
    output = draft.output
    if isinstance(output, dict) and "answer" in output:
        output = output["answer"]
    if not isinstance(output, str):
        return None if output is None else as_text(output)
    return marked_answer(output) or (None if draft.cut_off else output.strip()) or None


def normalised(answer: str) -> str:
    """Lower case, without articles or punctuation, as in SQuAD, except that numbers keep theirs."""
    text = re.sub(r"\\?\$|`", "", plain_notation(answer).casefold())
    text = _NUMERAL.sub(_plain_number, text)
    text = _ARTICLE.sub("", " ".join(text.split()))
    kept = {mark.start() for mark in _MEANINGFUL.finditer(text)}
    marked = "".join(
        letter if place in kept or not unicodedata.category(letter).startswith("P") else "\0"
        for place, letter in enumerate(text)
    )
    # Two numbers never join into one.
    text = re.sub(r"(?<=\d)\0++(?=\d)", " ", marked).replace("\0", "")
    return " ".join(text.split()) or answer.strip()


def _plain_number(numeral: re.Match[str]) -> str:
    """1,200.50 becomes 1200.5. A code such as 007 is left alone, and so is a list such as 1 200."""
    if numeral[0].isdecimal() or " " in numeral[0]:
        return numeral[0]
    digits = f"{value_of(numeral[0]):f}"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def _boxes(text: str) -> Iterator[tuple[int, str]]:
    """The position and content of the last LaTeX box whose braces close."""
    for box in reversed(list(_BOX.finditer(text))[-20:]):
        depth = 1
        for brace in re.finditer(r"\\.|[{}]", text[box.end() : box.end() + _MAX_BOX_LENGTH]):
            depth += {"{": 1, "}": -1}.get(brace[0], 0)
            if depth == 0 and brace.start():
                yield box.end(), text[box.end() : box.end() + brace.start()]
                return
            if depth == 0:
                break


def _first_sentence(text: str) -> str:
    end = _SENTENCE_END.search(text)
    return text[: end.end()] if end else text
