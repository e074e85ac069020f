"""The hooks through which an agent plays the actor. Each hook is a node of the agent's graph.

    model          writes a draft, holds it back, and adds an empty placeholder to the thread
    after_model    takes the placeholder out, judges the draft, and sends the agent round again
    before_model   reflects before a retry, or tells the memory how the turn went
    model          writes the next draft, or adds the reply to the thread without calling a model
    after_agent    writes the result

The reply goes through the model node so that all other middleware sees it, in whatever order.
"""

import json
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Annotated, Any, Literal, NotRequired

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    hook_config,
)
from langchain.agents.middleware.types import OmitFromInput, OmitFromOutput, PrivateStateAttr
from langchain_core.messages import AIMessage, BaseMessage, RemoveMessage, ToolMessage
from langgraph.channels import BinaryOperatorAggregate, DeltaChannel, UntrackedValue
from langgraph.config import get_config
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command

from reflexion_graph import dual
from reflexion_graph.actors.agent.model import AgentReply, Handler
from reflexion_graph.actors.conversation import plain_json
from reflexion_graph.components.calling import EvaluatorLike
from reflexion_graph.engine.steps import Engine, Prices
from reflexion_graph.errors import InputError, ReflexionError, suggests_options, unknown_name
from reflexion_graph.memory.protocol import Memory
from reflexion_graph.middleware.calls import WITHHELD, finished_results, released
from reflexion_graph.middleware.driver import (
    Driver,
    OnFail,
    TaskFields,
    best_draft,
    chosen,
    labelled,
    reply_of,
)
from reflexion_graph.middleware.messages import PLACEHOLDER, only_open_calls, without_text
from reflexion_graph.middleware.once import Once
from reflexion_graph.middleware.streams import announce, hidden
from reflexion_graph.middleware.tools import ToolRules, state_left_by
from reflexion_graph.middleware.turn import Phase, Turn, merge_turn, result_key
from reflexion_graph.reflection.reflector import ReflectorLike, Window
from reflexion_graph.strategies import Strategy
from reflexion_graph.types import Budget, Json, Result

_CALL_COUNTS = ("thread_model_call_count", "run_model_call_count")
"""The state of `ModelCallLimitMiddleware`, which counts passes through the model node."""
_NEEDS_MODEL: tuple[Phase, ...] = ("begin", "remember")
"""The phases that may ask the agent's model for a reflection or a lesson."""
_CLEARED = {"reflexion": None, "reflexion_scratch": None}


def _latest(old: Any, new: Any) -> Any:
    return new


# It starts as `None`, which tells it from an agent's own key of that name. Parallel subagents
# may all write it at once.
_RESULT = BinaryOperatorAggregate[Any](type(None), _latest)
_TURN = DeltaChannel[Any](merge_turn, snapshot_frequency=200)
_SCRATCH = UntrackedValue[Any](object, guard=False)


class _State(AgentState[Any]):
    result: NotRequired[Annotated[Json | None, OmitFromInput, _RESULT]]
    reflexion_result: NotRequired[Annotated[Json | None, OmitFromInput, _latest]]
    """Holds the result where the agent has a key `result` of its own."""
    rubric: NotRequired[Annotated[Any, OmitFromOutput]]
    reflexion: NotRequired[Annotated[Json, PrivateStateAttr, _TURN]]
    """A `TurnState`, empty between turns."""
    reflexion_scratch: NotRequired[Annotated[Any, PrivateStateAttr, _SCRATCH]]
    """A `Scratch`, which is never checkpointed."""


class ReflexionMiddleware(AgentMiddleware[_State, Any, Any]):
    """Check an agent's answer, and have the agent try again until it passes or the budget is spent.

    The thread gets every tool call and the answer that passed, and no critique.
    The output has a `result`. The arguments are those of `create_reflexion`, and `reflector`
    defaults to the agent's own model.

    Args:
        task: More fields for the task, such as `{"checks": [...]}`, or a function from the
            agent's state to those. The prompt is the conversation, unless they give one.
        stream: "accepted" streams only the answer that the user gets. "drafts" streams every
            draft, reflection and judge's reply as it is written.
        once: Tools for which, within a turn, a repeated call gets the first call's result. A dict
            names the arguments that make two calls the same.
        guards: An evaluator for a tool, by name. A call runs only if it passes.
        on_fail: The reply when nothing passed, or a function from the `Result` to it. By default
            it is an apology. With `best_draft`, the best of the failed drafts is sent.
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
        give_up: bool = False,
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
            give_up=give_up,
            conversations=True,
        )
        self._driver = Driver(engine, task or {})
        self._streams_drafts = stream == "drafts"
        self._rules = ToolRules(once, guards or {}, streams_drafts=self._streams_drafts)
        self._on_fail = on_fail

    @asynccontextmanager
    async def _working(self, turn: Turn) -> AsyncIterator[None]:
        """Hide the block's model calls from streams. If it ends the run, restore the best state."""
        async with self._driver.engine.leaving_best(lambda: turn.state.get("loop", {})):
            with hidden(unless=self._streams_drafts):
                yield

    def before_agent(self, state: _State, runtime: Any) -> Json:
        """Start a turn, and clear what an earlier one left if it ended on an error."""
        turn = Turn({**state, **_CLEARED})
        turn.start()
        key = turn.state["result_key"]
        update: Json = {key: None} if state.get(key) else {}
        if held := _removals(state, (state.get("reflexion") or {}).get("held", [])):
            update["messages"] = held
        return update | turn.update()

    def before_model(self, state: _State, runtime: Any) -> Json:
        return dual.run_sync(self.abefore_model(state, runtime))

    async def abefore_model(self, state: _State, runtime: Any) -> Json:
        turn = _turn_of(state)
        results = finished_results(turn, state["messages"])
        if turn.phase in (None, "sent"):  # Other middleware has asked for another reply.
            turn.start()
        async with self._working(turn):
            if turn.phase == "act":
                await self._driver.after_tools(turn)
            await self._driver.proceed(turn)
        edits = [*results, *_release_held(turn)]
        return turn.update() | ({"messages": edits} if edits else {})

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        return dual.run_sync(self.awrap_model_call(request, partial(dual.offload, handler)))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Handler) -> Any:
        """Only the model's own error is raised here, where other middleware would retry it."""
        state: Mapping[str, Any] = request.state
        turn = Turn(state)
        if turn.phase in (None, "sent"):
            turn.start()
        turn.scratch.model = request.model
        turn.set({"passes": turn.state.get("passes", 0) + 1})
        turn.set({"model_calls": turn.state.get("model_calls", state.get(_CALL_COUNTS[0], 0))})
        response, counts = None, {}
        try:
            async with self._working(turn):
                if turn.phase == "prepare":
                    await _deferring_errors(turn, self._driver.start(turn, request))
                if turn.phase == "act":
                    turn.set({"model_calls": state.get(_CALL_COUNTS[0], 0) + 1})
                    reply = await self._driver.act(turn, request, handler)
                    response = await _deferring_errors(turn, self._take(turn, request, reply))
                elif turn.phase == "reply":
                    response = await _deferring_errors(turn, reply_of(turn, self._on_fail))
                    if response is not None:
                        turn.set({"phase": "sent"})
                        counts = _call_counts(turn)
        finally:
            if turn.phase != "sent":
                turn.scratch.unsaved = turn.changes
        if response is None:
            response = _placeholder(turn)
        elif not self._streams_drafts:
            for message in (m for m in response.result if isinstance(m, AIMessage)):
                await announce(get_config()["callbacks"], message)
        return ExtendedModelResponse(response, Command(update=turn.update() | counts))

    async def _take(
        self, turn: Turn, request: ModelRequest[Any], reply: AgentReply | None
    ) -> ModelResponse[Any] | None:
        """The part of the model's reply that goes into the thread at once."""
        driver = self._driver
        if reply is None:
            return None
        if reply.open_calls:
            return self._calls_of(turn, reply, request.tools)
        if not reply.is_notice:
            await driver.submit(turn)
            return None
        await driver.stop(turn, "error")
        result = Result.load(turn.loop["result"])
        if not self._notice_stands(result):
            return None
        turn.set({"phase": "sent"})
        return ModelResponse([labelled(message, result) for message in reply.response.result])

    def _calls_of(self, turn: Turn, reply: AgentReply, tools: Sequence[Any]) -> ModelResponse[Any]:
        """The messages that make a reply's tool calls. Calls that have yet to pass are marked."""
        if unknown := self._rules.not_among(tools):
            turn.set({"unknown_tools": unknown})
        asking, *rest = only_open_calls(reply.response.result)
        asking.id = asking.id or str(uuid.uuid4())
        direct = {tool.name for tool in tools if getattr(tool, "return_direct", False)}
        turn.set({"asked": {asking.id: turn.attempt}, "direct": direct >= set(reply.open_calls)})
        calls = asking.tool_calls if isinstance(asking, AIMessage) else []
        if withheld := [c["id"] for c in calls if c["name"] in {*direct, *self._rules.guards}]:
            asking.response_metadata[WITHHELD] = withheld
        if asking.text and not self._streams_drafts:  # Only the model sees this text again.
            turn.set({"asides": {asking.id: json.dumps(plain_json(asking.content))}})
            asking = without_text(asking)
        return ModelResponse([asking, *rest])

    @hook_config(can_jump_to=["model"])
    def after_model(self, state: _State, runtime: Any) -> Json:
        return dual.run_sync(self.aafter_model(state, runtime))

    @hook_config(can_jump_to=["model"])
    async def aafter_model(self, state: _State, runtime: Any) -> Json:
        turn = _turn_of(state)
        if not (held := turn.state.get("held")):
            return turn.update()
        # Outer middleware may have rewritten the placeholder as a new message.
        if isinstance(last := state["messages"][-1], AIMessage) and last.id not in held:
            turn.set({"held": [*held, str(last.id)]})
        async with self._working(turn):
            await _deferring_errors(turn, self._driver.proceed(turn, until=_NEEDS_MODEL))
        return self._round_again(turn, _release_held(turn))

    def wrap_tool_call(self, request: Any, handler: Callable[..., Any]) -> Any:
        return dual.run_sync(self.awrap_tool_call(request, partial(dual.offload, handler)))

    async def awrap_tool_call(self, request: Any, handler: Callable[..., Awaitable[Any]]) -> Any:
        turn, driver = Turn(request.state), self._driver
        if turn.phase != "act":
            return await self._rules.call_outside_attempt(request, handler)
        turn.changes = {}  # Tools run in parallel, so the next hook stores any upgrade of the turn.
        if turn.scratch.undone or turn.scratch.model is None:  # A resumed run has seen no model.
            await driver.take_up_attempt(turn)
        work = self._rules.call(turn, request, handler)
        if turn.state.get("snapshot") and getattr(request.tool, "coroutine", ...) is None:
            # A cancelled tool that blocks would go on in its thread, and edit after the restore.
            work = dual.either(dual.run_sync, dual.uninterrupted, work)
        known = turn.loop
        async with driver.engine.leaving_best(lambda: known):
            try:
                return await work
            except ReflexionError as error:
                turn.scratch.undone = True
                await driver.engine.fail(turn.loop, error)
                raise
            except Exception:
                # Other middleware may handle the error, so the work of parallel calls must stay.
                if len(getattr(request.state["messages"][-1], "tool_calls", ())) > 1:
                    known = {"task": known["task"]}
                turn.scratch.undone = "run" in known
                raise

    @hook_config(can_jump_to=["model"])
    def after_agent(self, state: _State, runtime: Any) -> Any:
        return dual.run_sync(self.aafter_agent(state, runtime))

    @hook_config(can_jump_to=["model"])
    async def aafter_agent(self, state: _State, runtime: Any) -> Any:
        turn = _turn_of(state, answered=True)
        if "loop" not in turn.state:  # Other middleware ended the turn before it began.
            return {"messages": _release_held(turn), **_CLEARED}
        if turn.phase == "sent":
            return _ending(turn)
        return await self._ended_early(turn, state)

    async def _ended_early(self, turn: Turn, state: _State) -> Any:
        """A `return_direct` tool or other middleware has ended the agent's loop with no reply."""
        driver, held = self._driver, turn.state.get("held", [])
        results = finished_results(turn, state["messages"])
        finished = {message.id: message for message in results}
        thread = [finished.get(message.id, message) for message in state["messages"]]
        turn.agent_state, last = {**state, "messages": thread}, thread[-1]
        direct = turn.state.get("direct", False) and isinstance(last, ToolMessage)
        notice = isinstance(last, AIMessage) and not last.tool_calls and last.id not in held
        async with self._working(turn):
            turn.record(thread)
            if direct and isinstance(last, ToolMessage):
                driver.hold(turn, [last], invalid=last.text if last.status == "error" else None)
            elif not held and turn.phase in ("begin", "act"):
                await driver.stop(turn, "interrupted")
            await driver.proceed(turn, until=_NEEDS_MODEL)
            if turn.phase == "remember":  # The turn may end here, without another hook.
                await driver.remember(turn)
        edits = [*results, *_release_held(turn)]
        dropped = [RemoveMessage(id=str(last.id))]
        if turn.phase != "reply":
            return self._round_again(turn, edits + dropped * notice)
        result, deliveries = Result.load(turn.loop["result"]), turn.state.get("deliveries", 0)
        best = chosen(result, self._on_fail)
        if direct and best and best.id == result.attempts[-1].id and best.verdict.edited is None:
            # Streams have had the result while it was withheld, and skip an id that they know.
            answer = released(last, getattr(last, "tool_call_id", ""))
            answer.id = str(uuid.uuid4())
            return _ending(turn) | {"messages": [*edits, *dropped, labelled(answer, result)]}
        if (notice and self._notice_stands(result)) or deliveries == 2:
            return _ending(turn) | {"messages": edits + [labelled(last, result)] * notice}
        turn.set({"deliveries": deliveries + 1})
        update = self._round_again(turn, edits + dropped * notice)
        if deliveries:  # Other middleware blocks the jump to the model node, so go there directly.
            return Command(update=update | {"jump_to": None}, goto="model")
        return update

    def _notice_stands(self, result: Result) -> bool:
        """Other middleware's notice, such as "Model call failed", serves as the fallback."""
        return not result.attempts and (self._on_fail is None or self._on_fail is best_draft)

    def _round_again(self, turn: Turn, edits: Sequence[BaseMessage]) -> Json:
        drafts = turn.phase in ("prepare", "begin", "act") and not self._driver.lacks_model(turn)
        counts = _call_counts(turn, calls_model=drafts)
        return turn.update() | counts | {"messages": edits, "jump_to": "model"}


def _turn_of(state: _State, *, answered: bool = False) -> Turn:
    """Return the turn, or raise the error that the last hook deferred."""
    turn = Turn(state, answered=answered)
    if (error := turn.scratch.error) is not None:
        turn.scratch.error = None
        raise error
    return turn


async def _deferring_errors(turn: Turn, work: Awaitable[Any]) -> Any:
    """Leave an error to the next hook, so that this node's work and its cost are saved first."""
    try:
        return await work
    except GraphBubbleUp:
        raise
    except Exception as error:
        turn.scratch.error = error
        return None


def _call_counts(turn: Turn, *, calls_model: bool = False) -> Json:
    """Correct the counts of a call limit, which takes every pass through the node for a call."""
    if "model_calls" not in turn.state:
        return {}
    state = turn.agent_state
    change = turn.state["model_calls"] - (not calls_model) - state.get(_CALL_COUNTS[0], 0)
    return {key: state.get(key, 0) + change for key in _CALL_COUNTS}


def _placeholder(turn: Turn) -> ModelResponse[Any]:
    """An empty reply. Without one, other middleware's hooks would act on an older reply."""
    message = AIMessage("", id=f"{PLACEHOLDER}{uuid.uuid4()}")
    turn.set({"held": [str(message.id)]})
    return ModelResponse([message])


def _release_held(turn: Turn) -> list[BaseMessage]:
    held = turn.state.get("held", [])
    if held:
        turn.set({"held": []})
    return _removals(turn.agent_state, held)


def _removals(state: Mapping[str, Any], ids: Sequence[str]) -> list[BaseMessage]:
    return [RemoveMessage(id=m.id) for m in state["messages"] if m.id and m.id in ids]


def _ending(turn: Turn) -> Json:
    """The last update of a turn: its result, and the agent's state as the best attempt left it."""
    result = turn.loop["result"] or {}
    restored = state_left_by(turn, result["best_id"]) if result["best_id"] else {}
    ours = turn.state["result_key"] == result_key(turn.agent_state) == "result"
    return restored | {"result" if ours else "reflexion_result": result} | _CLEARED
