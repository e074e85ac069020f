"""The values that pass between the nodes, and between the graph and its components."""

import json
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from types import GenericAlias
from typing import Annotated, Any, Literal, NoReturn, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    JsonValue,
    NonNegativeFloat,
    PositiveInt,
    field_validator,
    model_validator,
)
from pydantic_core import to_jsonable_python

from reflexion_graph._util.records import Record
from reflexion_graph.checks import Check
from reflexion_graph.errors import InputError

FORMAT = 1
"""The version of the layout of checkpoints and results."""
MAX_CHECKS = 10_000
"""The most checks that one task may have."""
_SAVED_BESIDE = ("task", "model", "strategy", "note", "diff")

Json = dict[str, Any]
StopReason = Literal[
    "passed",
    "unchecked",
    "finished",
    "stalled",
    "review",
    "gave_up",
    "attempts",
    "tokens",
    "seconds",
    "cost",
    "cost_unknown",
    "recursion_limit",
    "error",
    "interrupted",
]
Basis = Literal[
    "checks", "judge", "sources", "generated_tests", "person", "environment", "custom", "nothing"
]
UNCONFIRMED = "unconfirmed"
"""The status of a verdict that doubts a draft, but has no trusted evidence to revise it by."""
REVIEW = "review"
"""The status of a verdict whose check passes, but in a way that a person must look at."""
_NOTHING_TO_CHECK = (None, "unchecked", "no_checks", "no_tests", "no_rubric", "no_claims", "ran")
"""With any other status, `passed=None` is a doubt, or a check that could not be made."""
Share = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]
Limit = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Output = Annotated[Any, BeforeValidator(lambda value: to_jsonable_python(value))]


def check_format(what: str, version: object, highest: int = FORMAT) -> None:
    """Refuse stored data that a later release wrote."""
    if isinstance(version, int) and version > highest:
        raise InputError(
            f"This {what} has format {version}, and this release reads up to {highest}. "
            "Upgrade reflexion-graph."
        )


def as_text(output: Any) -> str:
    """Text as it is, and a structured output as JSON."""
    return output if isinstance(output, str) else json.dumps(output, indent=2, ensure_ascii=False)


def _as_messages(given: Iterable[Any]) -> list[Any]:
    """Read messages in any form that LangChain takes, or in the form in which we store them."""
    from langchain_core.messages import convert_to_messages, messages_from_dict  # slow to import

    def read(message: Any) -> list[Any]:
        stored = isinstance(message, dict) and message.keys() == {"type", "data"}
        return (messages_from_dict if stored else convert_to_messages)([message])

    try:
        return [each for message in given for each in read(message)]
    except (NotImplementedError, KeyError, TypeError) as error:
        raise ValueError(f"one of its messages cannot be read: {error}") from None


class Price(Record):
    """US dollars per million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cache_read: NonNegativeFloat | None = None
    """For input that is read from the provider's cache. By default, the price of input."""
    cache_write: NonNegativeFloat | None = None


@dataclass
class Spend:
    """One model call."""

    role: str
    model: str
    input_tokens: int
    output_tokens: int
    cost: float | None = None
    estimated: bool = False
    """The server gave no counts, so these come from the text's length. Only budgets use them."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


def total_cost(spends: Sequence[Spend]) -> float | None:
    """Sum the costs, estimates included. Return `None` if any of the calls has no price."""
    costs = [spend.cost for spend in spends if spend.cost is not None]
    return sum(costs) if len(costs) == len(spends) else None


class Totals(Record):
    """A sum of calls. A figure is `None` when it is unknown for any of them."""

    calls: int = 0
    input_tokens: int | None = 0
    output_tokens: int | None = 0
    total_tokens: int | None = 0
    cost: float | None = 0.0

    @classmethod
    def of(cls, spends: Iterable[Spend]) -> Self:
        calls = list(spends)
        counted = not any(call.estimated for call in calls)
        return cls(
            calls=len(calls),
            input_tokens=sum(call.input_tokens for call in calls) if counted else None,
            output_tokens=sum(call.output_tokens for call in calls) if counted else None,
            total_tokens=sum(call.tokens for call in calls) if counted else None,
            cost=None if any(call.estimated and call.cost for call in calls) else total_cost(calls),
        )


class Usage(Totals):
    """All that a run used: in total, by model and by role."""

    seconds: float = 0.0
    by_model: dict[str, Totals] = Field(default_factory=dict)
    by_role: dict[str, Totals] = Field(default_factory=dict)

    @classmethod
    def of(cls, spends: Iterable[Spend], seconds: float = 0.0) -> Self:
        calls = list(spends)
        models = dict.fromkeys(call.model for call in calls)
        roles = dict.fromkeys(call.role for call in calls)
        return cls(
            **dict(Totals.of(calls)),
            seconds=seconds,
            by_model={name: Totals.of(c for c in calls if c.model == name) for name in models},
            by_role={name: Totals.of(c for c in calls if c.role == name) for name in roles},
        )


class _Textual(Record):
    """A record that is mostly one text. `in`, `==` and `str` work on that text."""

    @property
    @abstractmethod
    def text(self) -> str: ...

    def __contains__(self, part: str) -> bool:
        return part in self.text

    def __eq__(self, other: object) -> bool:
        return self.text == other if isinstance(other, str) else super().__eq__(other)

    def __str__(self) -> str:
        return self.text

    def __iter__(self) -> NoReturn:
        name = type(self).__name__.lower()
        raise TypeError(f"A {name} cannot be looped over. Use {name}.text.")


class Task(_Textual):
    """What to do, and what the loop may check it against. Nothing in a task is hidden."""

    prompt: str
    checks: list[Check] = Field(default_factory=list)
    entry_point: str | None = None
    """The function or class that the checks call."""
    forbid: list[str] = Field(default_factory=list)
    """Names that a program may not use, such as `eval`."""
    task_id: str | None = Field(default=None, coerce_numbers_to_str=True)
    metadata: dict[str, JsonValue] = Field(default_factory=dict)
    """The caller's own data, for their actor or evaluator."""
    generated_checks: list[str] = Field(default_factory=list)
    """Checks that a model wrote. They rank attempts and never certify one. No actor sees them."""
    prepared: dict[str, JsonValue] = Field(default_factory=dict)
    """What an evaluator's `prepare` keeps for the rest of the run."""
    messages: list[Any] = Field(default_factory=list, exclude=True)
    """The conversation so far, as LangChain messages. With no `prompt`, the last request is it."""
    state: dict[str, Any] = Field(default_factory=dict, exclude=True)
    """For an agent's evaluator: the agent's own state."""

    @property
    def text(self) -> str:
        return self.prompt

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        if isinstance(value, dict) and (given := value.get("messages")):
            messages = _as_messages(given if isinstance(given, list | tuple) else [given])
            asked = [str(m.text) for m in messages if m.type in ("human", "system") and m.text]
            prompt = asked[-1] if asked else "Answer the user's message, which has no text."
            return {"prompt": prompt, **value, "messages": messages}
        return {"prompt": value} if isinstance(value, str) else value

    @field_validator("prompt")
    @classmethod
    def _not_blank(cls, prompt: str) -> str:
        if not prompt.strip():
            raise ValueError("it is empty")
        return prompt

    @field_validator("checks", "forbid", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        if value is None:
            return []
        return [value] if isinstance(value, str | dict | Record) else value


class Budget(Record):
    """The most that one run may spend."""

    attempts: PositiveInt = 4
    tokens: PositiveInt | None = None
    seconds: Limit | None = None
    cost: Limit | None = None
    """In US dollars."""
    patience: PositiveInt | None = None
    """Stop after this many attempts in a row that do not raise the best score."""

    @model_validator(mode="before")
    @classmethod
    def _not_a_number(cls, value: Any) -> Any:
        if isinstance(value, int | float):
            raise ValueError(
                f"a number does not say what it limits. Write Budget(attempts={value})"
            )
        return value


class Step(Record):
    """One action of an agent, and what came of it."""

    action: str
    observation: str = ""
    thought: str = ""


class Conversation(Record):
    """What a wrapped agent's model saw. The evaluator and the reflector get it in their task."""

    messages: list[Json]
    prompt: str | None = None
    """The task's prompt, if the agent's middleware changed it, as by redacting."""
    state: Json = Field(default_factory=dict)


class Setup(Record):
    """What an agent's model was given besides the conversation."""

    system_prompt: str = ""
    tools: list[Json] = Field(default_factory=list)
    """Their schemas, in OpenAI's layout."""


class Draft(_Textual):
    """What an actor made."""

    output: Output
    """Text, or the JSON data of a structured output."""
    reply: str | None = None
    """The model's whole reply, where `output` is a part of it."""
    reasoning: str | None = None
    cut_off: bool = False
    """The model stopped at its length limit."""
    steps: list[Step] = Field(default_factory=list)
    earlier_steps: int = 0
    """How many of the first steps were taken by earlier attempts, and were not taken again."""
    reflection: str | None = None
    """In a chain, the actor's own reflection on this draft."""
    metadata: dict[str, JsonValue] = Field(default_factory=dict)
    """The actor's own data for the evaluator, such as an episode's reward."""
    snapshot: str | None = None
    """Names the state outside the text, such as files, as the actor left it."""
    diff: str | None = None
    """How that state differs from the one that the actor started from."""
    invalid: str | None = None
    """Why the reply does not fit the actor's own schema. It then fails without being judged."""
    refusal: str | None = None
    """The model refused, or its provider's filter stopped the reply. It fails in the same way."""
    gave_up: str | None = None
    """Why the task cannot honestly be done. The draft is not judged, and the run ends."""
    setup: Setup | None = None
    """Kept so that the attempt can be exported for training."""
    data: dict[str, JsonValue] = Field(default_factory=dict, exclude=True)
    """In a `Chain`: the `data` of the earlier stages' verdicts on this draft."""
    parsed: Any = Field(default=None, exclude=True)
    """In a `Chain`, after a `Schema`: the validated object."""
    update: Any = Field(default=None, exclude=True)
    """Under `checked`: all that the node returned, as it returned it."""
    look: int = Field(default=0, exclude=True)
    """Above 0, the evaluator is asked about this draft again, and should vary a model's request."""
    conversation: Conversation | None = Field(default=None, exclude=True)
    """Kept in checkpoints, and left out of results."""
    validated_as: str | None = None
    """The pydantic model that `output` was dumped from. A dump need not be valid input to it."""

    @model_validator(mode="before")
    @classmethod
    def _note_model(cls, value: Any) -> Any:
        if isinstance(value, dict) and value.get("gave_up") is not None:
            value = {"output": "", **value}
        output = value.get("output") if isinstance(value, dict) else None
        if isinstance(output, str):
            return value
        if isinstance(output, list) and len(kinds := set(map(type, output))) == 1:
            kind: Any = GenericAlias(list, kinds.pop())
            output = output[0]
        else:
            kind = type(output)
        return {**value, "validated_as": repr(kind)} if isinstance(output, BaseModel) else value

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return super().replace(**({"validated_as": None} if "output" in changes else {}) | changes)

    @property
    def text(self) -> str:
        return as_text(self.output)


class CheckResult(Record):
    """The outcome of one test, or of one criterion of a rubric."""

    name: str
    passed: bool
    status: str | None = None
    """The kind of failure, such as `failed`, `error` or `timeout`."""
    expected: str | None = None
    actual: str | None = None
    detail: str | None = None
    """A trimmed traceback, or a judge's reason."""
    generated: bool = False


class FaultyPart(Record):
    """Where a fault is: a value in a draft's JSON, a quote from its text, or a quote in a value."""

    feedback: str
    path: list[str | int] = Field(default_factory=list)
    """Keys and positions, such as `["items", 2, "price"]` or `"items.2.price"`."""
    quote: str = ""
    optional: bool = False
    """The part may be taken out, and need not be corrected."""

    @field_validator("path", mode="before")
    @classmethod
    def _dotted(cls, path: Any) -> Any:
        return path.split(".") if isinstance(path, str) else path

    def __str__(self) -> str:
        place = f'"{self.quote}"' if self.quote else ".".join(map(str, self.path))
        return f"{place}: {self.feedback}" if place else self.feedback


class Verdict(Record):
    """What an evaluator found.

    Give `passed`, `score` or both: each defaults from the other, and a score alone passes only at
    1. Feedback alone is a failure. An explicit `passed=None` means that nothing certifies the
    draft.
    """

    passed: bool | None = None
    score: Share | None = None
    feedback: str = ""
    basis: Basis = "custom"
    """What the verdict rests on."""
    status: str | None = None
    """A label for the outcome, such as `timeout` or `cut_off`."""
    checks: list[CheckResult] = Field(default_factory=list)
    faults: list[FaultyPart] = Field(default_factory=list)
    """Where the draft is wrong, so that the rest can be kept. They are the default feedback."""
    support: Share | None = None
    """Weaker evidence, such as model-written tests. It only breaks ties in `score`."""
    fingerprint: str | None = None
    """Equal for attempts that agree: a normalised answer, or a hash of a program's outputs."""
    behaviour: list[str] | None = None
    """Where generated tests ran: a digest of the program's value on each of their inputs."""
    isolation: str | None = None
    """How the program was confined, where one was run."""
    stated: bool = False
    """Every check that failed was in the request, so the feedback holds little news."""
    looks: int = 0
    """How many times the draft was judged, if the verdict rests on a model."""
    name: str | None = None
    """In a `Chain`: the stage's name. The chain's own verdict names the stage that failed."""
    parsed: Any = Field(default=None, exclude=True)
    """From a `Schema`: the validated object. It is not stored."""
    stages: list["Verdict"] = Field(default_factory=list)
    """From a `Chain`: the verdict of each stage that ran."""
    edited: Output = None
    """A replacement for the draft's output, which this verdict is about."""
    data: dict[str, JsonValue] = Field(default_factory=dict)
    """What was found on the way, such as rows. Later stages of a `Chain` get it as `draft.data`."""

    @model_validator(mode="before")
    @classmethod
    def _complete(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if (given := value.get("faults")) is not None and not value.get("feedback"):
            faults = [*map(FaultyPart.load, given if isinstance(given, list | tuple) else [given])]
            # Unless a score is given, fewer faults score higher, and no faults are a pass.
            found = {"score": 1 / (1 + len(faults))} if "passed" not in value else {}
            value = {**found, **value, "faults": faults, "feedback": "\n".join(map(str, faults))}
        if value.get("score") is None and value.get("passed") is not None:
            return {**value, "score": float(value["passed"] == 1)}
        if "passed" not in value and value.get("score") is not None:
            return {**value, "passed": value["score"] == 1}
        if "passed" not in value and value.get("feedback"):
            return {**value, "passed": False, "score": 0.0}
        return value

    def compact(self) -> dict[str, Any]:
        """`passed` always stays: left out, it would be worked out from the score."""
        stages = {"stages": [stage.compact() for stage in self.stages]} if self.stages else {}
        return {**super().compact(), **stages, "passed": self.passed}

    @property
    def checked(self) -> bool:
        """It is a pass or a fail, on better evidence than model-written tests."""
        return self.passed is not None and self.basis not in ("generated_tests", "nothing")

    @property
    def settled(self) -> bool:
        """There is nothing to correct: it passed, or there was nothing to check it against."""
        if self.passed is not None:
            return self.passed
        if self.status not in _NOTHING_TO_CHECK:
            return False
        if self.score is not None:
            return self.score == 1
        complains = self.feedback or not all(check.passed for check in self.checks)
        return self.basis in ("nothing", "generated_tests") or not complains

    @property
    def final(self) -> bool:
        """Whether an equal draft may reuse this verdict. A model's rejection may be an error."""
        return self.settled or not self.looks


class MoveMade(Record):
    """The move that led to an attempt, and its price. The attempt itself has the `parent`."""

    reflect: str | None = None
    """The attempt that was reflected on first."""
    tell: str | None = None
    """For a new draft: the attempt whose feedback the actor was told."""
    explain: bool = False
    mend: bool = False
    """Only the parent's faulty parts were asked for."""
    temperature: float | None = None
    why: str = ""
    """The strategy's reason for the move, if it gave one."""
    tokens: int = 0
    """The tokens of the move's reflection, draft and check. This may be an estimate."""
    cost: float | None = 0.0
    """The same in US dollars, or `None` if a model has no known price."""


class Attempt(Draft):
    """A draft in the tree, with its verdict and, if it was reflected on, the reflection."""

    id: str
    """The actor's turn: "1", "2", and so on. A chain's later drafts are "2.1", "2.2"."""
    parent: str | None = None
    """The attempt that this one revises."""
    round: int = 0
    """Attempts of one round were made in parallel."""
    actor: int = 0
    """The position of its actor in the list of actors."""
    verdict: Verdict = Field(default_factory=lambda: Verdict(basis="nothing", status="pending"))
    repeats: str | None = None
    """The earlier attempt that this one equals, in its draft and in its verdict."""
    move: MoveMade | None = None
    """`None` for a chain's later drafts, which no move asked for."""
    usage: Totals | None = None
    """What it took to write, check and reflect on this attempt."""

    @property
    def score(self) -> float:
        return self.verdict.score or 0.0


class Lesson(Record):
    """Advice recalled from another task."""

    text: str
    id: str | None = None


class Brief(Record):
    """All that an actor is told."""

    task: Task
    guidance: str = ""
    """What the evaluator asks of a draft's form."""
    previous: Attempt | None = None
    """The attempt to revise; `None` asks for a fresh draft."""
    feedback: str = ""
    """The feedback on `previous`, or at a fresh start on the draft that was set aside."""
    reflections: list[str] = Field(default_factory=list)
    lessons: list[str] = Field(default_factory=list)
    explain: bool = False
    """The actor is to explain the fault itself, in the same reply as the fix."""
    mend: bool = False
    """Only the faulty parts of `previous` are wanted. It is set only for an actor that `mends`."""
    seed: int = 0
    temperature: float | None = None
    max_drafts: int = 1
    """The longest chain that the budget has room for."""
    calls: list[Step] = Field(default_factory=list)
    """The `steps` of earlier attempts, such as an agent's tool calls. They really ran."""
    restored: bool = False
    """The outside state is not as the last attempt left it."""


class Result(Record):
    """The outcome of a run. `Result.load(state["result"])` is the typed view of it."""

    format: Literal[1] = 1
    output: Output
    """The best attempt's output; `None` if there was no attempt."""
    passed: bool | None
    score: float | None
    stop_reason: StopReason
    best_id: str | None
    usage: Usage
    attempts: list[Attempt]
    lessons: list[Lesson] = Field(default_factory=list)
    """The lessons that were recalled for this run."""
    snapshot: str | None = None
    """The outside state that the run left: the best attempt's, or else the one that it found."""
    guidance: str | None = None
    """What the evaluator added to the task's prompt. `None` in a run of an earlier release."""

    @classmethod
    def load(cls, value: Any) -> Self:
        """From a graph's result, or from the JSON that `solve --out` saves."""
        if isinstance(value, dict):
            check_format("run", value.get("format"))
            value = {key: item for key, item in value.items() if key not in _SAVED_BESIDE}
        return super().load(value)

    def __getitem__(self, key: str) -> Any:
        """A field as plain JSON, as in `state["result"]`."""
        return self.model_dump(mode="json", include={key})[key]

    @property
    def best(self) -> Attempt | None:
        return next((attempt for attempt in self.attempts if attempt.id == self.best_id), None)
