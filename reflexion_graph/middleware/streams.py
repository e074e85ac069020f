"""Keeping the loop's models and evaluators out of the agent's streams, and announcing its replies.

Streams are fed by callback handlers. Those are taken off while we work, so that a stream gets only
what we then give it. Tracers and the developer's own handlers stay, and see everything.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, get_args, get_type_hints

from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, LLMResult
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.config import get_config
from langgraph.constants import TAG_NOSTREAM
from langgraph.errors import GraphInterrupt

from reflexion_graph import dual
from reflexion_graph._compat.graphs import feeds_a_stream, with_handlers, without_streams
from reflexion_graph.dual import awaited
from reflexion_graph.events import Event

FOR_CLIENTS = "x-reflexion-for-clients"
"""In an interrupt's `response_schema`: the value that a client gets in place of the interrupt's."""

_EVENTS = [get_args(get_type_hints(event)["type"])[0] for event in get_args(Event)]
# Each event keeps the fields named here. Those that hold text are replaced by these blanks.
_KEPT = {"type", "attempt", "parent", "why", "repeats", "tool", "role", "stop_reason", "best_id"}
_KEPT_OF_VERDICT = ("passed", "score", "basis", "status")
_BLANKS: dict[str, Any] = {"lessons": [], "output": None, "reflection": "", "message": ""}


def hidden(*, unless: bool) -> AbstractContextManager[object]:
    """Inside the block, only the progress of the loop is streamed."""
    if unless:
        return nullcontext()
    return dual.setting(var_child_runnable_config, without_streams(get_config(), progress_only))


def progress_only(event: Any) -> dict[str, Any] | None:
    """One of our events without the text of any model or evaluator. No other event goes out."""
    if not isinstance(event, dict) or event.get("type") not in _EVENTS:
        return None
    public = {key: value for key, value in event.items() if key in _KEPT}
    public |= {key: blank for key, blank in _BLANKS.items() if key in event}
    if isinstance(verdict := event.get("verdict"), dict):
        public["verdict"] = {key: verdict.get(key) for key in _KEPT_OF_VERDICT}
    return public


async def announce(callbacks: Any, message: AIMessage) -> None:
    """Report a message as a chat model's reply, which is what a chat front end listens for."""
    callbacks = with_handlers(callbacks, feeds_a_stream)
    if not callbacks.handlers:
        return
    callbacks.add_tags([TAG_NOSTREAM])  # The `messages` stream takes it from the node's update.
    (run,) = await awaited(callbacks.on_chat_model_start({}, [[]], name="reply"))
    fields = {key: getattr(message, key) for key in ("content", "id", "name", "tool_calls")}
    chunk = ChatGenerationChunk(message=AIMessageChunk(**fields, chunk_position="last"))
    await awaited(run.on_llm_new_token(str(message.text), chunk=chunk))
    await awaited(run.on_llm_end(LLMResult(generations=[[ChatGeneration(message=message)]])))


@contextmanager
def reviewed_privately(for_clients: Callable[[Any], Any]) -> Iterator[None]:
    """Note on each interrupt from the block what a client may see of its value."""
    try:
        yield
    except GraphInterrupt as pause:
        for interrupt in pause.args[0]:
            public = {FOR_CLIENTS: for_clients(interrupt.value)}
            interrupt.response_schema = (interrupt.response_schema or {}) | public
        raise
