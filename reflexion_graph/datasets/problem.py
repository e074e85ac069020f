"""A data set's problem, the layout of a row that holds one, and the tests that a row may pack."""

import base64
import json
import pickletools
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import PositiveInt, model_validator

from reflexion_graph._util.records import Record
from reflexion_graph.checks import Call, Check, CommandCheck, Stdio
from reflexion_graph.errors import InputError
from reflexion_graph.files import limits
from reflexion_graph.files.rows import DataRow
from reflexion_graph.types import Task

Kind = Literal["code", "answer", "episode", "query", "own"]

_FRAMING = {"PROTO", "FRAME", "MEMOIZE", "PUT", "BINPUT", "STOP"}
_TEXT = {"UNICODE", "SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8"}


class Problem(Record):
    """A task, and what grades it. Only `task` is ever given to the loop.

    It is plain data, so it can be pickled, or stored as JSON. `loop_parts` gives the actor and the
    evaluator for it, and `grade` judges the attempt that the loop returns.
    """

    task_id: str
    task: Task
    hidden_checks: list[Check] = []
    """Checks that the loop never sees. A program must pass these and the task's own."""
    hidden_only: bool = False
    """The task's own checks are only examples for the loop, and take no part in the grade."""
    packed_checks: str | None = None
    """More hidden checks, in LiveCodeBench's packed form. Unpacked, they can take gigabytes."""
    time_factor: PositiveInt = 1
    """In grading, each test gets this many times the sandbox's limit."""
    libraries: list[str] = []
    """The modules outside the standard library without which no program can be graded."""
    probes: dict[str, str] = {}
    """For each library that command checks need, a command that succeeds if it is installed."""
    stub: str | None = None
    """The code that a `completion` continues, where that is not the whole prompt."""
    answers: list[str] = []
    """The accepted final answers, for a problem that is not solved by a program."""
    match: Literal["exact", "math"] = "exact"
    """Whether an answer is compared with them as text or by its value."""
    documents: dict[str, list[str]] = {}
    """Sentences by title, which the actor may search for the answer."""
    game: str | None = None
    """The path of the ALFWorld game that the actor has to win."""
    database: str | None = None
    """The path of the SQLite file that the answer, a query, runs on."""
    query: str | None = None
    """The query whose rows are the right answer."""
    own: bool = False
    """True if `bench` grades the problem with the caller's own grader or evaluator."""
    expected: Any = None
    """The expected value that the caller's grader is given."""

    @model_validator(mode="after")
    def _one_way_to_grade(self) -> Self:
        ways = [
            self.task.checks or self.hidden_checks or self.packed_checks,
            self.answers,
            self.game,
            self.query,
        ]
        if sum(map(bool, ways)) > 1:
            raise ValueError("it is graded by checks, answers, a game or a query, not by several")
        if bool(self.database) != bool(self.query):
            raise ValueError("a database and a query go together")
        if self.documents and not self.answers:
            raise ValueError("documents need the answers that are to be found in them")
        return self

    @property
    def kind(self) -> Kind:
        """`code` asks for a program, `query` for SQL, `answer` for a reply, `episode` for steps."""
        if self.own:
            return "own"
        if self.query:
            return "query"
        if self.game or self.documents:
            return "episode"
        return "answer" if self.answers else "code"

    @property
    def held_out(self) -> bool:
        """Whether it is graded by something that the loop does not see."""
        return bool(self.hidden_checks or self.packed_checks or self.answers or self.query)

    @property
    def commands(self) -> list[CommandCheck]:
        """Its command checks, hidden ones too. If it has any, a draft is a file in any language."""
        checks = (*self.task.checks, *self.hidden_checks)
        return [check for check in checks if isinstance(check, CommandCheck)]

    def graded_task(self) -> Task:
        """The task with every check that a solution must pass, hidden ones too."""
        checks = [*(() if self.hidden_only else self.task.checks), *self.hidden_checks]
        if self.packed_checks:
            checks += listed_tests(unpacked(self.packed_checks), "private_test_cases")
        return self.task.replace(checks=checks)


class LeftOut(str):
    """Why a valid row cannot be graded, in the words that follow a count: "3 without tests"."""


@dataclass(frozen=True)
class Layout:
    """How to recognise one data set's rows, and how to read them."""

    name: str
    keys: tuple[str, ...]
    """A row that has all of these is in this layout."""
    read: Callable[[DataRow], Problem | LeftOut]
    unless: tuple[str, ...] = ()
    """Keys that mark another layout, whose tests this one would ignore."""
    used: Callable[[DataRow], Iterable[str]] = lambda row: row.values
    """The keys that `read` uses besides `keys`. The user is told of a row's other ones."""
    only: Callable[[DataRow], bool] = lambda row: True
    """A further test of a row that has the keys."""

    def fits(self, row: DataRow) -> bool:
        keys = row.values.keys()
        return all(key in keys for key in self.keys) and not keys & self.unless and self.only(row)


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
