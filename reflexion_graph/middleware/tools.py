"""One tool call of the agent: applying `once` and `guards`, and noting the state that it writes."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from langchain.tools.tool_node import ToolCallRequest
from langchain_core.messages import ToolMessage
from langgraph.types import Command, Overwrite

from reflexion_graph._compat.graphs import has_reducer, written_keys
from reflexion_graph.components.calling import EvaluatorLike
from reflexion_graph.engine.budget import BudgetTracker, counted
from reflexion_graph.engine.state import Run
from reflexion_graph.errors import unknown_name
from reflexion_graph.middleware.guards import Guards, rejected
from reflexion_graph.middleware.once import Once, OnceRules, sharing_journal
from reflexion_graph.middleware.results import (
    NOTE,
    PASSED_WITH,
    WITHHELD,
    NotStarted,
    ToolResult,
    reply_to,
    with_changes,
)
from reflexion_graph.middleware.starts import SubagentRefused, watching_starts
from reflexion_graph.middleware.streams import Streams
from reflexion_graph.middleware.turn import Turn
from reflexion_graph.prompts import render, using_prompts
from reflexion_graph.types import Json, Task

ToolHandler = Callable[[ToolCallRequest], Awaitable[ToolResult]]

_NOT_UNDONE = {"messages", "structured_response", "jump_to", "result"}


class ToolRules:
    """Applies `once` and `guards` to the agent's tool calls."""

    def __init__(self, once: Once, guards: Mapping[str, EvaluatorLike], streams: Streams) -> None:
        self._once, self._guards, self._streams = OnceRules(once), Guards(guards), streams

    @property
    def guarded(self) -> Collection[str]:
        return self._guards.by_tool

    def _rules_of(self, tool: str) -> set[str]:
        kinds = {"guard": self.guarded, "once": self._once.keys}
        return {kind for kind, tools in kinds.items() if tool in tools}

    def not_among(self, tools: Sequence[Any]) -> list[str]:
        """The tools that have a rule here, and are not among these."""
        return sorted({*self._once.keys, *self.guarded} - {getattr(t, "name", None) for t in tools})

    async def call_outside_attempt(
        self, request: ToolCallRequest, handler: ToolHandler
    ) -> ToolResult:
        """Run a call that the model did not make. A guarded one is refused, as there is no task."""
        with suppress(NotStarted, SubagentRefused), watching_starts(request, self._rules_of):
            if request.tool_call["name"] not in self.guarded:
                return await handler(request)
        return reply_to(request.tool_call, render("guard_unasked"), status="error")

    async def call(
        self, turn: Turn, request: ToolCallRequest, handler: ToolHandler, task: Callable[[], Task]
    ) -> ToolResult:
        """The result of a call, whether or not the tool was run for it."""
        # A misspelt name would leave its tool unguarded, so no tool runs until it is right.
        tools = {tool.name: tool for tool in request.runtime.tools}
        for name in turn.state.get("unknown_tools", []):
            if name not in tools:
                raise unknown_name("tool in `once` or `guards`:", name, tools)
        marks: Json = {}
        try:
            result = await self._checked(turn, request, handler, task, marks)
        except NotStarted as change:
            # Inner middleware has edited the call, as a reviewer may. That call is judged too.
            tool: Any = tools.get(change.call["name"], request.tool)
            request = request.override(tool_call=change.call, tool=tool)
            marks.clear()
            try:
                result = await self._checked(turn, request, handler, task, {})
            except NotStarted:
                result = rejected(turn, request.tool_call, render("guard_overruled"))
        if request.tool and request.tool.return_direct:  # Its result is a draft, not yet passed.
            marks = {WITHHELD: [request.tool_call["id"]]}
        return with_changes(result, turn.changes, marks)

    async def _checked(
        self,
        turn: Turn,
        request: ToolCallRequest,
        handler: ToolHandler,
        task: Callable[[], Task],
        marks: Json,
    ) -> ToolResult:
        with using_prompts(Run.of(turn.loop).prompts):
            if instead := await self._once.screen(turn, request):
                return instead
            if request.tool_call["name"] in self.guarded:
                with self._streams.hidden():
                    call = await self._guards.judge(turn, request, task())
                if isinstance(call, ToolMessage):
                    return call
                marks[PASSED_WITH] = call["args"]
                if call != request.tool_call:
                    marks[NOTE] = render("guard_edited", arguments=call["args"])
                request = request.override(tool_call=call)
            return await self._once.run(turn, request, lambda: self._run(turn, request, handler))

    async def _run(self, turn: Turn, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        """Run the tool, count its time and tokens, and note the state that it writes."""
        limits = BudgetTracker(turn.loop).limits()
        with counted("actor", limits, turn.attempt) as usage, sharing_journal(turn):
            try:
                with watching_starts(request, self._rules_of):
                    result = await handler(request)
            except SubagentRefused as refusal:
                if (
                    refusal.rules_of != self._rules_of
                ):  # This agent is the subagent, so its parent answers.
                    raise
                result = rejected(turn, request.tool_call, str(refusal))
        turn.step({"ledger": [usage]})
        if turn.loop["attempts"]:  # Only an earlier attempt can want the old values back.
            update = result.update if isinstance(result, Command) else None
            kept = _NOT_UNDONE - ({"result"} - {turn.state["result_key"]})
            for key in written_keys().union(update if isinstance(update, Mapping) else ()):
                entry = f"{turn.attempt} {key}"
                ours = key in kept or key.startswith("reflexion")
                if not ours and entry not in turn.state.get("undo", {}):
                    turn.set({"undo": {entry: request.state.get(key)}})
        return result


def state_left_by(turn: Turn, winner: str) -> Json:
    """An update that takes back what the tools of later attempts wrote to the agent's state."""
    values: Json = {}
    for entry, value in turn.state.get("undo", {}).items():
        attempt, _, key = entry.partition(" ")
        if int(attempt) > int(winner):
            values.setdefault(key, value)
    return {key: Overwrite(value) if has_reducer(key) else value for key, value in values.items()}
