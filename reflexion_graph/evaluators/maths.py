"""The evaluator of answers in mathematics.

math-verify limits its time with signals, which work only on a main thread, and an answer such as
9^9^9^9 holds the GIL indefinitely. So it runs in a process of its own.
"""

import atexit
import contextlib
import functools
import json
import math
import os
import re
import subprocess
import sys
import threading
import unicodedata
from decimal import Decimal
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from reflexion_graph import dual
from reflexion_graph.errors import EvaluatorError, InputError, missing_extra
from reflexion_graph.evaluators.answers import (
    AnswerEvaluator,
    Expected,
    fingerprint_verdict,
    marked_answer,
    no_answer_verdict,
    normalised,
    quoted,
    same_words,
    scored_verdict,
)
from reflexion_graph.evaluators.notation import SCALES, conclusion, undecorated, units_differ
from reflexion_graph.prompts import render
from reflexion_graph.types import Task, Verdict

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

    async def compare(self, answer: str, accepted: list[str]) -> Verdict:
        accepted = [marked_answer(key) or key for key in accepted]  # may be worked solutions
        if all(map(_INTEGER.fullmatch, [answer, *accepted])):
            found: dict[str, Any] | None = {"correct": answer in accepted, "form": answer}
        else:
            # A key with several numbers is compared with all of the answer's.
            single = all(
                len(re.findall(r"\d[\d.]*", key)) <= 1 or " " not in key for key in accepted
            )
            said = conclusion(answer) if single else answer
            keys = [_as_latex(key) for key in accepted if not units_differ(said, key)]
            job = {"answer": _as_latex(said), "accepted": keys}
            found = await dual.offload(_worker(os.getpid()).ask, job, self._timeout)
        if found is None:
            feedback = render("answer_too_slow", answer=quoted(answer))
            return no_answer_verdict(accepted).replace(status="timeout", feedback=feedback)
        form = found["form"] or normalised(answer)
        if not accepted:
            return fingerprint_verdict(form)
        # Some answers are words, such as a name, "odd" or "no solution".
        words = form.replace(" ", "").isalpha() and any(same_words(answer, k) for k in accepted)
        return scored_verdict(answer, form, float(found["correct"] or words))


def _as_latex(text: str) -> str:
    """math-verify drops the symbols and the words of scale that it does not know."""
    text = re.sub("[\u2070\u00b9\u00b2\u00b3\u2074-\u207f]+", r"^{\g<0>}", undecorated(text))
    text = re.sub("[\u00bc-\u00be\u2150-\u215e]", r" \g<0>", text)
    text = unicodedata.normalize("NFKC", text).translate(_SYMBOLS)
    text = re.sub(r" ?(?<!\d)(\d+)\u2044(\d+)", r"\\frac{\1}{\2}", text)
    text = re.sub(r"\u221a ?(?:\(([^()]*)\)|\{([^{}]*)\}|([\d.]+|\w))", r"\\sqrt{\1\2\3}", text)
    text = re.sub(r"(?<![*\w)])\*\*([^*]+)\*\*(?![\w(])", r"\1", text)  # bold, and not a power
    text = re.sub(r"(?<![\d.])\d{1,3}(?: \d{3})+(?!\d)", lambda n: n[0].replace(" ", ""), text)
    text = re.sub(r"(?<![\w^_.])(\d++) (?=\d++(?! ?/))", r"\1, ", text)  # it would add them up
    scaled = (
        rf"(?<![\d.,])(\d{{1,20}}(?:\.\d{{1,20}})?) ?(?:\\text\{{ ?)?({'|'.join(SCALES)})\b(\}})?"
    )

    def product(match: re.Match[str]) -> str:
        value = f"{(Decimal(match[1]) * SCALES[match[2]]).normalize():f}"
        opened, closed = "{" in match[0], match[3] or ""
        return value + ("" if opened == bool(closed) else closed or r"\text{")

    return re.sub(scaled, product, text)


class _MathWorker:
    """Starts on first use, and again after each timeout."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        atexit.register(self._stop)

    def ask(self, job: dict[str, Any], timeout: float) -> dict[str, Any] | None:
        """The worker's reply, or `None` if the job ran out of time or memory. Blocks."""
        with self._lock:
            reply = b""
            try:
                if self._process is None or self._process.poll() is not None:
                    self._start()
                assert self._process and self._process.stdin and self._process.stdout
                # The worker also sets an alarm, in case this process dies first.
                line = json.dumps(job | {"seconds": math.ceil(timeout) + 1})
                timer = threading.Timer(timeout, self._process.kill)
                timer.daemon = True
                self._process.stdin.write(f"{line}\n".encode())
                self._process.stdin.flush()
                timer.start()
                reply = self._process.stdout.readline()
                timer.cancel()
            finally:
                if not reply:  # after Ctrl-C too, or its late reply would answer the next job
                    self._stop()
        return json.loads(reply) if reply else None

    def _start(self) -> None:
        self._stop()
        paths = os.pathsep.join(filter(None, sys.path))
        self._process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("math_worker.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={"PYTHONPATH": paths} | {k: v for k, v in os.environ.items() if k in _INHERITED},
        )
        assert self._process.stdout
        if not self._process.stdout.readline():
            raise EvaluatorError(
                "math-verify could not start. To see why, run: python -c 'import math_verify'"
            )

    def _stop(self) -> None:
        if process := self._process:
            self._process = None
            with contextlib.suppress(OSError), process:
                process.kill()


@functools.cache
def _worker(pid: int) -> _MathWorker:
    """One for each process, since a fork must not share its parent's pipes."""
    return _MathWorker()
