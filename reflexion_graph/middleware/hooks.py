"""The hooks through which an agent plays the actor.

A draft is judged inside the agent's model node, which then returns the accepted answer or an empty
placeholder. So other middleware sees each answer that the user gets, and no stream sees the rest.
`after_agent` takes the placeholder out and sends the agent round again.
"""

import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Annotated, Any, Literal, NotRequired

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    hook_config,
)
from langchain.agents.middleware.types import OmitFromInput, OmitFromOutput
from langchain_core.messages import AIMessage, BaseMessage, RemoveMessage, ToolMessage
from langgraph.channels import BinaryOperatorAggregate, UntrackedValue
from langgraph.config import get_config
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.types import Command

from reflexion_graph import dual
from reflexion_graph.actors.agent_model import AgentReply, Handler
from reflexion_graph.adapters import EvaluatorLike
from reflexion_graph.engine.state import Run
from reflexion_graph.engine.steps import Engine, Prices
from reflexion_graph.errors import InputError, ReflexionError, unknown_name
from reflexion_graph.memory.protocol import Memory
from reflexion_graph.middleware.driver import Driver, OnFail, TaskFields, labelled
from reflexion_graph.middleware.streams import progress_only
from reflexion_graph.middleware.tools import (
    Once,
    ToolRules,
    finished_results,
    state_left_by,
    with_changes,
)
from reflexion_graph.middleware.turn import Turn, decode, encode, merge_turn
from reflexion_graph.options import suggests_options
from reflexion_graph.prompts import using_prompts
from reflexion_graph.reflection import ReflectorLike, Window
from reflexion_graph.strategies import Strategy
from reflexion_graph.types import Budget, Json, Result, Task
from reflexion_graph.unstable import (
    DeltaChannel,
    PrivateStateAttr,
    read_state,
    using_config,
    without_streams,
    write_state,
)


def _latest(old: Any, new: Any) -> Any:
    return new


# It starts as `None`, which tells it from an agent's own key of that name. Parallel subagents
# may all write it at once.
_RESULT = BinaryOperatorAggregate[Any](type(None), _latest)
_TURN = DeltaChannel[Any](merge_turn, snapshot_frequency=200)
_UNSAVED = UntrackedValue[Any](object, guard=False)


class _State(AgentState[Any]):
    result: NotRequired[Annotated[Json | None, OmitFromInput, _RESULT]]
    reflexion_result: NotRequired[Annotated[Json | None, OmitFromInput, _latest]]
    """Holds the result where the agent has a key `result` of its own."""
    rubric: NotRequired[Annotated[Any, OmitFromOutput]]
    reflexion: NotRequired[Annotated[Json, PrivateStateAttr, _TURN]]
    """A `TurnState`, empty between turns."""
    reflexion_error: NotRequired[Annotated[Any, PrivateStateAttr, UntrackedValue(object)]]
    """On its way out of the model node, where other middleware would take it for the model's."""
    reflexion_unsaved: NotRequired[Annotated[Any, PrivateStateAttr, _UNSAVED]]
    """Changes to the turn by a model call that failed, for when other middleware goes on."""


class ReflexionMiddleware(AgentMiddleware[_State, Any, Any]):
    """Check an agent's answer, and have the agent try again until it passes or the budget is spent.

    The thread gets every tool call and the best answer, and no critique. The output has a `result`.
    The arguments are those of `create_reflexion`; `reflector` defaults to the agent's own model.

    Args:
        task: More fields for the task, such as `{"checks": [...]}`, or a function from the
            agent's state to those. The prompt is the conversation, unless they give one.
        stream: "accepted" streams only the answer that the user gets. "drafts" streams every
            draft, reflection and judge's reply as it is written.
        once: Tools for which, within a turn, a repeated call gets the first call's result. A dict
            names the arguments that make two calls the same.
        guards: An evaluator for a tool, by name. A call that it rejects does not run.
        on_fail: The reply when nothing passed, or a function from the `Result` to it.
    """

    state_schema = _State

    @suggests_options
    def __init__(
        self,
        evaluator: EvaluatorLike,
        reflector: ReflectorLike | None = None,
        *,
        task: TaskFields | None = None,
        strategy: str | Strategy = "auto",
        budget: Budget | None = None,
        memory: Memory | None = None,
        window: Window | int = 3,
        prompts: Mapping[str, str] | None = None,
        prices: Prices | None = None,
        stream: Literal["accepted", "drafts"] = "accepted",
        once: Once = (),
        guards: Mapping[str, EvaluatorLike] | None = None,
        on_fail: OnFail | None = None,
    ) -> None:
        if stream not in ("accepted", "drafts"):
            raise unknown_name("stream", stream, ("accepted", "drafts"))
        if not (on_fail is None or isinstance(on_fail, str) or callable(on_fail)):
            raise InputError(f"on_fail is a reply or a function of the result, not {on_fail!r}.")
        engine = Engine(
            (),
            evaluator,
            reflector,
            strategy=strategy,
            budget=budget,
            memory=memory,
            window=window,
            prompts=prompts,
            prices=prices,
            conversations=True,
        )
        self._driver = Driver(engine, task or {}, on_fail)
        self._rules = ToolRules(once, guards or {})
        self._shows_drafts = stream == "drafts"

    def before_agent(self, state: _State, runtime: Any) -> Json:
        """Clear what an earlier turn left, if that ended on an error."""
        key = _result_key(state)
        update: Json = {key: None} if state.get(key) else {}
        if turn := state.get("reflexion"):
            held = Turn(state).state.get("held", []) if "phase" in turn else []
            update |= {"reflexion": None, "messages": _removals(state, held)}
        return update

    async def abefore_agent(self, state: _State, runtime: Any) -> Json:
        return self.before_agent(state, runtime)

    def before_model(self, state: _State, runtime: Any) -> Json:
        return dual.run_sync(self.abefore_model(state, runtime))

    async def abefore_model(self, state: _State, runtime: Any) -> Json:
        turn = Turn(state)
        edits = [*_release_held(state, turn), *finished_results(turn, state["messages"])]
        if turn.phase == "act" and turn.state.get("snapshot") is not None:
            task = Task.load(turn.loop["task"])
            turn.set({"snapshot": await self._driver.engine.evaluator.snapshot(task)})
        return _saved(turn, state) | ({"messages": edits} if edits else {})

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        return dual.run_sync(self.awrap_model_call(request, _blocking(handler)))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Handler) -> Any:
        state = {**request.state, **read_state(["reflexion_unsaved"])}
        turn = Turn(state)
        if turn.phase in (None, "sent"):
            turn.set({"new": True, "phase": "prepare", "result_key": _result_key(request.state)})
        update: Json = {}
        with self._streams():
            try:
                response = await self._respond(turn, request, handler, update)
            except BaseException:
                write_state({"reflexion_unsaved": turn.changes})
                raise
        return ExtendedModelResponse(response, Command(update=update | _saved(turn, state)))

    async def _respond(
        self, turn: Turn, request: ModelRequest[Any], handler: Handler, update: Json
    ) -> ModelResponse[Any]:
        """The model node's response. Only an error of the model's own is raised here."""
        try:
            await self._before_call(turn, request)
        except GraphBubbleUp:
            raise
        except Exception as error:
            update["reflexion_error"] = error
            return _placeholder(turn)
        reply = await self._driver.act(turn, request, handler) if turn.phase == "act" else None
        if reply and reply.open_calls:
            if unknown := self._rules.not_among(request.tools):
                turn.set({"unknown_tools": unknown})
            return reply.response
        try:
            return await self._after_call(turn, request, reply)
        except GraphInterrupt:
            pass  # `after_agent` evaluates again, where a pause does not repeat the model call
        except Exception as error:
            update["reflexion_error"] = error
        return _placeholder(turn, reply)

    async def _before_call(self, turn: Turn, request: ModelRequest[Any]) -> None:
        driver = self._driver
        if turn.phase == "prepare":
            await driver.prepare(turn, request)
        await driver.settle(
            turn, request.state, _history(turn, request.messages), request.model, pause=True
        )
        if turn.phase == "begin":
            await driver.begin(turn, request)
        elif turn.phase == "act" and (reason := driver.must_stop(turn)):
            await driver.stop(turn, reason)

    async def _after_call(
        self, turn: Turn, request: ModelRequest[Any], reply: AgentReply | None
    ) -> ModelResponse[Any]:
        driver = self._driver
        notice = reply is not None and not reply.from_model
        if reply and notice:
            await driver.stop(turn, "error" if reply.model_failed else "interrupted")
        await driver.settle(
            turn, request.state, reply.seen if reply else [], request.model, pause=False
        )
        if turn.phase != "reply":
            if self._shows_drafts and reply and turn.phase == "begin":
                turn.set(
                    {"held": [str(message.id) for message in _with_ids(reply.response.result)]}
                )
                return ModelResponse(reply.response.result)
            return _placeholder(turn, reply)
        result = Result.load(turn.loop["result"])
        if reply and notice and not result.attempts and not (reply.model_failed and driver.on_fail):
            response = ModelResponse[Any]([labelled(m, result) for m in reply.response.result])
        else:
            response = await driver.reply(turn)
        turn.set({"phase": "sent"})
        return response

    def wrap_tool_call(self, request: Any, handler: Callable[..., Any]) -> Any:
        return dual.run_sync(self.awrap_tool_call(request, _blocking(handler)))

    async def awrap_tool_call(self, request: Any, handler: Callable[..., Awaitable[Any]]) -> Any:
        turn, driver, rules = Turn(request.state), self._driver, self._rules
        if turn.phase != "act":
            return await handler(request)
        turn.changes = {}  # an upgrade is left to the next hook, since tools run in parallel

        def task() -> Task:
            return Task.load(driver.task(turn, request.state, request.state["messages"]))

        async with driver.engine.releasing(turn.loop["task"]):
            try:
                with using_prompts(Run.of(turn.loop).prompts), self._streams():
                    rules.check_names(turn, request)
                    allowed = rules.repeat_of(turn, request) or await rules.guard(
                        turn, request, task
                    )
            except ReflexionError as error:
                await driver.engine.fail(turn.loop, error)
                raise
            if isinstance(allowed, ToolMessage):
                return with_changes(allowed, turn.changes)
            return with_changes(await rules.run(turn, allowed, handler), turn.changes)

    @hook_config(can_jump_to=["model"])
    def after_agent(self, state: _State, runtime: Any) -> Any:
        return dual.run_sync(self.aafter_agent(state, runtime))

    @hook_config(can_jump_to=["model"])
    async def aafter_agent(self, state: _State, runtime: Any) -> Any:
        if error := state.get("reflexion_error"):
            raise error
        turn, driver = Turn(state, answered=True), self._driver
        if turn.phase is None:  # other middleware ended the turn before it began
            return {}
        if turn.phase == "sent":
            return _ending(turn, state)
        ours = bool(turn.state.get("held"))
        last = state["messages"][-1]
        direct = not ours and turn.state.get("direct", False) and isinstance(last, ToolMessage)
        notice = not ours and isinstance(last, AIMessage) and not last.tool_calls
        results = finished_results(turn, state["messages"])
        last = next((message for message in results if message.id == last.id), last)
        with self._streams():
            history = _history(turn, state["messages"])
            turn.record(history)
            if direct:
                driver.hold(turn, [last])
            elif not ours and turn.phase in ("begin", "act"):
                await driver.stop(turn, "interrupted")
            await driver.settle(turn, state, history, pause=True)
        edits = [*results, *_release_held(state, turn)]
        if turn.phase == "reply":
            result = Result.load(turn.loop["result"])
            best = result.best
            if direct and best and best.id == result.attempts[-1].id:
                stands = best.verdict.edited is None and (
                    best.verdict.settled or not driver.on_fail
                )
            else:
                stands = notice and not result.attempts and not driver.on_fail
            deliveries = turn.state.get("deliveries", 0)
            if stands or deliveries == 2:
                return _ending(turn, state) | {"messages": [*results, labelled(last, result)]}
            # The reply goes through the model node, so that other middleware sees it.
            turn.set({"deliveries": deliveries + 1})
            edits += _removals(state, [str(last.id)] if notice else [])
            if deliveries:  # a call limit barred the way, although no model is to be called
                return Command(update={"messages": edits} | _saved(turn, state), goto="model")
        return {"messages": edits, "jump_to": "model"} | _saved(turn, state)

    def _streams(self) -> AbstractContextManager[None]:
        if self._shows_drafts:
            return nullcontext()
        return using_config(without_streams(get_config(), progress_only))


def _saved(turn: Turn, state: Mapping[str, Any]) -> Json:
    """The update that stores a hook's changes to the turn."""
    update: Json = {"reflexion": turn.changes} if turn.changes else {}
    return update | ({"reflexion_unsaved": None} if state.get("reflexion_unsaved") else {})


def _placeholder(turn: Turn, reply: AgentReply | None = None) -> ModelResponse[Any]:
    """An empty reply that ends the agent's loop. Without one, hooks would act on an older reply."""
    message = AIMessage("", id=f"reflexion-{uuid.uuid4()}")
    turn.set({"held": [str(message.id)]})
    if reply and turn.phase in ("submit", "judge"):
        turn.set({"history": encode(reply.seen)})
    return ModelResponse([message])


def _with_ids(messages: Sequence[BaseMessage]) -> Sequence[BaseMessage]:
    for message in messages:
        message.id = message.id or str(uuid.uuid4())
    return messages


def _release_held(state: _State, turn: Turn) -> list[BaseMessage]:
    held = turn.state.get("held", [])
    if held:
        turn.set({"held": []})
    return _removals(state, held)


def _removals(state: _State, ids: Sequence[str]) -> list[BaseMessage]:
    return [RemoveMessage(id=m.id) for m in state["messages"] if m.id and m.id in ids]


def _history(turn: Turn, thread: Sequence[BaseMessage]) -> Sequence[BaseMessage]:
    """What the model saw before it wrote the draft that is waiting, if there is one."""
    stored = turn.state.get("history")
    return decode(stored) if stored else thread


def _ending(turn: Turn, state: _State) -> Json:
    """The last update of a turn: its result, and the agent's state as the best attempt left it."""
    result = turn.loop["result"] or {}
    restored = state_left_by(turn, result["best_id"]) if result["best_id"] else {}
    key = (
        "result"
        if turn.state["result_key"] == _result_key(state) == "result"
        else "reflexion_result"
    )
    return restored | _saved(turn, state) | {key: result, "reflexion": None}


def _result_key(state: Mapping[str, Any]) -> str:
    """`result`, unless the agent has a key of that name."""
    value = state.get("result", ...)
    ours = value is None or (
        isinstance(value, dict) and {"stop_reason", "attempts"} <= value.keys()
    )
    return "result" if ours else "reflexion_result"


def _blocking(handler: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    return lambda request: dual.offload(handler, request)
