"""The agent's tool calls: judging one before it runs, not repeating one, and undoing its writes."""

import uuid
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from langchain.tools.tool_node import ToolCallRequest
from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage
from langgraph.types import Command, Overwrite
from typing_extensions import TypedDict

from reflexion_graph.actors.conversation import steps_of
from reflexion_graph.adapters import EvaluatorLike, as_evaluator, name_of
from reflexion_graph.engine.budget import BudgetTracker, counted, emit, run_metered, traced
from reflexion_graph.errors import InputError, unknown_name
from reflexion_graph.events import Guarded
from reflexion_graph.middleware.turn import Turn, TurnState
from reflexion_graph.prompts import render
from reflexion_graph.reflection import feedback_of
from reflexion_graph.replay import checkpointed
from reflexion_graph.text import paragraphs
from reflexion_graph.types import Draft, Json, Task, Verdict
from reflexion_graph.unstable import has_reducer, written_keys

ToolResult = ToolMessage | Command[Any]
ToolHandler = Callable[[ToolCallRequest], Awaitable[ToolResult]]
Once = Collection[str] | Mapping[str, Sequence[str]]

_USAGE = "reflexion_entry"
_SAME_AS = "reflexion_same_as"
_NOT_UNDONE = {"messages", "structured_response", "jump_to", "result"}


class _CallMemo(TypedDict):
    call: dict[str, Any]


class ToolRules:
    """`once` and `guards`."""

    def __init__(self, once: Once, guards: Mapping[str, EvaluatorLike]) -> None:
        names = [once] if isinstance(once, str) else once
        self._once: dict[str, Sequence[str] | None] = {_name(tool): None for tool in names}
        if isinstance(once, Mapping):
            self._once = {_name(t): [by] if isinstance(by, str) else by for t, by in once.items()}
        if not isinstance(guards, Mapping):
            raise InputError('guards maps each tool\'s name to its evaluator: {"refund": check}.')
        self._guards = {_name(tool): as_evaluator(guard) for tool, guard in guards.items()}

    def not_among(self, tools: Sequence[Any]) -> list[str]:
        """The tools that have a rule here, and are not among these."""
        return sorted({*self._once, *self._guards} - {getattr(t, "name", None) for t in tools})

    def check_names(self, turn: Turn, request: ToolCallRequest) -> None:
        """A misspelt name would leave its tool unguarded, so no tool runs until it is right."""
        known = [tool.name for tool in request.runtime.tools]
        for name in turn.state.get("unknown_tools", []):
            if name not in known:
                raise unknown_name("tool in `once` or `guards`:", name, known)
        arguments = self._once.get(request.tool_call["name"]) or []
        for name in arguments:
            if request.tool and name not in request.tool.args:
                raise unknown_name(f"argument of {request.tool.name}:", name, request.tool.args)

    def repeat_of(self, turn: Turn, request: ToolCallRequest) -> ToolMessage | None:
        """The result for a call that repeats an earlier one of a `once` tool."""
        call = request.tool_call
        if call["name"] not in self._once:
            return None
        transcript = turn.transcript(request.state["messages"])
        for attempt, earlier, result in _calls_before(call, transcript, turn.state["asked"]):
            keys = self._once[call["name"]]
            if keys is None:
                # A new attempt often rewords the same action. Its target comes first, as a rule.
                names = list(request.tool.args if request.tool else call["args"])
                keys = names[:1] if attempt != turn.attempt else [*call["args"], *earlier["args"]]
            same = all(call["args"].get(key) == earlier["args"].get(key) for key in keys)
            if earlier["name"] != call["name"] or not same or (result and result.status == "error"):
                continue
            if result is None:  # that call is running now, so `finished_results` fills this in
                pending = {_SAME_AS: earlier["id"]}
                return _message(call, render("once_parallel"), response_metadata=pending)
            if earlier["args"] == call["args"]:
                return _message(call, result.content)
            return _message(call, render("once", arguments=earlier["args"], result=result.text))
        return None

    async def guard(
        self, turn: Turn, request: ToolCallRequest, task: Callable[[], Task]
    ) -> ToolCallRequest | ToolMessage:
        """The call to run, or the message that says that it was rejected."""
        call = request.tool_call
        if (guard := self._guards.get(call["name"])) is None:
            return request
        about = task()
        prompt = paragraphs(about.prompt, render("guard", tool=call["name"]))
        metadata = {key: value for key, value in about.metadata.items() if key != "rubric"}
        about = Task(prompt=prompt, metadata=metadata, messages=about.messages, state=about.state)
        steps = steps_of(turn.transcript())
        draft = Draft(output=call["args"], steps=steps, metadata={"tool": call["name"]})
        work = traced(
            "evaluator",
            turn.attempt,
            guard.acall(about, draft),
            lambda verdict: {"passed": verdict.passed, "score": verdict.score},
            name=f"guard {call['name']}",
        )
        limits = BudgetTracker(turn.loop).limits()
        done = await run_metered(
            "evaluator",
            name_of(guard),
            work,
            limits,
            turn.attempt,
            same_thread=not guard.thread_safe,
        )
        turn.step({"ledger": [done.usage]})
        if done.fault:
            raise done.fault
        verdict = done.value or Verdict(passed=False, feedback=render("guard_out_of_time"))
        emit(
            Guarded(type="guarded", attempt=turn.attempt, tool=call["name"], verdict=verdict.dump())
        )
        if not verdict.settled:
            message = _message(call, render("guard_rejected"), status="error")
            turn.set({"rejections": {str(message.id): feedback_of(verdict)}})
            return message
        if verdict.edited is not None:
            return request.override(tool_call={**call, "args": verdict.edited})
        return request

    async def run(self, turn: Turn, request: ToolCallRequest, handler: ToolHandler) -> ToolResult:
        """Run the tool, count its time and tokens, and note the state that it writes."""

        async def call() -> _CallMemo:
            return {"call": {"result": await handler(request)}}

        with counted("actor", BudgetTracker(turn.loop).limits(), turn.attempt) as usage:
            once = request.tool_call["name"] in self._once
            memo = (await checkpointed(_CallMemo, call))[0] if once else await call()
        turn.step({"ledger": [usage]})
        result: ToolResult = memo["call"]["result"]
        if turn.loop["attempts"]:  # only an earlier attempt can want the old values back
            update = result.update if isinstance(result, Command) else None
            for key in written_keys().union(update if isinstance(update, Mapping) else ()):
                entry = f"{turn.attempt} {key}"
                ours = key in _NOT_UNDONE - _own_keys(turn) or key.startswith("reflexion")
                if not ours and entry not in turn.state.get("undo", {}):
                    turn.set({"undo": {entry: request.state.get(key)}})
        return result


def _own_keys(turn: Turn) -> set[str]:
    return {"result"} - {turn.state["result_key"]}


def state_left_by(turn: Turn, winner: str) -> Json:
    """An update that takes back what the tools of later attempts wrote to the agent's state."""
    values: Json = {}
    for entry, value in turn.state.get("undo", {}).items():
        attempt, _, key = entry.partition(" ")
        if int(attempt) > int(winner):
            values.setdefault(key, value)
    return {key: Overwrite(value) if has_reducer(key) else value for key, value in values.items()}


def with_changes(result: ToolResult, changes: TurnState) -> ToolResult:
    """A tool's result that also carries the changes to the turn.

    Other middleware expects a plain message from a plain tool, so usage rides on the message.
    """
    command = result if isinstance(result, Command) else Command(update={"messages": [result]})
    if not isinstance(command.update, Mapping) or command.graph is not None:
        return result
    messages = command.update.get("messages")
    carrier = next((m for m in messages or [] if isinstance(m, ToolMessage)), None)
    if carrier is not None and changes.keys() == {"loop"}:
        carrier.response_metadata[_USAGE] = changes["loop"]["ledger"]
        return result
    return replace(command, update={**command.update, "reflexion": changes}) if changes else result


def finished_results(turn: Turn, messages: Sequence[BaseMessage]) -> list[ToolMessage]:
    """Count the usage that tool messages carry, and return copies of them without our marks.

    A call that repeated another in the same message gets that one's result here.
    """
    results = {m.tool_call_id: m for m in messages if isinstance(m, ToolMessage)}
    finished = []
    for message in (m for m in messages if isinstance(m, ToolMessage)):
        metadata = dict(message.response_metadata)
        usage, same_as = metadata.pop(_USAGE, None), metadata.pop(_SAME_AS, None)
        if usage and turn.phase is not None:
            turn.step({"ledger": usage if isinstance(usage, list) else [usage]})
        if usage or same_as:
            source = results.get(same_as, message)
            fields = {"content": source.content, "status": source.status}
            finished.append(message.model_copy(update=fields | {"response_metadata": metadata}))
    return finished


def _calls_before(
    call: ToolCall, transcript: Sequence[BaseMessage], attempts: Mapping[str, str]
) -> Iterator[tuple[str, ToolCall, ToolMessage | None]]:
    """Each earlier call of the turn, with its attempt's id and its result if it has one yet."""
    starts = [n for n, message in enumerate(transcript) if isinstance(message, AIMessage)]
    for start, end in zip(starts, [*starts[1:], None], strict=True):
        asked = transcript[start]
        results = {m.tool_call_id: m for m in transcript[start:end] if isinstance(m, ToolMessage)}
        for earlier in asked.tool_calls if isinstance(asked, AIMessage) else []:
            if end is None and earlier["id"] == call["id"]:
                return
            result = results.get(earlier["id"] or "")
            if result or end is None:
                yield attempts[asked.id or ""], earlier, result


def _message(call: ToolCall, content: Any, **fields: Any) -> ToolMessage:
    return ToolMessage(
        content, tool_call_id=call["id"], name=call["name"], id=str(uuid.uuid4()), **fields
    )


def _name(tool: object) -> str:
    return tool if isinstance(tool, str) else name_of(tool)
