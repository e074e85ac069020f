"""A model that grades a draft against a rubric."""

import inspect
import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.language_models import BaseChatModel

from reflexion_graph import dual
from reflexion_graph._util.text import call_text, paragraphs, shorten
from reflexion_graph.components.base import Evaluator
from reflexion_graph.components.calling import adapt
from reflexion_graph.errors import ContextOverflow, InputError, ModelOutage, check_count
from reflexion_graph.evaluators.answers.matching import check_threshold
from reflexion_graph.evaluators.judge.grader import (
    ItemGrade,
    ModelGrader,
    ToolLike,
    quoted,
    ungraded,
)
from reflexion_graph.evaluators.judge.rubric import Rubric, RubricLike
from reflexion_graph.models.attachments import Block, attachments, may_take
from reflexion_graph.models.call import may_be_about
from reflexion_graph.prompts import render
from reflexion_graph.types import CheckResult, Draft, Task, Verdict, as_text

_TIGHT_STEP = 300
"""Each step and earlier message is cut to this many characters if the request overflows."""
_REASON_ROOM = 2_000
_FINDINGS_ROOM = 12_000
_ABOUT_ATTACHMENTS = re.compile(r"image|audio|video|vision|multi.?modal", re.IGNORECASE)


class Judge(Evaluator):
    """A model grades each criterion, reason first. The score and the pass are computed from that.

    Args:
        model: A chat model or a model string.
        rubric: A text, a list of criteria, a dict from each criterion to its weight, or a function
            from the task to one of these. With none, the task's `metadata["rubric"]` is used.
        threshold: The share of the weight that a draft must meet to pass.
        reference: A correct answer, or a function from the task to one. Only the judge is shown it,
            and the verdict then names the unmet criteria without the judge's reasons.
        votes: Gradings made in parallel. A criterion is met if more than half of them say so.
        tools: LangChain tools or functions that the judge may call before it grades.
        max_tool_calls: The most calls in one grading.
    """

    deterministic = thread_safe = True

    def __init__(
        self,
        model: str | BaseChatModel,
        rubric: RubricLike | Callable[[Task], RubricLike | None] | None = None,
        *,
        threshold: float = 1.0,
        reference: str | Callable[[Task], Any] | None = None,
        votes: int = 1,
        tools: Sequence[ToolLike] | None = None,
        max_tool_calls: int = 8,
    ) -> None:
        check_count("votes", votes)
        if inspect.iscoroutinefunction(rubric):
            raise InputError("A function that gives the rubric must be a plain one, not async.")
        if callable(rubric):
            adapt("rubric", rubric, ("task",))  # only to check its arguments
        self._rubric = rubric if rubric is None or callable(rubric) else Rubric(rubric)
        self._threshold = check_threshold(threshold)
        self._votes = votes
        look_up = reference if callable(reference) else lambda task: reference
        self._reference = None if reference is None else adapt("reference", look_up, ("task",))
        self._grader = ModelGrader(model, tools or (), max_tool_calls)
        self._has_tools = bool(tools)
        if tools:  # what the tools find can change while the draft stays the same
            self.deterministic = self.thread_safe = False

    async def prepare(self, task: Task) -> Task:
        self._rubric_for(task)
        return task

    def guidance(self, task: Task) -> str:
        rubric = self._rubric_for(task)
        return render("judge_guidance", criteria=rubric) if rubric else ""

    async def evaluate(self, task: Task, draft: Draft) -> Verdict:
        if (rubric := self._rubric_for(task)) is None:
            feedback = render("judge_no_rubric")
            return Verdict(passed=None, basis="nothing", status="no_rubric", feedback=feedback)
        if not (draft.text.strip() or draft.steps or draft.diff):
            feedback = render("judge_empty")
            return Verdict(passed=False, basis="judge", status="empty", feedback=feedback)
        found = await self._reference(task) if self._reference else None
        reference = None if found is None else as_text(found)
        blocks = attachments(task.messages)
        if may_take(self._grader.model, blocks):
            try:
                return await self._judge(rubric, task, draft, reference, blocks)
            except ModelOutage as outage:
                if not (blocks and may_be_about(_ABOUT_ATTACHMENTS, outage)):
                    raise
        verdict = await self._judge(rubric, task, draft, reference, [])
        if not verdict.passed:
            return verdict
        feedback = render("judge_blind")
        return Verdict(
            passed=None, basis="nothing", status="unseen", feedback=feedback, checks=verdict.checks
        )

    def _rubric_for(self, task: Task) -> Rubric | None:
        """The judge's own rubric always wins, since a served agent's client writes the task's."""
        if isinstance(self._rubric, Rubric):
            return self._rubric
        given = self._rubric(task) if self._rubric else task.metadata.get("rubric") or None
        return None if given is None else Rubric(given)

    async def _judge(
        self, rubric: Rubric, task: Task, draft: Draft, reference: str | None, blocks: list[Block]
    ) -> Verdict:
        rules = render("judge", criteria=rubric, form=rubric.form)
        rules = paragraphs(rules, render("judge_tools") if self._has_tools else "")
        grade = partial(self._grader.grade, rubric.form, rules)
        votes = range(self._votes) if self._votes > 1 else [None]
        case = _case(task, draft, reference, bool(blocks))
        try:
            ballots = await dual.gather(grade(case, blocks, vote) for vote in votes)
        except ContextOverflow:
            # The draft and its changes are never cut, since a defect could be anywhere in them.
            tight = _case(task, draft, reference, bool(blocks), _TIGHT_STEP)
            if tight == case:
                raise
            ballots = await dual.gather(grade(tight, blocks, vote) for vote in votes)
        graded = [ballot for ballot in ballots if ballot]
        if len(graded) < len(ballots):
            return ungraded()
        grades = [_majority(cast) for cast in zip(*graded, strict=True)]
        if reference is not None:  # a reason could give the reference away, even in other words
            grades = [replace(each, reason="") for each in grades]
        return self._verdict(rubric, grades)

    def _verdict(self, rubric: Rubric, grades: list[ItemGrade]) -> Verdict:
        checks, unmet = [], []
        for criterion, grade in zip(rubric.criteria, grades, strict=True):
            reason = shorten(grade.reason, _REASON_ROOM)
            check = CheckResult(name=criterion, passed=grade.passed, detail=reason or None)
            checks.append(check if grade.passed else check.replace(status="failed"))
            if not grade.passed:
                unmet.append(render("judge_unmet", criterion=criterion, reason=reason).rstrip())
        met = (weight for weight, grade in zip(rubric.weights, grades, strict=True) if grade.passed)
        score = math.fsum(met) / math.fsum(rubric.weights)
        # Allow for rounding, so that 0.7 + 0.1 reaches 0.8. A threshold of 1 needs every criterion.
        nearly = self._threshold < 1 and math.isclose(score, self._threshold)
        return Verdict(
            passed=score >= self._threshold or nearly,
            score=score,
            feedback="\n".join(unmet),
            basis="judge",
            checks=checks,
        )


def _case(
    task: Task, draft: Draft, reference: str | None, attached: bool, room: int | None = None
) -> tuple[str, str]:
    """All the text that the judge is shown, each part quoted: the task's, and then the draft's."""
    context = "\n".join(shorten(text, room) for text in _context(task, draft))
    steps = "\n".join(
        f"{number}. {shorten(step.action, room)}\n   -> {shorten(step.observation, room)}"
        for number, step in enumerate(draft.steps, 1)
    )
    kinds = ", ".join(str(block.get("type")) for block in attachments(task.messages))
    about_task = paragraphs(
        context and render("judge_context", messages=quoted(context)),
        render("judge_task", prompt=quoted(task.prompt)),
        kinds and render("judge_attached" if attached else "judge_not_attached", kinds=kinds),
        "" if reference is None else render("judge_reference", reference=quoted(reference)),
    )
    found = shorten(json.dumps(draft.data, ensure_ascii=False), room or _FINDINGS_ROOM)
    return about_task, paragraphs(
        steps and render("judge_steps", steps=quoted(steps)),
        render("diff", diff=quoted(draft.diff)) if draft.diff else "",
        render("judge_found", found=quoted(found)) if draft.data else "",
        render("judge_draft", output=quoted(draft.text)),
    )


def _context(task: Task, draft: Draft) -> Iterator[str]:
    """What the agent's model saw besides the task and this draft's steps."""
    shown = {(step.action, step.observation) for step in draft.steps}
    calls: dict[str | None, str] = {}
    for message in task.messages:
        calls |= {call["id"]: call_text(call) for call in getattr(message, "tool_calls", ())}
        text = str(message.text)
        if message.type == "tool":
            action = calls.get(message.tool_call_id, message.name or "")
            if (action, text) not in shown:
                yield f"tool: {action}\n   -> {text}"
        elif text.strip() and not (
            task.prompt.rstrip().endswith(text.rstrip()) or f"{message.type}: {text}" in task.prompt
        ):
            yield f"{message.type}: {text}"


def _majority(votes: Sequence[ItemGrade]) -> ItemGrade:
    met = sum(vote.passed for vote in votes) * 2 > len(votes)
    return next(vote for vote in votes if vote.passed == met)
