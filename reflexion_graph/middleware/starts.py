"""Stopping a tool that is about to start without the rules that it has.

Middleware inside ours can edit a call after its guard has passed it, and a subagent can be handed
the agent's tools without the agent's middleware. A callback sees what really starts.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from langchain.tools.tool_node import ToolCallRequest
from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager

from reflexion_graph.middleware.arguments import effective_arguments
from reflexion_graph.middleware.results import NotStarted
from reflexion_graph.prompts import render

RulesOf = Callable[[str], set[str]]
"""The kinds of rule that a tool has, by its name: "guard", "once", both or neither."""

_innermost: ContextVar["_StartWatcher"] = ContextVar("reflexion_tool_watcher")


class SubagentRefused(Exception):
    """A subagent has called a tool without the rules that its parent has for that tool."""

    def __init__(self, tool: str, rules_of: RulesOf) -> None:
        super().__init__(render("subagent_refused", tool=tool))
        self.rules_of = rules_of


@contextmanager
def watching_starts(request: ToolCallRequest, rules_of: RulesOf) -> Iterator[None]:
    """Raise `NotStarted` if this call has been changed, or `SubagentRefused` from inside it."""
    callbacks = request.runtime.config["callbacks"]
    assert isinstance(callbacks, BaseCallbackManager), "a node's config holds a manager"
    watcher = _StartWatcher(request, rules_of, callbacks)
    token = _innermost.set(watcher)
    # It comes first, so that no stream or tracer hears of a tool that does not start.
    callbacks.handlers.insert(0, watcher)
    callbacks.inheritable_handlers.insert(0, watcher)
    try:
        yield
    finally:
        callbacks.remove_handler(watcher)
        _innermost.reset(token)


class _StartWatcher(BaseCallbackHandler):
    run_inline = raise_error = True
    ignore_llm = ignore_chat_model = ignore_chain = ignore_retriever = ignore_custom_event = True

    def __init__(
        self, request: ToolCallRequest, rules_of: RulesOf, callbacks: BaseCallbackManager
    ) -> None:
        self._call, self._tool = request.tool_call, request.tool
        self.rules_of, self.node_run = rules_of, callbacks.parent_run_id

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, **about: Any) -> None:
        name, parent = serialized["name"], about.get("parent_run_id")
        # A call with no id comes from the developer's own code, and not from a model.
        if not (rules := self.rules_of(name)) or about.get("tool_call_id") is None:
            return
        if parent != self.node_run:
            inner = _innermost.get(self)
            if parent != inner.node_run or not rules <= inner.rules_of(name):
                raise SubagentRefused(name, self.rules_of)
        elif "guard" in rules and not self._was_passed(name, about.get("inputs") or {}):
            raise NotStarted({**self._call, "name": name, "args": about.get("inputs") or {}})

    def _was_passed(self, name: str, arguments: dict[str, Any]) -> bool:
        passed, given = (
            effective_arguments(self._tool, a) for a in (self._call["args"], arguments)
        )
        return name == self._call["name"] and passed == given
