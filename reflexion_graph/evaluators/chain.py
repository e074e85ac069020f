"""Several evaluators that run in order, until one of them fails the draft."""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypedDict

from reflexion_graph._compat.graphs import checkpointed
from reflexion_graph._util.text import paragraphs
from reflexion_graph.components.base import Evaluator, Lead
from reflexion_graph.components.calling import (
    EvaluatorLike,
    as_evaluator,
    confirmed,
    current_looks,
    name_of,
    outcome_of,
    traced,
)
from reflexion_graph.errors import InputError
from reflexion_graph.evaluators.person import Person
from reflexion_graph.evaluators.schema import Schema
from reflexion_graph.models.meter import count_earlier, recorded
from reflexion_graph.types import Attempt, Draft, Json, Task, Verdict

_BEST_FAILURE = 0.99
"""Keeps a failure below any attempt that got to the next stage."""


class Chain(Evaluator):
    """Runs evaluators in order, so put the cheap ones first. It stops at the first failure.

    The score has a band for each stage that can stop an attempt, and a top band for those that
    clear them all. A draft passes if every stage passes it. A stage that certifies nothing does
    not stop the chain, but leaves `passed` as `None` unless a person has passed the draft. One that
    only ran the draft, as `SQL` does, leaves the verdict to the stages after it.

    A stage is named by its keyword, or else by its function or class.
    """

    def __init__(self, *stages: EvaluatorLike, **named: EvaluatorLike) -> None:
        given = [*((None, stage) for stage in stages), *named.items()]
        if not given or any(stage is None or isinstance(stage, list) for _, stage in given):
            raise InputError("Chain takes evaluators, such as Chain(PythonTests(), Judge(...)).")
        self._stages: list[Evaluator] = []
        self._names: list[str] = []
        for name, stage in ((name, as_evaluator(stage)) for name, stage in given):
            if isinstance(stage, Chain):
                self._stages += stage._stages
                self._names += [f"{name}.{inner}" if name else inner for inner in stage._names]
            else:
                self._stages.append(stage)
                self._names.append(name or name_of(stage))
        self.name = f"Chain({', '.join(self._names)})"
        self.deterministic = all(stage.deterministic for stage in self._stages)
        self.thread_safe = all(stage.thread_safe for stage in self._stages)
        self.pauses = any(stage.pauses for stage in self._stages)

    @property
    def shares_state(self) -> bool:
        return any(stage.shares_state for stage in self._stages)

    async def prepare(self, task: Task) -> Task:
        for stage in self._stages:
            task = await stage.prepare(task)
        return task

    def guidance(self, task: Task) -> str:
        return paragraphs(*dict.fromkeys(stage.guidance(task) for stage in self._stages))

    def extract(self, task: Task, draft: Draft) -> Draft:
        for stage in self._stages:
            draft = stage.extract(task, draft)
        return draft

    async def evaluate(self, task: Task, draft: Draft) -> Verdict:
        verdicts: list[Verdict] = []
        for place in range(len(self._stages)):
            edited = any(verdict.edited is not None for verdict in verdicts)
            known = None if edited else self._known(place)
            verdict, draft = await self._run(place, place, task, draft, known)
            verdicts.append(verdict)
            if verdict.edited is not None:
                verdicts, draft = await self._recheck(task, draft, verdicts)
            if _stops(verdicts[-1]):
                break
        return self._combined(verdicts)

    def _known(self, place: int) -> Verdict | None:
        """A stage's verdict on an equal draft, if judging again could not change it."""
        owner, earlier = current_looks().earlier or (None, Verdict())
        if owner is not self or earlier.edited is not None or place >= len(earlier.stages):
            return None
        stage, verdict = self._stages[place], earlier.stages[place]
        return verdict if stage.deterministic and not verdict.looks else None

    async def _run(
        self, place: int, reached: int, task: Task, draft: Draft, known: Verdict | None = None
    ) -> tuple[Verdict, Draft]:
        """One stage's verdict, and the draft as the next stage gets it."""
        stage, name = self._stages[place], self._names[place]
        own = draft.replace(snapshot=json.loads(draft.snapshot)[place]) if draft.snapshot else draft
        looks = current_looks()
        if any(isinstance(later, Person) for later in self._stages[place + 1 :]):
            looks = looks._replace(needed=1)  # the person is the second look

        parses = isinstance(stage, Schema)  # A stored verdict lacks the object, so it runs again.

        async def judge() -> Verdict:
            if known and not parses:
                return known
            return await traced(name, confirmed(stage, task, own, looks), outcome_of)

        pauses_later = any(later.pauses for later in self._stages[reached + 1 :])
        saved = pauses_later and not (stage.pauses or parses)
        verdict = await (_evaluate_once(judge) if saved else judge())
        if verdict.edited is not None:
            draft = await self._edited(task, draft, verdict.edited)
        parsed = verdict.parsed if parses else draft.parsed
        draft = draft.replace(data=draft.data | verdict.data, parsed=parsed)
        return verdict.replace(name=name), draft

    async def _edited(self, task: Task, draft: Draft, output: Any) -> Draft:
        """Extract an edit and apply it to the outside state, as is done with an actor's draft."""
        fresh = draft.replace(output=output, reply=None, cut_off=False, data={}, parsed=None)
        edit = self.extract(task, fresh)
        await self.apply(task, edit)
        if not (draft.snapshot and (snapshot := await self.snapshot(task))):
            return edit
        diff = paragraphs(draft.diff or "", await self.diff(task, draft.snapshot, snapshot))
        return edit.replace(snapshot=snapshot, diff=diff or None)

    async def _recheck(
        self, task: Task, draft: Draft, verdicts: list[Verdict]
    ) -> tuple[list[Verdict], Draft]:
        """Run the earlier stages again on an edited draft. No person is asked a second time."""
        *earlier, editor = verdicts
        again: list[Verdict] = []
        for place, old in enumerate(earlier):
            if self._stages[place].pauses:
                again.append(
                    Verdict(passed=old.passed, basis=old.basis, status="superseded", name=old.name)
                )
                continue
            verdict, draft = await self._run(place, len(earlier), task, draft)
            again.append(verdict)
            if _stops(verdict):
                break
        else:
            again.append(editor)
        again[-1] = again[-1].replace(edited=draft.output)
        return again, draft

    async def snapshot(self, task: Task) -> str | None:
        """One name for the states of all the stages that have any."""
        names = [await stage.snapshot(task) for stage in self._stages]
        return json.dumps(names) if any(name is not None for name in names) else None

    async def restore(self, task: Task, snapshot: str) -> None:
        for stage, name in zip(self._stages, json.loads(snapshot), strict=True):
            if name is not None:
                await stage.restore(task, name)

    async def apply(self, task: Task, draft: Draft) -> None:
        for stage in self._stages:
            await stage.apply(task, draft)

    async def diff(self, task: Task, old: str, new: str) -> str:
        pairs = zip(self._stages, json.loads(old), json.loads(new), strict=True)
        diffs = [await stage.diff(task, a, b) for stage, a, b in pairs if a is not None]
        return paragraphs(*dict.fromkeys(diffs))  # stages may share one folder

    async def locate(self, task: Task) -> list[Lead]:
        return [lead for stage in self._stages for lead in await stage.locate(task)]

    async def try_out(self, task: Task) -> str:
        return paragraphs(*[await stage.try_out(task) for stage in self._stages])

    def improves(self, task: Task, verdict: Verdict) -> bool:
        """Every stage must agree. One that the draft did not reach is given a plain failure."""
        verdicts = [*verdict.stages, *[Verdict(passed=False)] * len(self._stages)]
        return all(s.improves(task, own) for s, own in zip(self._stages, verdicts, strict=False))

    async def release(self, task: Task) -> None:
        for stage in self._stages:
            await stage.release(task)

    def review(self, task: Task, attempts: Sequence[Attempt]) -> Mapping[str, Verdict]:
        """Each stage reviews its own verdicts, on the attempts that reached it."""
        parts = {attempt.id: list(attempt.verdict.stages) for attempt in attempts}
        changed = set()
        for place, stage in enumerate(self._stages):
            reached = {
                attempt.id: attempt.replace(verdict=parts[attempt.id][place])
                for attempt in attempts
                if place < len(parts[attempt.id])
            }
            for id_, verdict in stage.review(task, list(reached.values())).items():
                if id_ in reached and verdict != reached[id_].verdict:
                    parts[id_][place] = verdict.replace(name=self._names[place])
                    changed.add(id_)
        return {id_: self._combined(parts[id_]) for id_ in changed}

    def _combined(self, verdicts: list[Verdict]) -> Verdict:
        cleared = next((n for n, verdict in enumerate(verdicts) if _stops(verdict)), len(verdicts))
        counted = verdicts[: cleared + 1]
        if cleared < len(verdicts):
            decisive = verdicts[cleared]
            share: float | None = min(decisive.score or 0.0, _BEST_FAILURE)
        elif cleared < len(self._stages):  # a review lifted a failure, and the rest never ran
            decisive, share = Verdict(passed=None, basis="nothing"), 0.0
        else:
            decisive, share = _conclusion(verdicts)

        def given(field: str) -> list[Any]:
            return [value for each in counted if (value := getattr(each, field)) is not None]

        return Verdict(
            passed=decisive.passed,
            score=None if share is None else (cleared + share) / (len(self._stages) + 1),
            feedback=paragraphs(*(each.feedback for each in counted)),
            name=None if decisive.passed else decisive.name,
            basis=decisive.basis,
            status=decisive.status,
            stated=decisive.stated,
            faults=decisive.faults,
            looks=decisive.looks,
            checks=[check for each in verdicts for check in each.checks],
            stages=verdicts,
            support=min(given("support"), default=None),
            fingerprint=next(iter(given("fingerprint")), None),
            isolation=next(iter(given("isolation")), None),
            edited=next(reversed(given("edited")), None),
        )


class _StageMemo(TypedDict):
    verdict: Json
    calls: list[Json]


async def _evaluate_once(judge: Callable[[], Awaitable[Verdict]]) -> Verdict:
    """Checkpoint a verdict, since LangGraph runs a node again from its start after a pause."""

    async def evaluate() -> _StageMemo:
        with recorded() as calls:
            verdict = await judge()
        return {"verdict": verdict.compact(), "calls": calls}

    memo, replayed = await checkpointed(_StageMemo, evaluate)
    if replayed:  # a node that pauses reports no usage
        count_earlier(memo["calls"])
    return Verdict.load(memo["verdict"])


def _stops(verdict: Verdict) -> bool:
    return verdict.passed is False or verdict.status == "ungraded"


def _conclusion(verdicts: list[Verdict]) -> tuple[Verdict, float | None]:
    """The deciding verdict on a draft that no stage failed, and its score within the top band."""
    last = verdicts[-1]
    doubts = [v for v in verdicts if v.passed is None and (v.status != "ran" or v is last)]
    approvals = [verdict for verdict in verdicts if verdict.passed and verdict.basis == "person"]
    if approvals or not doubts:
        return (approvals or verdicts)[-1], min(v.score or 0.0 for v in verdicts if v.passed)
    if unsettled := [doubt for doubt in doubts if not doubt.settled]:
        weakest = min(unsettled, key=lambda doubt: doubt.score or 0.0)
        return weakest, min(weakest.score or 0.0, _BEST_FAILURE)
    if all(verdict.score is None for verdict in verdicts):
        return doubts[-1], None
    return doubts[0], 1.0
