"""A model finds each claim's support, and code checks what it found."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from langchain_core.language_models import BaseChatModel

from reflexion_graph._util.text import paragraphs, shorten
from reflexion_graph.components.base import Evaluator
from reflexion_graph.components.calling import accepts, adapt
from reflexion_graph.errors import ContextOverflow, EvaluatorError
from reflexion_graph.evaluators.answers.matching import check_threshold
from reflexion_graph.evaluators.grounded.claims import (
    Claim,
    asks,
    claims_of,
    miscalculated,
    missing_numbers,
    new_words,
    numbers,
    stems_of,
    wording,
)
from reflexion_graph.evaluators.grounded.sources import (
    SourceText,
    cited,
    excerpts,
    found_sources,
    given_sources,
    labelled,
)
from reflexion_graph.evaluators.judge.grader import Form, ItemGrade, ModelGrader, quoted, ungraded
from reflexion_graph.prompts import render
from reflexion_graph.types import CheckResult, Draft, FaultyPart, Json, Task, Verdict

SourcesLike = str | Sequence[Any] | Mapping[str, Any] | Callable[..., Any] | None

MAX_CLAIMS = 1_000
_BATCH = 8
"""The claims in one request, if the sources are short or one request cannot check them all."""
_MAX_AT_ONCE = 100
"""The most claims in one request. Their findings take about 4,000 tokens."""
_ROOMS = (200_000, 50_000, 12_000, 3_000)
"""The most characters of sources in a request. After a context overflow, the next is tried."""
_CHEAP_TO_REPEAT = 2_000
"""Sources of up to this many characters cost little more to resend than the instructions do."""
_SHORT = 500
_MAX_SHOWN = 30
_ELLIPSIS = re.compile(r"\[?(?:\.{3}|…)\]?")
_SUPPORTED = ("supported", "calculated")
_FAILURES = {"contradicted": False, "unsupported": False}
_VERDICTS = dict.fromkeys(_SUPPORTED, True) | _FAILURES | {"no claim": True}
_TURN_VERDICTS = {"no claim": True, "unsupported": False, "evasive": False}
_QUESTION_VERDICTS = {"no claim": True, "clarifying": True} | _TURN_VERDICTS


class Grounded(Evaluator):
    """Checks each claim of an answer against sources. The score is the share that they support.

    Args:
        model: A chat model or a model string.
        sources: A text, a list of texts or documents, or a dict of them by name; or a function
            of the task, or of the task and the draft, that gives these. By default they are the
            results of the agent's tools, and the data of a chain's earlier stages.
        threshold: The share of the claims that must be supported for a pass.
    """

    def __init__(
        self, model: str | BaseChatModel, sources: SourcesLike = None, *, threshold: float = 1.0
    ) -> None:
        self._threshold = check_threshold(threshold)
        self._fixed = None if sources is None or callable(sources) else given_sources(sources)
        takes_task = callable(sources) and accepts(sources, "task")
        self._arguments = ("task",) if takes_task else ("task", "draft")
        self._look_up = adapt("sources", sources, self._arguments) if callable(sources) else None
        # Sources that are not fixed can change while the draft stays the same.
        self.deterministic = self._fixed is not None
        self.thread_safe = self._look_up is None
        self._grader = ModelGrader(model)

    def guidance(self, task: Task) -> str:
        return render("grounded_guidance")

    async def evaluate(self, task: Task, draft: Draft) -> Verdict:
        sources = await self._sources(task, draft)
        claims = claims_of(draft.output, {each.name for each in (*sources, *labelled(sources))})
        if not claims:
            return _failure("empty", render("judge_empty"))
        if len(claims) > MAX_CLAIMS:
            feedback = render("grounded_too_long", count=len(claims), limit=MAX_CLAIMS)
            return _failure("too_long", feedback)
        if not sources:
            failure = _failure("no_sources", render("grounded_no_sources"))
            return await self._unless_nothing_to_check(failure, task, sources, claims)
        if (findings := await self._findings(task, sources, claims)) is None:
            return ungraded()
        known = numbers("\n".join([task.prompt, *(f"{s.origin}\n{s.text}" for s in sources)]))
        pairs = zip(claims, findings, strict=True)
        verdict = self._verdict(claims, [_checked(*pair, sources, known) for pair in pairs])
        if all(finding.verdict == "no claim" for finding in findings):
            return await self._unless_nothing_to_check(verdict, task, sources, claims)
        return verdict

    async def _unless_nothing_to_check(
        self, failure: Verdict, task: Task, sources: list[SourceText], claims: list[Claim]
    ) -> Verdict:
        """The failure, unless the reply is a courtesy or a question back, which needs no source.

        Code rejects the clear cases first. The model must then confirm that nothing is evaded.
        """
        if len(claims) > _BATCH or not _may_be_small_talk(claims, task, sources):
            return failure
        keys = [str(number) for number in range(1, len(claims) + 1)]
        rules, choices = "grounded_turn", _TURN_VERDICTS
        if all(asks(claim.text) for claim in claims):
            rules, choices = "grounded_questions", _QUESTION_VERDICTS
        form = Form("claim", keys, "reason", choices)
        lines = "\n".join(f"{key}. {claim.text}" for key, claim in zip(keys, claims, strict=True))
        message = quoted(shorten(task.prompt, _ROOMS[-1]))
        case = "", render("grounded_turn_case", prompt=message, claims=quoted(lines))
        if (grades := await self._grader.grade(form, render(rules), case)) is None:
            return ungraded()
        if not all(grade.passed for grade in grades):
            return failure
        return Verdict(passed=None, basis="nothing", status="no_claims")

    async def _sources(self, task: Task, draft: Draft) -> list[SourceText]:
        if self._look_up:
            return given_sources(await self._look_up(*(task, draft)[: len(self._arguments)]))
        return found_sources(task, draft) if self._fixed is None else self._fixed

    async def _findings(
        self, task: Task, sources: list[SourceText], claims: list[Claim]
    ) -> list[ItemGrade] | None:
        """A finding for each claim, or `None` if the token budget ran out.

        Long sources are sent once, with all the claims. If the model cannot manage that, each
        batch of claims gets its own share of the sources: the passages nearest to it.
        """
        size, count = sum(len(source.text) for source in sources), len(claims)
        if _BATCH < count <= _MAX_AT_ONCE and _CHEAP_TO_REPEAT < size <= _ROOMS[0]:
            with suppress(ContextOverflow, EvaluatorError):
                return await self._ask(task, sources, claims, range(count), _ROOMS[:1])
        batches = [range(start, min(start + _BATCH, count)) for start in range(0, count, _BATCH)]
        share = max(size // len(batches), _ROOMS[2])
        rooms = _ROOMS if len(batches) == 1 else [min(room, share) for room in _ROOMS]
        findings: list[ItemGrade] = []
        for batch in batches:
            if (found := await self._ask(task, sources, claims, batch, rooms)) is None:
                return None
            findings += found
        return findings

    async def _ask(
        self,
        task: Task,
        sources: list[SourceText],
        claims: list[Claim],
        batch: range,
        rooms: Sequence[int],
    ) -> list[ItemGrade] | None:
        start, end = batch.start, batch.stop
        keys = [str(number + 1) for number in batch]
        form = Form("claim", keys, "quotes", _VERDICTS)
        # Earlier claims say what "it" stands for, and what a table's columns are.
        lines = [f"{n + 1}. {claims[n].text}" for n in range(max(start - 3 * _BATCH, 0), end)]
        stems = _stems(task, sources)
        # A small model overlooks an addition to a true statement, unless its new words are listed.
        hints = [
            render("grounded_new_words", number=key, words=shorten(", ".join(new), _SHORT))
            for key, claim in zip(keys, claims[start:end], strict=True)
            if not claim.may_state_nothing and len(new := new_words(claim.statement, stems)) > 1
        ]
        request = paragraphs(
            render("grounded_claims", claims=quoted("\n".join(lines))),
            "\n".join(hints),
            render("grounded_part", first=keys[0], last=keys[-1]) if start else "",
        )
        texts, tried, overflow = [claim.text for claim in claims[start:end]], None, None
        for room in rooms:
            question = render("grounded_task", prompt=quoted(shorten(task.prompt, room // 4)))
            case = paragraphs(*map(_shown, excerpts(sources, texts, room)), question), request
            try:
                if case != tried:
                    return await self._grader.grade(form, render("grounded"), case)
            except ContextOverflow as error:
                tried, overflow = case, error
        assert overflow
        raise overflow

    def _verdict(self, places: list[Claim], claims: list[Json]) -> Verdict:
        checks, faults, parts = [], [], []
        for place, claim in zip(places, claims, strict=True):
            if claim["status"] == "no_claim":
                continue
            text, detail = claim["claim"], claim["reason"] or _joined(claim["quotes"])
            status = None if claim["status"] == "supported" else claim["status"]
            checks.append(CheckResult(name=text, passed=not status, status=status, detail=detail))
            if status:
                fault = "grounded_miscited" if status == "miscited" else "grounded_unsupported"
                faults.append(render(fault, claim=shorten(text, _SHORT), reason=detail))
                where = FaultyPart(feedback=detail, path=place.path, quote=place.quote)
                # A sentence on which the sources say nothing cannot be corrected from them.
                parts.append(where.replace(optional=bool(place.quote) and not claim["quotes"]))
        data: Json = {"claims": claims}
        if not checks:
            return _failure("no_claims", render("grounded_no_claims")).replace(data=data)
        score = (len(checks) - len(faults)) / len(checks)
        if len(faults) > _MAX_SHOWN:
            faults[_MAX_SHOWN:] = [render("grounded_more", count=len(faults) - _MAX_SHOWN)]
        return Verdict(
            passed=score >= self._threshold,
            score=score,
            feedback="\n".join(faults),
            basis="sources",
            checks=checks,
            faults=parts,
            data=data,
        )


def _may_be_small_talk(claims: list[Claim], task: Task, sources: list[SourceText]) -> bool:
    """Whether a reply cites nothing, adds no number, and says nothing about the subject.

    If the user asked a question, the reply must also be a question back.
    """
    given, stems = numbers(task.prompt), _stems(task, sources)
    if any(claim.citations or missing_numbers(claim.text, given) for claim in claims):
        return False
    plain = [claim.text for claim in claims if not claim.may_state_nothing]
    if asks(task.prompt):
        return not plain and any(asks(claim.text) for claim in claims)
    return all(2 * len(new_words(text, stems)) >= len(new_words(text, ())) for text in plain)


def _stems(task: Task, sources: list[SourceText]) -> set[str]:
    return {stem for source in sources for stem in source.stems} | stems_of(task.prompt)


def _checked(
    claim: Claim, finding: ItemGrade, sources: list[SourceText], known: set[Decimal]
) -> Json:
    """The record of one claim. The model's word alone can fail it, but never pass it."""

    def has_any(source: SourceText) -> bool:
        return any(wording(quote) in source.wording for quote in real)

    # A quote with an ellipsis is checked piece by piece.
    pieces = (piece for quote in finding.quotes for piece in _ELLIPSIS.split(quote))
    quotes = [piece.strip() for piece in pieces if wording(piece).strip()]
    real = [q for q in quotes if any(wording(q) in source.wording for source in sources)]
    holders = [passage.name for passage in labelled(sources) if has_any(passage)]
    holders = holders or [source.name for source in sources if has_any(source)]
    missing, lack = missing_numbers(claim.statement, known), "grounded_numbers"
    if finding.verdict == "calculated":
        missing, lack = miscalculated(claim.statement, real, known), "grounded_arithmetic"
    names = _joined(holders or [source.name for source in sources[:_MAX_SHOWN]], "[]")
    miscited = [
        render("grounded_other_source", citation=f"[{name}]", sources=names)
        if targets
        else render("grounded_no_such_source", citation=f"[{name}]", sources=names)
        for name in claim.citations
        if not (targets := cited(name, sources)) or (real and not any(map(has_any, targets)))
    ]
    if finding.verdict == "contradicted" and real:
        status, reason = "contradicted", render("grounded_contradicted", quotes=_joined(real))
    elif missing:
        status, reason = "unsupported", render(lack, numbers=", ".join(dict.fromkeys(missing)))
    elif finding.verdict in _SUPPORTED and real and real == quotes:
        status, reason = "miscited" if miscited else "supported", ""
    elif finding.verdict == "no claim" and claim.may_state_nothing:
        status, reason = "miscited" if miscited else "no_claim", ""
    else:
        status, reason = "unsupported", render("grounded_not_found")
    if status == "supported":  # A later claim may build on this one's results.
        known |= numbers(claim.statement)
    elif status == "unsupported" and real:
        reason = f"{reason} {render('grounded_contradicted', quotes=_joined(real))}"
    return {
        "claim": claim.text,
        "status": status,
        "quotes": [*real],
        "sources": [*holders],
        "reason": shorten(" ".join([reason, *miscited]).strip(), 2 * _SHORT),
    }


def _shown(source: SourceText) -> str:
    origin = f"(From {shorten(source.origin, _SHORT)})\n" if source.origin else ""
    # A small model loses its way in a reply that has to escape JSON's quotation marks.
    text = source.text.replace('"', "'") if source.text.startswith(("{", "[")) else source.text
    return render("grounded_source", name=f"[{source.name}]", text=quoted(origin + text))


def _joined(texts: Sequence[str], marks: str = '""') -> str:
    return ", ".join(f"{marks[0]}{shorten(text, _SHORT)}{marks[1]}" for text in texts)


def _failure(status: str, feedback: str) -> Verdict:
    return Verdict(passed=False, basis="sources", status=status, feedback=feedback)
