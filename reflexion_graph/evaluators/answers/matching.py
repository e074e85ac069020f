"""Finds the short final answer in a reply, and compares it with the expected one."""

import numbers
import re
import reprlib
import unicodedata
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Collection
from decimal import Decimal
from typing import Any

from reflexion_graph._util.text import shorten
from reflexion_graph.components.base import Evaluator
from reflexion_graph.components.calling import adapt
from reflexion_graph.errors import InputError
from reflexion_graph.evaluators.answers.notation import (
    DECORATION,
    NUMERAL,
    notation_differs,
    plain_notation,
    value_of,
)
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
# A full stop ends a sentence after a lower-case word or a number, but not in "St. Louis".
_SENTENCE_END = re.compile(r"(?:\b[a-z]+|\w{5}|[\d$)*])\.(?= [A-Z])")

_NUMERAL = re.compile(rf"(?<![\d.,])(?:(?<!\w)|(?=\d)){NUMERAL}(?![.,]?\d)")
# The "a" in "a, b" or "a b c" is an item of a list, and not an article.
_ARTICLE = re.compile(r"\b(?:an|the|a(?! [a-z]\b(?![-.']))) (?=[\"'\u201c*]*\w)(?!(?:and|or)\b)")
# This punctuation changes what an answer means: -5, -x, 3.5, 1/2, 9:30, (1,2), C#, B-, 5*3, !=.
_MEANINGFUL = re.compile(
    r"(?<!\w)-(?=\d|[a-z]\b)|(?<=\d)[-.,/:*](?=\d)|(?<=\w)#|(?<=\b[a-z])[-/*](?=[a-z\d]\b)"
    r"|(?<=\b[a-z])-(?!\w)|(?<=\bab)-(?!\w)|(?<=\d )-(?= \d)|!(?==)"
)


class Ambiguous(Exception):
    """The answer has several numbers, and only its writer knows which one is meant."""


class AnswerEvaluator(Evaluator):
    """Compares a reply's final answer with the expected one, which no verdict ever shows."""

    deterministic = thread_safe = True
    threshold = 1.0

    def __init__(self, expected: Expected = None) -> None:
        """`expected` is an answer, a list of accepted answers, or a function of the task.

        Without it, `passed` is `None` and the verdict has only a fingerprint, for a vote.
        """
        self._look_up = None
        self._fixed = [] if callable(expected) else _accepted(expected)
        if callable(expected):  # the user's function may read a file or a database
            self._look_up = adapt("expected answer", expected, ("task",))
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
        unanswered = Verdict(
            passed=False if accepted else None, basis="checks" if accepted else "nothing"
        )
        if not (answer := final_answer(draft)):
            return unanswered.replace(status="no_answer", feedback=render("answer_missing"))
        quoted = f'"{shorten(answer, _MAX_QUOTED)}"'
        try:
            fingerprint, score = await self.compare(answer, accepted)
        except Ambiguous:
            feedback = render("answer_ambiguous", answer=quoted)
            return unanswered.replace(status="no_answer", feedback=feedback)
        except TimeoutError:
            feedback = render("answer_too_slow", answer=quoted)
            return unanswered.replace(status="timeout", feedback=feedback)
        if not accepted:
            return Verdict(passed=None, basis="nothing", fingerprint=fingerprint)
        passed = score >= self.threshold
        fault = "answer_partial" if score else "answer_wrong"
        feedback = "" if passed else render(fault, answer=quoted)
        return Verdict(
            passed=passed, score=score, feedback=feedback, basis="checks", fingerprint=fingerprint
        )

    @abstractmethod
    async def compare(self, answer: str, accepted: list[str]) -> tuple[str, float]:
        """The answer's fingerprint, and its best score against `accepted`, which may be empty."""


class ExactMatch(AnswerEvaluator):
    """Passes the expected final answer, whatever its case, articles and punctuation."""

    async def compare(self, answer: str, accepted: list[str]) -> tuple[str, float]:
        return normalised(answer), float(any(same_words(answer, key) for key in accepted))


class F1(AnswerEvaluator):
    """Scores a final answer by the words that it shares with the expected one, as HotpotQA does."""

    def __init__(self, expected: Expected = None, *, threshold: float = 1.0) -> None:
        super().__init__(expected)
        self.threshold = check_threshold(threshold)

    async def compare(self, answer: str, accepted: list[str]) -> tuple[str, float]:
        return normalised(answer), max((_f1(answer, key) for key in accepted), default=0.0)


def check_threshold(threshold: float) -> float:
    if not isinstance(threshold, numbers.Real) or not 0 < threshold <= 1:
        raise InputError(f"The threshold must be more than 0 and at most 1, not {threshold!r}.")
    return float(threshold)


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
    return isinstance(value, numbers.Number) and value == value  # an empty cell may be NaN


def same_words(answer: str, key: str) -> bool:
    return normalised(answer) == normalised(key) and not notation_differs(answer, key)


def _f1(answer: str, key: str) -> float:
    """The score is 0 for another unit, for numbers in another order, and for a partial "yes"."""
    texts = normalised(answer), normalised(key)
    given, wanted = (re.findall(r"-?\d[\d.]*", text) for text in texts)
    if notation_differs(answer, key) or (given != wanted and sorted(given) == sorted(wanted)):
        return 0.0
    if _YES_OR_NO.intersection(texts):
        return float(texts[0] == texts[1])
    ours, theirs = (Counter(text.split()) for text in texts)
    return 2 * (ours & theirs).total() / (ours.total() + theirs.total())


def marked_answer(text: str) -> str | None:
    r"""The last answer that a reply marks as one: `Answer: 42`, `\boxed{42}`, `#### 42`."""
    prose = _CODE.sub("", text)
    found = _last_box(prose)
    found += [(m.start("value"), m["value"]) for mark in _MARKS for m in mark.finditer(prose)]
    if not found:  # a label outranks a later remark such as "the answer is plausible"
        for said in _SENTENCE.finditer(prose):
            end = _SENTENCE_END.search(said["value"])
            found.append((said.start("value"), said["value"][: end.end() if end else None]))
    if not found:
        return None
    return max(found, key=lambda each: each[0])[1].strip().removesuffix(".").strip("*`_ ") or None


def final_answer(draft: Draft) -> str | None:
    """A draft's marked answer, or else its whole text. `None` if it is empty or was cut off."""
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
    # Removing punctuation must not join two numbers into one.
    text = re.sub(r"(?<=\d)\0++(?=\d)", " ", marked).replace("\0", "")
    return " ".join(text.split()) or answer.strip()


def _plain_number(numeral: re.Match[str]) -> str:
    """1,200.50 becomes 1200.5. A code such as 007 is left alone."""
    if numeral[0].isdecimal():
        return numeral[0]
    digits = f"{value_of(numeral[0]):f}"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def _last_box(text: str) -> list[tuple[int, str]]:
    """The position and content of the last LaTeX box that is closed and not empty, if any."""
    for box in reversed(list(_BOX.finditer(text))[-20:]):
        rest, depth = text[box.end() : box.end() + _MAX_BOX_LENGTH], 1
        for brace in re.finditer(r"\\.|[{}]", rest):
            depth += {"{": 1, "}": -1}.get(brace[0], 0)
            if depth == 0:
                if content := rest[: brace.start()]:
                    return [(box.end(), content)]
                break
    return []
