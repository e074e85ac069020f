"""The actor whose one reply is a chain of answers and reflections."""

import warnings
from functools import partial
from itertools import zip_longest
from typing import Any, Literal

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage

from reflexion_graph.actors.basic import as_draft, render_brief, reply_to
from reflexion_graph.components.base import Actor
from reflexion_graph.errors import InputError, unknown_name
from reflexion_graph.models import resolve_model
from reflexion_graph.models.quirks import is_openai
from reflexion_graph.models.reply import Reply
from reflexion_graph.prompts import render
from reflexion_graph.reflexicoder.trajectory import (
    CORRECT,
    parse_trajectory,
    trajectory_grammar,
    unfenced,
)
from reflexion_graph.types import Brief, Draft

MODES = ("multiple", "single")


class ReflexiCoder(Actor):
    """Asks a model to write, review and correct its code in one reply. Each answer is an attempt.

    Args:
        model: A model string or a chat model.
        mode: "multiple" sends the system prompt that asks for reflections. "single" sends none, and
            takes one answer.
        enforce: Have vLLM or llama.cpp hold the model to the format, by constrained decoding.
    """

    model: BaseChatModel
    side_effects = False

    def __init__(
        self,
        model: str | BaseChatModel,
        *,
        mode: Literal["multiple", "single"] = "multiple",
        enforce: bool = False,
    ) -> None:
        if mode not in MODES:
            raise unknown_name("ReflexiCoder mode", mode, MODES)
        self.model = resolve_model(model)
        if enforce and mode == "single":
            raise InputError("The single mode has no format to enforce.")
        if enforce and not (is_openai(self.model) and getattr(self.model, "openai_api_base", None)):
            raise InputError(
                "Only vLLM and llama.cpp can enforce the format: use vllm:NAME or local."
            )
        self._mode, self._enforce = mode, enforce

    async def act(self, brief: Brief) -> list[Draft]:
        request = partial(request_for, system=self._mode == "multiple")
        reply = await reply_to(self.model, brief, request, **self._constraint(brief.max_drafts))
        if reply.refusal:
            return [as_draft(reply)]
        chain = _chain(reply)
        if self._enforce and len(chain) < 2 and not reply.cut_off:
            warnings.warn("The model's server did not enforce the format.", stacklevel=1)
        return chain if self._mode == "multiple" else [chain[0].replace(reflection=None)]

    def _constraint(self, max_answers: int) -> dict[str, Any]:
        if not self._enforce:
            return {}
        grammar = trajectory_grammar(max_answers)
        own = getattr(self.model, "extra_body", None) or {}
        # A URL does not say which of the two servers it is, and each ignores the other's key.
        ours = {"structured_outputs": {"grammar": grammar}, "grammar": grammar}
        return {"extra_body": {**own, **ours}}


def request_for(brief: Brief, *, system: bool = True) -> list[BaseMessage]:
    """The messages for the model, the same at inference and in training."""
    # On a retry, the model's own finding that its code was correct has been disproved.
    reflections = [text for text in brief.reflections if not text.startswith(CORRECT)]
    question = HumanMessage(render_brief(brief.replace(reflections=reflections)))
    instructions = render("reflexicoder") if system else ""
    return [SystemMessage(instructions), question] if instructions.strip() else [question]


def _chain(reply: Reply) -> list[Draft]:
    found, reasoning = parse_trajectory(reply.text), reply.reasoning
    # With no </think>, the whole reply was taken for reasoning.
    unclosed = reasoning and not reply.text.strip()
    if unclosed and (inside := parse_trajectory(f"<think>{reasoning}")).answers:
        found, reasoning = inside, inside.think
    if not found.answers:
        output = reply.text if found.unfinished is None else found.unfinished
        return [Draft(output=output, reasoning=reasoning, cut_off=reply.cut_off)]
    chain = [
        Draft(output=unfenced(answer), reflection=reflection or None)
        for answer, reflection in zip_longest(found.answers, found.reflections)
    ]
    chain[0] = chain[0].replace(reasoning=reasoning or found.think or None, reply=reply.text)
    return chain
