"""The reward for a trajectory: its formula, and the function that TRL's `GRPOTrainer` calls."""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import cache, partial
from itertools import chain, pairwise
from numbers import Real
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, FiniteFloat, NonNegativeInt

from reflexion_graph._util.records import ONE_OR_MANY, Record
from reflexion_graph._util.text import MAX_REPLY
from reflexion_graph.dual import run_sync
from reflexion_graph.errors import InputError, check_count, unknown_name
from reflexion_graph.evaluators.python.evaluator import PythonTests
from reflexion_graph.reflexicoder.trajectory import Trajectory, parse_trajectory, unfenced
from reflexion_graph.sandboxes import Sandbox
from reflexion_graph.sandboxes.base import ScaledTimeouts
from reflexion_graph.types import Draft, Limit, Share, Task

Text = str | Sequence[Mapping[str, Any]]
"""A prompt or a completion: plain text, or chat messages."""

_Program = tuple[str, int, str]
"""A task as JSON text, that task's time factor, and the code of an answer to it."""
_Part = Literal["format", "cycle", "quality", "efficiency"]
_Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


@dataclass(frozen=True)
class Reward:
    """`total = format + cycle * (quality_weight * quality + efficiency_weight * efficiency)`."""

    total: float
    format: float
    cycle: float
    quality: float
    efficiency: float


class Formula(Record):
    """A preset and its constants. docs/reference/reflexicoder.md has their formula."""

    model_config = ConfigDict(title="reward")

    preset: Literal["published", "ordered"] = "published"
    without: Annotated[tuple[_Part, ...], ONE_OR_MANY] = ()

    format_reward: _Amount = 1.0
    quality_weight: _Amount = 0.5
    efficiency_weight: _Amount = 1.0

    free_reflections: NonNegativeInt = 5
    cycle_offset: NonNegativeInt = 3
    cycle_decay: _Amount = 0.05
    cycle_ripple: Share = 0.1
    cycle_period: Limit = 4.0
    cycle_damping: _Amount = 0.1
    cycle_power: Annotated[float, Field(ge=0, le=10)] = 2.0

    step_weight: _Amount = 0.5
    step_growth: FiniteFloat = 0.2
    step_scale: Limit = 0.1
    stay_right: FiniteFloat = 0.05
    stay_wrong: FiniteFloat = -1.0
    partial_credit: Share = 0.25
    tolerance: Share = 1e-4
    epsilon: _Amount = 1e-6

    def reward(self, scores: list[float], *, well_formed: bool) -> Reward:
        gated = "format" not in self.without
        if not scores or (gated and not (well_formed and len(scores) > 1)):
            return Reward(total=0.0, format=0.0, cycle=0.0, quality=0.0, efficiency=0.0)
        parts = self._published if self.preset == "published" else self._ordered
        quality, efficiency = parts(scores)
        quality = 0.0 if "quality" in self.without else quality
        efficiency = 0.0 if "efficiency" in self.without else efficiency
        cycle = 1.0 if "cycle" in self.without else self._cycle(len(scores) - 1)
        base = self.format_reward if gated else 0.0
        total = base + cycle * (self.quality_weight * quality + self.efficiency_weight * efficiency)
        return Reward(total, base, cycle, quality, efficiency)

    def _cycle(self, reflections: int) -> float:
        if reflections <= self.free_reflections:
            return 1.0
        k = max(reflections - self.cycle_offset, 0)
        ripple = 1 - self.cycle_ripple * math.sin(math.tau * k / self.cycle_period)
        damping = 1 + self.cycle_damping * math.pow(k, self.cycle_power)
        return math.exp(-self.cycle_decay * k) * ripple / damping

    def _published(self, scores: list[float]) -> tuple[float, float]:
        """Return quality and efficiency. Each step is paid for how much it changes the score."""
        first, last, n = scores[0], scores[-1], len(scores) - 1
        steps = [self._change(before, after) for before, after in pairwise(scores)]
        gain = (last - first) / (max(1, n - 1) + self.epsilon)
        return last + self._weighted(steps), last / max(1, n) + gain

    def _change(self, before: float, after: float) -> float:
        if abs(after - before) > self.tolerance:
            return math.tanh((after - before) / self.step_scale)
        return self.stay_right if 1 - before <= self.tolerance else self.stay_wrong

    def _ordered(self, scores: list[float]) -> tuple[float, float]:
        """Return quality and efficiency, such that a lower score never earns more."""
        credit = [1.0 if score == 1 else self.partial_credit * score for score in scores]
        first, last, n = credit[0], credit[-1], len(scores) - 1
        steps = [(before + after) / 2 for before, after in pairwise(credit)]
        head_start = last * first / (max(1, n - 1) + self.epsilon)
        return last + self._weighted(steps), last / max(1, n) + head_start

    def _weighted(self, steps: list[float]) -> float:
        if not steps:
            return 0.0
        powers = [self.step_growth * t for t in range(len(steps))]
        top = max(powers)  # without subtracting this, a long trajectory would overflow `exp`
        weights = [math.exp(power - top) for power in powers]
        mean = math.fsum(w * m for w, m in zip(weights, steps, strict=True)) / math.fsum(weights)
        return self.step_weight * mean


def trajectory_reward(
    scores: Iterable[float], preset: str = "published", *, well_formed: bool = True, **settings: Any
) -> Reward:
    """The reward for a trajectory whose answers scored `scores`, each from 0 to 1.

    A broken format, or fewer than two answers, earns 0. Anything else earns
    `1 + cycle * (0.5 * quality + efficiency)`.

    Args:
        scores: One for each answer, in order.
        preset: "published" is the paper's formula, which pays most for a mistake and its fix.
            "ordered" pays most for being right at once.
        well_formed: Whether the trajectory passed the strict parser.
        settings: Other values for the constants, and `without`, the parts to switch off: "format",
            "cycle", "quality" or "efficiency".

    >>> [round(trajectory_reward(scores).total, 2) for scores in ([1, 1], [0, 1], [0, 0])]
    [2.51, 3.75, 0.75]
    >>> [round(trajectory_reward(s, "ordered").total, 2) for s in ([1, 1], [0, 1], [0, 0])]
    [3.75, 2.62, 1.0]
    """
    formula = Formula.load({"preset": preset, **settings})
    return formula.reward(list(map(_score, scores)), well_formed=well_formed)


def _score(value: object) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise InputError(f"An answer's score must be a number from 0 to 1, not {value!r}.")
    return float(value)


class RewardFunction:
    """Runs every answer of every completion in a sandbox, and gives each completion its reward.

    The data set needs a `checks` column, and may have `entry_point`; or else a `task` column, with
    each task as JSON text. A `time_factor` column multiplies the time limit of a task's tests.
    A sandbox that stays down raises `SandboxOutage`. It can be pickled.

    Args:
        preset: As for `trajectory_reward`.
        sandbox: Where programs run. By default, one `LocalSandbox` that the process shares.
        scoring: "all" scores an answer 1 if it passes every check, and otherwise 0. "share" gives
            it the share that it passes.
        concurrency: The most programs handed to the sandbox at one time.
        settings: As for `trajectory_reward`.
    """

    def __init__(
        self,
        preset: str = "published",
        *,
        sandbox: Sandbox | None = None,
        scoring: Literal["all", "share"] = "all",
        concurrency: int = 32,
        **settings: Any,
    ) -> None:
        if scoring not in ("all", "share"):
            raise unknown_name("scoring", scoring, ("all", "share"))
        check_count("concurrency", concurrency)
        self.__name__ = "trajectory"  # TRL's name for it in the logs
        self._formula = Formula.load({"preset": preset, **settings})
        self._tests = PythonTests(sandbox)
        self._share = scoring == "share"
        self._concurrency = concurrency

    def __call__(
        self,
        prompts: Sequence[Text],
        completions: Sequence[Text],
        *,
        log_metric: Callable[[str, float], None] | None = None,
        **columns: Any,
    ) -> list[float]:
        batch = self._measure(prompts, completions, columns)
        if log_metric is not None:
            for metrics in batch:
                for name, value in metrics.items():
                    log_metric(name, value)
        return [metrics["reward/total"] for metrics in batch]

    def _measure(
        self, prompts: Sequence[Text], completions: Sequence[Text], columns: Mapping[str, Any]
    ) -> list[dict[str, float]]:
        """Each completion's metrics. Equal programs run once, and a broken format not at all."""
        given = _tasks(prompts, columns)
        if not len(prompts) == len(completions) == len(given):
            raise InputError("There must be one prompt and one set of checks for each completion.")
        tasks = {text: self._prepare(text) for text in dict.fromkeys(given)}

        @cache
        def program(task: str, factor: int, answer: str) -> _Program:
            reply = Draft(output=unfenced(answer) if len(answer) <= MAX_REPLY else "")
            return task, factor, self._tests.extract(tasks[task], reply).text

        prefills = columns.get("prefill") or [think_prefill(prompt) for prompt in prompts]
        found = list(map(_trajectory, prefills, completions))
        ungated = "format" in self._formula.without
        factors = [1 if n is None else n for n in columns.get("time_factor") or [1] * len(given)]
        for factor in factors:
            check_count("time_factor", factor)
        rows = [
            [program(task, factor, text) for text in each.answers if each.well_formed or ungated]
            for task, factor, each in zip(given, factors, found, strict=True)
        ]
        programs = dict.fromkeys(chain.from_iterable(rows))
        with ThreadPoolExecutor(self._concurrency) as pool:  # an outage cancels those that wait
            scores = pool.map(partial(self._score, tasks), programs)
            score_of = dict(zip(programs, scores, strict=True))
        return [
            self._metrics(each, [score_of[key] for key in row])
            for each, row in zip(found, rows, strict=True)
        ]

    def _metrics(self, trajectory: Trajectory, scores: list[float]) -> dict[str, float]:
        reward = self._formula.reward(scores, well_formed=trajectory.well_formed)
        metrics = {f"reward/{name}": value for name, value in asdict(reward).items()}
        metrics["format_rate"] = float(trajectory.well_formed)
        metrics["reflections"] = float(sum(map(bool, trajectory.reflections)))
        if scores:  # a trajectory that was not run is left out of these means
            metrics |= {"score/first": scores[0], "score/last": scores[-1]}
        return metrics

    def _prepare(self, text: str) -> Task:
        try:
            task = run_sync(self._tests.prepare(Task.load(json.loads(text))))
        except json.JSONDecodeError:
            raise InputError(f"The 'task' column must hold JSON, not {text[:40]!r}.") from None
        if not task.checks:
            name = task.task_id or repr(task.prompt[:40])
            raise InputError(f"The task {name} has no checks, so no answer to it could be scored.")
        return task

    def _score(self, tasks: Mapping[str, Task], program: _Program) -> float:
        task, factor, code = program
        tests = PythonTests(ScaledTimeouts(self._tests.sandbox, factor), fail_fast=not self._share)
        verdict = run_sync(tests.evaluate(tasks[task], Draft(output=code)))
        return (verdict.score or 0.0) if self._share else float(verdict.passed is True)


def _tasks(prompts: Sequence[Text], columns: Mapping[str, Any]) -> list[str]:
    """Each row's task as JSON text, by which equal tasks are recognised."""
    if "checks" in columns:
        names = columns.get("entry_point") or [None] * len(columns["checks"])
        return [
            json.dumps({"prompt": _question(prompt), "checks": checks, "entry_point": name})
            for prompt, checks, name in zip(prompts, columns["checks"], names, strict=False)
        ]
    if "task" in columns:
        return [task if isinstance(task, str) else json.dumps(task) for task in columns["task"]]
    raise InputError("The data set needs a 'checks' column, or a 'task' column of JSON text.")


def _question(prompt: Text) -> str:
    if isinstance(prompt, str):
        return prompt
    return "\n\n".join(_content(message) for message in prompt if message["role"] == "user")


def _content(message: Mapping[str, Any], kind: str = "text") -> str:
    """The text of a message's parts of one type. Plain content is one part of type `text`."""
    content = message.get("content") or []
    parts = [
        {"type": "text", "text": part} if isinstance(part, str) else part
        for part in ([content] if isinstance(content, str | Mapping) else content)
    ]
    return "".join(p.get(kind) or p.get("text") or "" for p in parts if p.get("type") == kind)


def think_prefill(prompt: Text) -> str:
    """The open or empty think block that a chat template put at the end of a prompt, if any."""
    if not isinstance(prompt, str):
        return ""
    _, tag, rest = prompt.rpartition("<think>")
    return tag + rest if tag and rest.strip() in ("", "</think>") else ""


def _trajectory(prefill: str, completion: Text) -> Trajectory:
    """The whole reply, with the think block put back where a template or a parser has taken it."""
    if isinstance(completion, str):
        text = completion
    else:
        message = completion[-1] if completion else {}
        text = _content(message)
        for key in ("reasoning_content", "reasoning", "thinking"):
            if isinstance(thought := _content(message, key) or message.get(key), str):
                return parse_trajectory(f"<think>{thought}</think>{text}")
    return parse_trajectory(text if text.lstrip().startswith("<think>") else prefill + text)
