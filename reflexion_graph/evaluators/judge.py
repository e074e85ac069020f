"""A model that grades a draft against a rubric."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage

from reflexion_graph import dual
from reflexion_graph.adapters import adapt
from reflexion_graph.components import Evaluator
from reflexion_graph.errors import ContextOverflow, EvaluatorError, ModelOutage, check_count
from reflexion_graph.evaluators.answers import check_threshold
from reflexion_graph.evaluators.rubric import Grade, Rubric, RubricLike, Unreadable
from reflexion_graph.models import resolve_model
from reflexion_graph.models.call import Reply, complete, is_openai
from reflexion_graph.models.errors import fault_of
from reflexion_graph.models.meter import estimate_tokens, tokens_left
from reflexion_graph.prompts import render
from reflexion_graph.text import fenced, paragraphs, shorten
from reflexion_graph.types import CheckResult, Draft, Step, Task, Verdict, as_text

_TRIES = 3
_WARM = 0.7
"""The temperature of votes and retries, which have to differ from each other."""
_TIGHT_STEP = 300
"""Characters for each action and observation, once the whole has overflowed the context."""
_ABOUT_SCHEMA = re.compile(r"response_format|json_schema|grammar|structured.output", re.IGNORECASE)
# A self-hosted server would read these as the end of the message and the start of another.
_CONTROL_TOKEN = re.compile(r"<(?=[|\uff5c]\S{1,40}?[|\uff5c]>|(?:start|end)_of_turn>)")


class Judge(Evaluator):
    """A model grades each criterion, reason first. The score and the pass are computed from that.

    Args:
        model: A chat model or a model string.
        rubric: A text, a list of criteria, or a dict from each criterion to its weight.
        threshold: The share of the weight that a draft must meet to pass.
        reference: A correct answer, or a function from the task to one. Only the judge is shown it.
        votes: Gradings made in parallel. A criterion is met if more than half of them say so.
    """

    # Asking again about an equal draft could only pass it by chance.
    deterministic = thread_safe = True

    def __init__(
        self,
        model: str | BaseChatModel,
        rubric: RubricLike,
        *,
        threshold: float = 1.0,
        reference: str | Callable[[Task], Any] | None = None,
        votes: int = 1,
    ) -> None:
        check_count("votes", votes)
        self._rubric = Rubric(rubric)
        self._threshold = check_threshold(threshold)
        self._votes = votes
        look_up = reference if callable(reference) else lambda task: reference
        self._reference = None if reference is None else adapt("reference", look_up, ("task",))
        self._model = resolve_model(model)
        # A fact about the server, not about a run: it is asked for a schema until it refuses one.
        self._takes_schema = is_openai(self._model)

    def guidance(self, task: Task) -> str:
        return render("judge_guidance", criteria=self._rubric)

    async def evaluate(self, task: Task, draft: Draft) -> Verdict:
        if not draft.text.strip() and not draft.steps:
            feedback = render("judge_empty")
            return Verdict(passed=False, basis="judge", status="empty", feedback=feedback)
        reference = await self._reference(task) if self._reference else None
        case = _case(task, draft, reference)
        try:
            ballots = await self._poll(case)
        except ContextOverflow:
            # The draft is never cut, since its defect could be anywhere.
            tight = _case(task, draft, reference, _TIGHT_STEP)
            if tight == case:
                raise
            ballots = await self._poll(tight)
        graded = [ballot for ballot in ballots if ballot]
        if len(graded) < len(ballots):
            feedback = render("judge_ungraded")
            return Verdict(
                passed=None, score=0, basis="nothing", status="ungraded", feedback=feedback
            )
        return self._verdict([_majority(votes) for votes in zip(*graded, strict=True)])

    async def _poll(self, case: str) -> list[list[Grade] | None]:
        return await dual.gather(self._grade(case, vote) for vote in range(self._votes))

    async def _grade(self, case: str, vote: int) -> list[Grade] | None:
        """One vote, or `None` if the run's token budget cut it short."""
        form = self._rubric.form
        rules = SystemMessage(render("judge", criteria=self._rubric, form=form))
        problem = ""
        for retry in range(_TRIES):
            correction = render("judge_retry", problem=problem, form=form) if retry else ""
            messages = [rules, HumanMessage(paragraphs(case, correction))]
            reply = await self._ask(
                messages,
                # A schema can itself be what derails a model, so the last try goes without.
                schema=self._takes_schema and retry < _TRIES - 1,
                seed=vote * _TRIES + retry,
                temperature=_WARM if retry or self._votes > 1 else 0.0,
            )
            try:
                return self._rubric.read(reply.text, case)
            except Unreadable as error:
                problem = "it was cut off at the length limit" if reply.cut_off else str(error)
            if reply.cut_off and not _affordable(messages):
                return None
        raise EvaluatorError(
            f"The judge gave no usable verdict in {_TRIES} tries. Its last reply was "
            f"{shorten(reply.text, 200)!r}: {problem}. Try a stronger model, or fewer criteria."
        )

    async def _ask(self, messages: Sequence[BaseMessage], schema: bool, **settings: Any) -> Reply:
        if not schema:
            return await complete(self._model, messages, **settings)
        shape = {"name": "grades", "strict": True, "schema": self._rubric.schema}
        wanted = {"type": "json_schema", "json_schema": shape}
        try:
            return await complete(self._model, messages, **settings, response_format=wanted)
        except ModelOutage as outage:
            if not _may_be_about_schema(outage):
                raise
        reply = await complete(self._model, messages, **settings)
        self._takes_schema = False
        return reply

    def _verdict(self, grades: list[Grade]) -> Verdict:
        checks = [
            CheckResult(
                name=criterion,
                passed=grade.met,
                status=None if grade.met else "failed",
                detail=grade.reason,
            )
            for criterion, grade in zip(self._rubric.criteria, grades, strict=True)
        ]
        unmet = [
            render("judge_unmet", criterion=check.name, reason=check.detail)
            for check in checks
            if not check.passed
        ]
        score = self._rubric.score(grades)
        # 0.7 + 0.1 of the weight must reach a threshold of 0.8, but only all of it reaches 1.
        nearly = self._threshold < 1 and math.isclose(score, self._threshold)
        return Verdict(
            passed=score >= self._threshold or nearly,
            score=score,
            feedback="\n".join(unmet),
            basis="judge",
            checks=checks,
        )


def _case(task: Task, draft: Draft, reference: Any, step_room: int | None = None) -> str:
    """All that the judge is shown of one draft, each part quoted."""
    parts = [render("judge_task", prompt=_quoted(task.prompt))]
    if reference is not None:
        parts.append(render("judge_reference", reference=_quoted(as_text(reference))))
    if draft.steps:
        parts.append(render("judge_steps", steps=_quoted(_steps(draft.steps, step_room))))
    return paragraphs(*parts, render("judge_draft", output=_quoted(draft.text)))


def _quoted(text: str) -> str:
    return fenced(_CONTROL_TOKEN.sub("< ", text))


def _steps(steps: Sequence[Step], room: int | None) -> str:
    def fit(text: str) -> str:
        return shorten(text, room) if room else text

    return "\n".join(
        f"{number}. {fit(step.action)}\n   -> {fit(step.observation)}"
        for number, step in enumerate(steps, 1)
    )


def _majority(votes: Sequence[Grade]) -> Grade:
    met = sum(vote.met for vote in votes) * 2 > len(votes)
    return next(vote for vote in votes if vote.met == met)


def _affordable(messages: Sequence[BaseMessage]) -> bool:
    left = tokens_left()
    return left is None or estimate_tokens(messages) < left


def _may_be_about_schema(outage: ModelOutage) -> bool:
    """Servers word it in many ways, so any refusal counts. Some answer with a 500 instead."""
    fault = fault_of(outage.__cause__) if outage.__cause__ else None
    refused = fault is not None and fault.kind == "refused"
    return refused or _ABOUT_SCHEMA.search(str(outage)) is not None
