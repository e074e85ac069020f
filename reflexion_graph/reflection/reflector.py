"""Self-reflection: from a failed attempt to what failed, why, and what to do next."""

import re
import reprlib
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage
from langchain_core.runnables import Runnable

from reflexion_graph._util.records import Record
from reflexion_graph._util.text import STEPS_ROOM, fenced, paragraphs, render_steps, shorten
from reflexion_graph.components.calling import adapt, name_of, text_of
from reflexion_graph.errors import ComponentError, ContextOverflow, ModelOutage, check_count
from reflexion_graph.models import resolve_model
from reflexion_graph.models.attachments import attachments, may_take, with_attachments
from reflexion_graph.models.call import complete, marked
from reflexion_graph.prompts import render
from reflexion_graph.types import Attempt, Draft, Task, Verdict

ReflectorLike = str | Runnable[Any, Any] | Callable[[Task, Attempt], Any]

_LABEL = re.compile(r"^[\s#*\d.-]{0,8}(what failed|why|next)[* ]*:[* ]*", re.I | re.M)

_LONGEST = 50_000
_FEEDBACK_ROOM = _DIFF_ROOM = 12_000
_TIGHT_ROOM = 2_000
"""Each part of a request is cut to this many characters if the whole overflows the context."""


class Reflection(Record):
    """The three parts of a reflection. `str()` gives the text that an attempt holds."""

    what_failed: str
    why: str
    next: str

    @classmethod
    def parse(cls, text: str) -> "Reflection | None":
        """The parts of a reflection's text, or `None` if it does not have all three."""
        _, *pieces = _LABEL.split(text)
        parts: dict[str, str] = {}
        for label, body in zip(pieces[::2], pieces[1::2], strict=True):
            parts.setdefault(label.lower().replace(" ", "_"), body.strip())
        return cls(**parts) if len(parts) == 3 and all(parts.values()) else None

    def __str__(self) -> str:
        return f"What failed: {self.what_failed}\nWhy: {self.why}\nNext: {self.next}"


@dataclass
class Window:
    """How many reflections the actor sees. Older ones are dropped, or summarised by a model."""

    size: int = 3
    _: KW_ONLY
    summarizer: str | BaseChatModel | None = None

    def __post_init__(self) -> None:
        check_count("A window's size", self.size)
        self._model = None if self.summarizer is None else resolve_model(self.summarizer)

    async def fold(self, summary: str, dropped: Sequence[str]) -> str:
        """The summary, with the reflections that have just left the window worked in."""
        if self._model is None or not dropped:
            return summary
        request = render("summarize", reflections=paragraphs(summary, *dropped))
        return (await complete(self._model, [HumanMessage(request)])).text.strip() or summary


def feedback_of(verdict: Verdict) -> str:
    """The feedback as a model is shown it. A long log loses its middle."""
    feedback = verdict.feedback or render("no_feedback", score=f"{verdict.score or 0:.2g}")
    return shorten(feedback, _FEEDBACK_ROOM)


def as_reflector(reflector: ReflectorLike | None) -> Callable[..., Coroutine[Any, Any, str]]:
    """With no reflector, or where it says nothing, the feedback is passed on as it is."""
    write: Callable[[Task, Attempt], Coroutine[Any, Any, Any]] | None = None
    if isinstance(reflector, str):
        reflector = resolve_model(reflector)
    if isinstance(reflector, BaseChatModel):
        write = partial(_ask_model, reflector)
    elif reflector is not None:
        write = adapt("reflector", reflector, ("task", "attempt"), _request)

    async def reflect(task: Task, attempt: Attempt) -> str:
        text = text_of(await write(task, attempt)) if write else ""
        if not isinstance(text, str | Reflection):
            raise ComponentError(
                f"The reflector {name_of(reflector)!r} returned {reprlib.repr(text)}, not text."
            )
        return shorten(str(text).strip(), _LONGEST) or feedback_of(attempt.verdict)

    return reflect


async def _ask_model(model: BaseChatModel, task: Task, attempt: Attempt) -> str:
    request, blocks = _request(task, attempt), task.messages and attachments(task.messages)
    shown = bool(blocks) and may_take(model, blocks)
    message = with_attachments(request, blocks) if shown else HumanMessage(request)
    try:
        reply = await complete(model, marked(model, [message], task.prompt.strip("\n")))
    except ContextOverflow:
        reply = await complete(model, [HumanMessage(_request(task, attempt, _TIGHT_ROOM))])
    except ModelOutage:
        if not shown:
            raise
        # The model may take only text. A reflection certifies nothing, so it can do without.
        reply = await complete(model, [HumanMessage(request)])
    return str(Reflection.parse(reply.text) or reply.text)


def _request(task: Task, attempt: Attempt, room: int | None = None) -> str:
    steps = render_steps(attempt.steps, room or STEPS_ROOM)
    return render(
        "reflect",
        prompt=shorten(task.prompt, room).strip("\n"),
        steps=render("steps", steps=steps) if steps else "",
        output=paragraphs(fenced(shorten(attempt.text, room)), render_diff(attempt, room)),
        feedback=shorten(feedback_of(attempt.verdict), room),
    )


def render_diff(draft: Draft, room: int | None = None) -> str:
    """What a draft changed outside its text, for a model. Empty if that is nothing."""
    if not draft.diff:
        return ""
    return render("diff", diff=fenced(shorten(draft.diff, room or _DIFF_ROOM)))
