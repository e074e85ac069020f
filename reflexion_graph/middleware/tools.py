"""One tool call of the agent: applying `once` and `guards`, and noting the state that it writes.

Middleware inside ours can edit a call after its guard has passed it, and a subagent can be handed
the agent's tools without the agent's middleware. So a callback checks each tool as it starts.
"""

from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from langchain.tools.tool_node import ToolCallRequest
from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.messages import ToolCall, ToolMessage
from langgraph.types import Command, Overwrite

from reflexion_graph._compat.graphs import has_reducer, written_keys
from reflexion_graph._util.text import paragraphs
from reflexion_graph.actors.conversation import steps_of
from reflexion_graph.components.base import Evaluator, judged_alone
from reflexion_graph.components.calling import (
    EvaluatorLike,
    Looks,
    as_evaluator,
    confirmed,
    name_of,
    outcome_of,
    traced,
)
from reflexion_graph.dual import setting
from reflexion_graph.engine.budget import BudgetTracker, counted, emit, run_metered
from reflexion_graph.engine.state import Run
from reflexion_graph.errors import EvaluatorError, InputError, unknown_name
from reflexion_graph.events import Guarded
from reflexion_graph.middleware.calls import (
    NOTE,
    PASSED_WITH,
    WITHHELD,
    NotStarted,
    ToolResult,
    effective_arguments,
    guarded_arguments,
    misfit,
    reply_to,
    tool_name,
    with_changes,
)
from reflexion_graph.middleware.once import Once, OnceRules, sharing_journal
from reflexion_graph.middleware.streams import hidden, reviewed_privately
from reflexion_graph.middleware.turn import Turn
from reflexion_graph.prompts import render, using_prompts
from reflexion_graph.reflection.reflector import feedback_of
from reflexion_graph.types import Draft, Json, Task, Verdict

ToolHandler = Callable[[ToolCallRequest], Awaitable[ToolResult]]

_NOT_UNDONE = {"messages", "structured_response", "jump_to", "result"}

_innermost: ContextVar["_StartWatcher"] = ContextVar("reflexion_tool_watcher")


class ToolRules:
    """Applies `once` and `guards` to the agent's tool calls."""

    def __init__(
        self, once: Once, guards: Mapping[str, EvaluatorLike], *, streams_drafts: bool
    ) -> None:
        if not isinstance(guards, Mapping):
            raise InputError('guards maps each tool\'s name to its evaluator: {"refund": check}.')
        self.guards = {tool_name(tool): as_evaluator(guard) for tool, guard in guards.items()}
        self._once, self._streams_drafts = OnceRules(once), streams_drafts

    def rules_of(self, tool: str) -> set[str]:
        """The kinds of rule that a tool has: "guard", "once", both or neither."""
        kinds: dict[str, Collection[str]] = {"guard": self.guards, "once": self._once.keys}
        return {kind for kind, tools in kinds.items() if tool in tools}

    def not_among(self, tools: Sequence[Any]) -> list[str]:
        """The tools that have a rule here, and are not among these."""
        return sorted({*self._once.keys, *self.guards} - {getattr(t, "name", None) for t in tools})

    async def call_outside_attempt(
        self, request: ToolCallRequest, handler: ToolHandler
    ) -> ToolResult:
        """Run a call that the model did not make. A guarded one is refused, as there is no task."""
        with suppress(NotStarted, SubagentRefused), _StartWatcher(request, self).watching():
            if request.tool_call["name"] not in self.guards:
                return await handler(request)
        return reply_to(request.tool_call, render("guard_unasked"), status="error")

    async def call(self, turn: Turn, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        """The result of a call, whether or not the tool was run for it."""
        # A misspelt name would leave its tool unguarded, so no tool runs until it is right.
        tools = {tool.name: tool for tool in request.runtime.tools}
        for name in turn.state.get("unknown_tools", []):
            if name not in tools:
                raise unknown_name("tool in `once` or `guards`:", name, tools)
        marks: Json = {}
        try:
            result = await self._checked(turn, request, handler, marks)
        except NotStarted as change:
            # Inner middleware has edited the call, as a reviewer may. That call is judged too.
            tool: Any = tools.get(change.call["name"], request.tool)
            request = request.override(tool_call=change.call, tool=tool)
            marks.clear()
            try:
                result = await self._checked(turn, request, handler, {})
            except NotStarted:
                result = _rejected(turn, request.tool_call, render("guard_overruled"))
        if request.tool and request.tool.return_direct:  # Its result is a draft, not yet passed.
            marks = {WITHHELD: [request.tool_call["id"]]}
        return with_changes(result, turn.changes, marks)

    async def _checked(
        self, turn: Turn, request: ToolCallRequest, handler: ToolHandler, marks: Json
    ) -> ToolResult:
        with using_prompts(Run.of(turn.loop).prompts):
            if instead := await self._once.screen(turn, request):
                return instead
            if (guard := self.guards.get(request.tool_call["name"])) is not None:
                with hidden(unless=self._streams_drafts):
                    call = await _judge(guard, turn, request)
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
                with _StartWatcher(request, self).watching():
                    result = await handler(request)
            except SubagentRefused as refusal:
                if refusal.rules is not self:  # This agent is the subagent, so its parent answers.
                    raise
                result = _rejected(turn, request.tool_call, str(refusal))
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


class SubagentRefused(Exception):
    """A subagent has called a tool without the rules that its parent has for that tool."""

    def __init__(self, tool: str, rules: ToolRules) -> None:
        super().__init__(render("subagent_refused", tool=tool))
        self.rules = rules


class _StartWatcher(BaseCallbackHandler):
    run_inline = raise_error = True
    ignore_llm = ignore_chat_model = ignore_chain = ignore_retriever = ignore_custom_event = True

    def __init__(self, request: ToolCallRequest, rules: ToolRules) -> None:
        callbacks = request.runtime.config["callbacks"]
        assert isinstance(callbacks, BaseCallbackManager), "a node's config holds a manager"
        self._call, self._tool, self._rules = request.tool_call, request.tool, rules
        self._callbacks, self._node_run = callbacks, callbacks.parent_run_id

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Raise `NotStarted` if this call has been changed, or `SubagentRefused` from inside it."""
        # It comes first, so that no stream or tracer hears of a tool that does not start.
        self._callbacks.handlers.insert(0, self)
        self._callbacks.inheritable_handlers.insert(0, self)
        try:
            with setting(_innermost, self):
                yield
        finally:
            self._callbacks.remove_handler(self)

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, **about: Any) -> None:
        name, parent = serialized["name"], about.get("parent_run_id")
        # A call with no id comes from the developer's own code, and not from a model.
        if not (rules := self._rules.rules_of(name)) or about.get("tool_call_id") is None:
            return
        if parent != self._node_run:
            inner = _innermost.get(self)
            if parent != inner._node_run or not rules <= inner._rules.rules_of(name):
                raise SubagentRefused(name, self._rules)
        elif "guard" in rules:
            given = about.get("inputs") or {}
            passed = effective_arguments(self._tool, self._call["args"])
            if name != self._call["name"] or effective_arguments(self._tool, given) != passed:
                raise NotStarted({**self._call, "name": name, "args": given})


async def _judge(guard: Evaluator, turn: Turn, request: ToolCallRequest) -> ToolCall | ToolMessage:
    """The call to run, or the message that says that it was rejected."""
    call, name = request.tool_call, request.tool_call["name"]
    task, question = Task.load(turn.task()), render("guard", tool=name)
    about = Task(
        prompt=paragraphs(task.prompt, question),
        metadata=task.metadata,
        messages=task.messages,
        state=task.state,
    )
    draft = Draft(
        output=guarded_arguments(request.tool, call["args"]),
        steps=steps_of(turn.transcript()),
        metadata={"tool": name},
    )
    # Asking again after a rejection must not get a call through on a judge's noise.
    rejections = len(turn.state.get("rejections", {}))
    looks = Looks(needed=2, number=2 * rejections) if rejections else Looks()
    work = judged_alone(guard, about, draft, partial(confirmed, guard, looks=looks))
    work = traced(f"guard {name}", work, outcome_of, role="evaluator", attempt=turn.attempt)
    limits, pinned = BudgetTracker(turn.loop).limits(), not guard.thread_safe
    with reviewed_privately(lambda asked: _call_alone(asked, name, question)):
        done = await run_metered(
            "evaluator", name_of(guard), work, limits, turn.attempt, same_thread=pinned
        )
    turn.step({"ledger": [done.usage]})
    if isinstance(done.fault, EvaluatorError) and (why := misfit(request.tool, call["args"])):
        return _rejected(turn, call, why)  # The model's arguments made the guard crash.
    if done.fault:
        raise done.fault
    verdict = done.value or Verdict(passed=False, feedback=render("guard_out_of_time"))
    emit(Guarded(type="guarded", attempt=turn.attempt, tool=name, verdict=verdict.dump()))
    if verdict.passed is None:
        return _rejected(turn, call, paragraphs(render("guard_undecided"), verdict.feedback))
    if not verdict.passed:
        return _rejected(turn, call, feedback_of(verdict))
    if verdict.edited is None:
        return call
    if not isinstance(verdict.edited, dict):
        raise EvaluatorError(f"The guard of {name!r} must give a dict of arguments as `edited`.")
    return {**call, "args": verdict.edited}


def _rejected(turn: Turn, call: ToolCall, feedback: str) -> ToolMessage:
    """The thread is told only that the call did not run. The model is told why."""
    message = reply_to(call, render("guard_rejected"), status="error")
    turn.set({"rejections": {str(message.id): feedback}})
    return message


def _call_alone(request: Any, tool: str, question: str) -> Any:
    """`Person`'s question without the conversation and the steps, which may hold rejected text."""
    if not isinstance(request, dict) or "answer_with" not in request:
        return request
    keys = request.keys() & {"question", "draft", "answer_with", "error"}
    return {key: request[key] for key in sorted(keys)} | {"task": question, "tool": tool}
