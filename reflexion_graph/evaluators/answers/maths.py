"""The evaluator of answers in mathematics.

math-verify limits its time with signals, which work only on a main thread, and an answer such as
9^9^9^9 holds the GIL indefinitely. So it runs in a process of its own.
"""

import functools
import os
import re
import sys
import unicodedata
from importlib.util import find_spec
from pathlib import Path

from reflexion_graph import dual
from reflexion_graph._util.worker import WorkerEnded, WorkerProcess
from reflexion_graph.errors import EvaluatorError, InputError, missing_extra
from reflexion_graph.evaluators.answers.matching import (
    Ambiguous,
    AnswerEvaluator,
    Expected,
    marked_answer,
    normalised,
    same_words,
)
from reflexion_graph.evaluators.answers.notation import (
    SCALE,
    changes_value,
    undecorated,
    units_differ,
)
from reflexion_graph.evaluators.answers.numeric import has_rival_numbers, is_number, number_values
from reflexion_graph.prompts import render
from reflexion_graph.types import Task

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,30}")
_SYMBOLS = str.maketrans(
    {
        "\u2212": "-",
        "\u2013": "-",
        "\u00d7": r"\times ",
        "\u00b7": r"\cdot ",
        "\u22c5": r"\cdot ",
        "\u00f7": "/",
        "\u00b1": r"\pm ",
        "\u00b0": r"^\circ ",
        "\u03c0": r"\pi ",
        "\u221e": r"\infty ",
        "\u2260": r"\ne ",
        "\u2264": r"\le ",
        "\u2265": r"\ge ",
        "\u222a": r"\cup ",
        "\u2205": r"\emptyset ",
    }
)
_WORDS = re.compile(
    r"(?<![\\a-z\d{+/^=])((?:and|or)(?![a-z])"
    r"|(?:[a-z]{3,}|is|it|so|of|to|in|at|we|he|be|by|on|as|[ckm]m|kg|ft)"
    r"(?:'[a-z]+|\^\{[23]\}|\^[23])?(?![a-z])(?!\s*\{|[(+^/]))",
    re.IGNORECASE,
)
_TEXT = re.compile(
    r"\\(?:text|textrm|mbox)\s*\{\s*(and|or|[ckm]m|ft|in|[a-z]{3,}(?: [a-z]+)*)\s*\}"
)
_STRAY = re.compile(r"^(?:[.!?] +|[aAI] (?=\d))|(?:[.?] *[aAI]?| a)$")
"""Punctuation and one-letter words that a sentence leaves at the ends of an expression."""
_SCALED = re.compile(rf"\d\W*+(?:text\{{ ?)?(?i:{SCALE})")
_INHERITED = ("PATH", "LD_LIBRARY_PATH", "PYTHONHOME", "SYSTEMROOT")


class MathAnswer(AnswerEvaluator):
    """Passes a final answer that is mathematically equal to the expected one, as 0.5 is to 1/2.

    An answer that takes more than `timeout` seconds to work out fails.
    """

    def __init__(self, expected: Expected = None, *, timeout: float = 10) -> None:
        if find_spec("math_verify") is None:
            raise missing_extra("math", "MathAnswer")
        if not isinstance(timeout, int | float) or not 0 < timeout <= 1e6:
            raise InputError(f"timeout must be more than 0 and at most 1e6 s, not {timeout!r}.")
        super().__init__(expected)
        self._timeout = timeout

    def guidance(self, task: Task) -> str:
        return render("math_form")

    async def compare(self, answer: str, accepted: list[str]) -> tuple[str, float]:
        accepted = [marked_answer(key) or key for key in accepted]  # a key may be a full solution
        if all(map(_INTEGER.fullmatch, [answer, *accepted])):
            return answer, float(answer in accepted)
        # Several numbers are one expression, or else a list. Amid prose they are rivals.
        is_prose = _WORDS.search(_TEXT.sub("", answer)) or re.search("[.;] |->|\u2192", answer)
        if is_prose and accepted and all(map(is_number, accepted)) and has_rival_numbers(answer):
            raise Ambiguous
        keys = [_mathematics(key) for key in accepted if not units_differ(answer, key)]
        request = _mathematics(answer), keys, float(self._timeout)
        try:
            form, correct = await dual.offload(_worker(os.getpid()).ask, request)
        except WorkerEnded as ended:
            if ended.started:  # it ran out of time or memory
                raise TimeoutError from None
            raise EvaluatorError(f"math-verify could not start: {ended}") from None
        form = form or normalised(answer)
        # Some answers are words, such as a name, "odd" or "no solution".
        words = form.replace(" ", "").isalpha() and any(same_words(answer, k) for k in accepted)
        return form, float(correct or words)


def _as_latex(text: str) -> str:
    """Rewrite the symbols that math-verify would silently drop."""
    text = re.sub("[\u2070\u00b9\u00b2\u00b3\u2074-\u207f]+", r"^{\g<0>}", undecorated(text))
    text = re.sub("[\u00bc-\u00be\u2150-\u215e]", r" \g<0>", text)
    text = unicodedata.normalize("NFKC", text).translate(_SYMBOLS)
    text = re.sub(r" ?(?<!\d)(\d+)\u2044(\d+)", r"\\frac{\1}{\2}", text)
    text = re.sub(r"\u221a ?(?:\(([^()]*)\)|\{([^{}]*)\}|([\d.]+|\w))", r"\\sqrt{\1\2\3}", text)
    text = re.sub(r"(?<![*\w)])\*\*([^*]+)\*\*(?![\w(])", r"\1", text)  # bold, and not a power
    text = re.sub(r"(?<![\d.])\d{1,3}(?: \d{3})+(?!\d)", lambda n: n[0].replace(" ", ""), text)
    # Without a comma between them, math-verify would add two numbers.
    return re.sub(r"(?<![\w^_.])(\d++) (?=\d++(?! ?/))", r"\1, ", text)


def _mathematics(text: str) -> str | None:
    """The text's expressions as a list in LaTeX, or `None` if a word changes the value of one.

    math-verify reads a word as a product of letters, and picks just one number out of prose.
    """
    if _SCALED.search(text):  # math-verify would drop a word such as "million"
        return next(map(str, number_values(text)), None)
    text = re.sub(r"\\?\$|(?<!\\)\\[()\[\]]", "", _as_latex(text)).strip().removesuffix(".")
    text = _TEXT.sub(lambda words: f" {words[1]}" if re.search(r"\d", text) else words[0], text)
    text = re.sub(r"(?<![\\a-z])(?:pi|sin|cos|tan|log|ln)\b(?! [a-z]{3})", r"\\\g<0>", text)
    lead = re.split(r"[\d\\]", text)[0]
    if not lead.isascii() and changes_value(lead, ""):  # `_WORDS` finds only words in ASCII.
        return None
    if not _WORDS.search(_TEXT.sub("", text)):
        return text
    parts, gaps = [], [""]  # the expressions, and the prose before, between and after them
    for piece in _WORDS.split(text):
        part = _STRAY.sub("", piece.strip(" ,;:"))
        if _WORDS.fullmatch(piece) or not re.search(r"[\d\\=]", part):
            gaps[-1] += piece
            continue
        before, _, after = piece.partition(part)
        parts.append(part)
        gaps[-1:] = [gaps[-1] + before, after]
    gaps[1:-1] = [re.sub(r"\bor\b", ",", gap) for gap in gaps[1:-1]]  # "2 or 3" is a list
    if not parts or any(map(changes_value, gaps, gaps[1:])):
        return None
    return ", ".join(parts)


@functools.cache
def _worker(pid: int) -> WorkerProcess:
    """Each process has its own worker, since a fork must not share its parent's pipes."""
    env = {name: value for name, value in os.environ.items() if name in _INHERITED}
    env["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
    return WorkerProcess("-P", Path(__file__).with_name("math_worker.py"), env=env)
