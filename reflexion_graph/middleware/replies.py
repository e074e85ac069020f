"""What the user gets at the end of a turn: the answer that passed, or else the fallback."""

from collections.abc import Callable
from typing import Any

from langchain.agents.middleware import ModelResponse
from langchain_core.messages import AIMessage, BaseMessage

from reflexion_graph import dual
from reflexion_graph.components.calling import name_of
from reflexion_graph.engine.budget import typed_error
from reflexion_graph.engine.state import Run
from reflexion_graph.errors import ComponentError, ReflexionError
from reflexion_graph.middleware.messages import without_text
from reflexion_graph.middleware.turn import Turn, decode
from reflexion_graph.prompts import render, using_prompts
from reflexion_graph.types import Attempt, Result

OnFail = str | Callable[[Result], Any]


def best_draft(result: Result) -> str:
    """An `on_fail` that sends the best draft although it failed, with its structured response."""
    best = chosen(result, best_draft)
    return best.text if best else render("no_answer")


def chosen(result: Result, on_fail: OnFail | None) -> Attempt | None:
    """The attempt whose answer is the reply. With none, the reply is the fallback."""
    best = result.best
    if best is None or best.verdict.status in ("pending", "invalid"):
        return None
    return best if best.verdict.settled or (on_fail is best_draft and best.text.strip()) else None


async def reply_of(turn: Turn, on_fail: OnFail | None) -> ModelResponse[Any]:
    result = Result.load(turn.loop["result"])
    if (best := chosen(result, on_fail)) is None:
        with using_prompts(Run.of(turn.loop).prompts):
            return ModelResponse([labelled(await _fallback(result, on_fail), result)])
    answer = turn.state["answers"][best.id]
    messages, structured = decode(answer["messages"]), answer["structured"]
    if best.verdict.edited is not None and structured is not None:
        structured = getattr(structured, "model_validate", lambda value: value)(best.output)
    if best.verdict.edited is not None or not isinstance(messages[0], AIMessage):
        messages = [AIMessage(best.text)]
    elif messages[0].tool_calls:  # Only the structured answer in the call was judged.
        messages[0] = without_text(messages[0])
    return ModelResponse([labelled(message, result) for message in messages], structured)


def labelled(message: BaseMessage, result: Result) -> BaseMessage:
    """A copy of a reply whose metadata says whether it passed."""
    about = result.model_dump(include={"passed", "score", "stop_reason"})
    metadata = message.response_metadata | {"reflexion": about}
    return message.model_copy(update={"response_metadata": metadata})


async def _fallback(result: Result, on_fail: OnFail | None) -> AIMessage:
    if on_fail is None:
        return AIMessage(render("no_answer"))
    try:
        reply = await dual.call(on_fail, result) if callable(on_fail) else on_fail
        if not isinstance(reply, str | AIMessage):
            raise ComponentError(f"on_fail returned {reply!r}. It must return text.")
    except ReflexionError as error:
        error.result = result.dump()
        raise
    except Exception as error:
        crash = typed_error("on_fail function", name_of(on_fail), error)
        crash.result = result.dump()
        raise crash from crash.__cause__
    return AIMessage(reply) if isinstance(reply, str) else reply.model_copy(update={"id": None})
