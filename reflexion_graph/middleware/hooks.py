"""The hooks through which an agent plays the actor."""

from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Annotated, Any, NotRequired, cast

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    hook_config,
)
from langchain.agents.middleware.types import OmitFromInput
from langchain_core.messages import AIMessage, AnyMessage, RemoveMessage
from langgraph.types import Command
from typing_extensions import TypedDict

from reflexion_graph import dual
from reflexion_graph.actors.conversation import draft_of, refuse_aborted, request_of
from reflexion_graph.adapters import EvaluatorLike
from reflexion_graph.engine.budget import BudgetTracker, counted, run_metered
from reflexion_graph.engine.plan import act_jobs, after_plan, after_reflect, evaluate_jobs
from reflexion_graph.engine.state import ReflexionState, updated
from reflexion_graph.engine.steps import Engine, Memory, Prices
from reflexion_graph.errors import ComponentError
from reflexion_graph.middleware.messages import (
    added,
    attach_usage,
    detach_usage,
    insert_brief,
    without_answer,
)
from reflexion_graph.middleware.turn import Answer, Turn, TurnEditor, merge_turn
from reflexion_graph.models.call import bind_settings, supported_settings
from reflexion_graph.nodes import with_run_settings
from reflexion_graph.prompts import using_prompts
from reflexion_graph.reflection import ReflectorLike, Window
from reflexion_graph.replay import checkpointed
from reflexion_graph.strategies import Strategy
from reflexion_graph.types import Brief, Budget, Json, Result, Task
from reflexion_graph.unstable import DeltaChannel, PrivateStateAttr

_TURN_CHANNEL = DeltaChannel[Any](merge_turn, snapshot_frequency=200)


class _State(AgentState[Any]):
    result: NotRequired[Annotated[Json | None, OmitFromInput]]
    reflexion: NotRequired[Annotated[Json, PrivateStateAttr, _TURN_CHANNEL]]
    """A `Turn`, empty between turns."""


class _StepMemo(TypedDict):
    update: ReflexionState


class ReflexionMiddleware(AgentMiddleware[_State, Any, Any]):
    """Check an agent's answer, and have the agent try again until it passes or the budget is spent.

    The conversation ends on the best answer and holds no critique. The output has a `result`.
    The arguments are those of `create_reflexion`; `reflector` defaults to the agent's own model.

    Args:
        task: More fields for the task, such as `{"checks": [...]}`, or a function from the
            agent's state to those. The prompt is the conversation, unless they give one.
    """

    state_schema = _State

    def __init__(
        self,
        evaluator: EvaluatorLike,
        reflector: ReflectorLike | None = None,
        *,
        task: Mapping[str, Any] | Callable[[Any], Mapping[str, Any] | Task | str] | None = None,
        strategy: str | Strategy = "reflexion",
        budget: Budget | None = None,
        memory: Memory | None = None,
        window: Window | int = 3,
        prompts: Mapping[str, str] | None = None,
        prices: Prices | None = None,
    ) -> None:
        self._task = task or {}
        self._engine = Engine(
            (),
            evaluator,
            reflector,
            strategy=strategy,
            budget=budget,
            memory=memory,
            window=window,
            prompts=prompts,
            prices=prices,
        )

    def before_agent(self, state: _State, runtime: Any) -> Json:
        return dual.run_sync(self.abefore_agent(state, runtime))

    async def abefore_agent(self, state: _State, runtime: Any) -> Json:
        run = with_run_settings(self._engine.defaults)
        fields = await dual.call(self._task, state) if callable(self._task) else self._task
        if isinstance(fields, Mapping):
            with using_prompts(run.prompts):
                fields = {"prompt": request_of(state["messages"]), **fields}
        loop = await self._engine.prepare(Task.load(fields), run)
        if self._engine.memory is not None:
            loop = updated(loop, await self._engine.recall(loop))
        editor = TurnEditor({})
        editor.set(Turn(loop=loop, before=[m.id for m in state["messages"]], answers={}))
        return await self._advance(state, editor)

    @hook_config(can_jump_to=["end"])
    def before_model(self, state: _State, runtime: Any) -> Json:
        return dual.run_sync(self.abefore_model(state, runtime))

    @hook_config(can_jump_to=["end"])
    async def abefore_model(self, state: _State, runtime: Any) -> Json:
        if not (editor := _editor(state)):
            return {"jump_to": "end"} if state.get("result") else {}
        update: Json = {}
        usage, cleaned = detach_usage(state["messages"])
        if usage:
            editor.step({"ledger": usage})
            update["messages"] = cleaned
        if BudgetTracker(editor.loop).exhausted():
            editor.set({"unfinished": True})
            update["jump_to"] = "end"
        return update | ({"reflexion": editor.changes} if editor.changes else {})

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        return dual.run_sync(self.awrap_model_call(request, _blocking(handler)))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        if not (editor := _editor(request.state)):
            return await handler(request)
        response = None
        # Reflection happens here, because only here is the agent's own model at hand.
        if await self._begin_attempt(editor, request):
            response = await self._ask_model(editor, request, handler)
        editor.set({"unfinished": response is None})
        return ExtendedModelResponse(
            response or ModelResponse([AIMessage("")]),
            Command(update={"reflexion": editor.changes}),
        )

    def wrap_tool_call(self, request: Any, handler: Callable[..., Any]) -> Any:
        return dual.run_sync(self.awrap_tool_call(request, _blocking(handler)))

    async def awrap_tool_call(self, request: Any, handler: Callable[..., Awaitable[Any]]) -> Any:
        if not (editor := _editor(request.state)):
            return await handler(request)
        attempt = editor.loop["agenda"]["moves"][0]["id"]
        with counted("actor", BudgetTracker(editor.loop).limits(), attempt) as usage:
            result = await handler(request)
        attach_usage(result, usage)
        return result

    @hook_config(can_jump_to=["model"])
    def after_agent(self, state: _State, runtime: Any) -> Json:
        return dual.run_sync(self.aafter_agent(state, runtime))

    @hook_config(can_jump_to=["model"])
    async def aafter_agent(self, state: _State, runtime: Any) -> Json:
        if not (editor := _editor(state)):
            return {}
        if "unfinished" not in editor.turn:  # other middleware ended the turn before it began
            return {"reflexion": None}
        transcript = added(state["messages"], editor.turn["before"])
        usage, cleaned = detach_usage(transcript)
        transcript = [next((c for c in cleaned if c.id == m.id), m) for m in transcript]
        editor.step({"ledger": usage})
        if not editor.turn["unfinished"]:
            answer = Answer(messages=transcript, structured=state.get("structured_response"))
            await self._judge(editor, answer)
        update = await self._advance(state, editor)
        return update | ({"jump_to": "model"} if update["reflexion"] else {})

    async def _begin_attempt(self, editor: TurnEditor, request: ModelRequest[Any]) -> bool:
        """Reflect if the move asks for that. False if nothing is left for the attempt itself."""
        if editor.turn.get("briefed", True):
            return True
        if after_plan(editor.loop) == "reflect":
            await self._step_once(editor, lambda: self._engine.reflect(editor.loop, request.model))
            if after_reflect(editor.loop) == "plan":
                return False
        await self._engine.begin(act_jobs(editor.loop)[0])
        editor.set({"briefed": True})
        return True

    async def _ask_model(
        self, editor: TurnEditor, request: ModelRequest[Any], handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        """The model's response, or `None` if the time ran out."""
        job = act_jobs(editor.loop)[0]
        brief = Brief.load(job["brief"])

        async def ask() -> Any:
            # The seed and the temperature change only where a draft has to differ from others.
            seed = None if brief.temperature is None else brief.seed
            varied = supported_settings(
                request.model, {}, seed=seed, temperature=brief.temperature, cap=None
            )
            model, settings = bind_settings(request.model, varied, request.model_settings)
            messages = insert_brief(request.messages, brief, editor.turn["after"])
            response = await handler(
                request.override(model=model, messages=messages, model_settings=settings)
            )
            refuse_aborted(response.result)
            return response

        done = await run_metered("actor", "agent", ask(), job["terms"], job["move"]["id"])
        editor.step({"ledger": [done.usage]})
        if isinstance(done.fault, ComponentError) and done.fault.__cause__:
            raise done.fault.__cause__  # the agent's own error, which others may handle
        if done.fault:
            raise await self._engine.fail(editor.loop, done.fault)
        return done.value

    async def _judge(self, editor: TurnEditor, answer: Answer) -> None:
        job = act_jobs(editor.loop)[0]
        editor.set({"answers": {job["move"]["id"]: answer}})
        draft = draft_of(answer["messages"], answer["structured"])
        editor.step(await self._unless_failed(editor, self._engine.submit(job, draft)))
        check = evaluate_jobs(editor.loop)[0]
        # Only a memory can fail after the verdict, and so have this hook run again.
        if self._engine.memory is None:
            editor.step(await self._unless_failed(editor, self._engine.evaluate(check)))
        else:
            await self._step_once(editor, lambda: self._engine.evaluate(check))

    async def _step_once(
        self, editor: TurnEditor, step: Callable[[], Coroutine[Any, Any, ReflexionState]]
    ) -> None:
        """A step that is not paid for again if its hook fails later on, and is resumed."""

        async def work() -> _StepMemo:
            return {"update": await self._unless_failed(editor, step())}

        memo, _ = await checkpointed(_StepMemo, work)
        editor.step(memo["update"])

    async def _unless_failed(
        self, editor: TurnEditor, step: Coroutine[Any, Any, ReflexionState]
    ) -> ReflexionState:
        update = await step
        if fault := update.get("fault"):
            raise await self._engine.fail(updated(editor.loop, update), fault)
        return update

    async def _advance(self, state: _State, editor: TurnEditor) -> Json:
        """Plan, and lay the conversation out for the next attempt or for the end of the turn."""
        # The agent makes one draft at a time; the strategy asks again for any others.
        editor.step(await self._engine.plan(editor.loop, width=1))
        current = added(state["messages"], editor.turn["before"])
        if after_plan(editor.loop) == "done":
            if self._engine.memory is not None:
                editor.step(await self._engine.remember(editor.loop))
            result = editor.loop["result"]
            update = _ending(Result.load(result), editor.turn["answers"], current)
            update |= {"result": result, "reflexion": None}
        else:
            parent = editor.loop["agenda"]["moves"][0]["parent"]
            kept = without_answer(editor.turn["answers"][parent]["messages"]) if parent else []
            preceding = [*state["messages"][: len(state["messages"]) - len(current)], *kept]
            editor.set({"after": preceding[-1].id if preceding else None, "briefed": False})
            update = {"messages": kept, "result": None, "reflexion": editor.changes}
        removals = [RemoveMessage(id=message.id) for message in current if message.id]
        return update | {"messages": [*removals, *update["messages"]]}


def _editor(state: Mapping[str, Any]) -> TurnEditor | None:
    turn = state.get("reflexion")
    return TurnEditor(cast(Turn, turn)) if turn else None


def _ending(result: Result, answers: Mapping[str, Answer], unfinished: list[AnyMessage]) -> Json:
    """The messages of the best attempt, and its structured response."""
    if (best := result.best) is None:
        return {"messages": [m for m in unfinished if not isinstance(m, AIMessage) or m.tool_calls]}
    messages, structured = answers[best.id]["messages"], answers[best.id]["structured"]
    if best.verdict.edited is not None:
        messages = [*without_answer(messages), AIMessage(best.text)]
        rebuild = getattr(structured, "model_validate", lambda value: value)
        structured = None if structured is None else rebuild(best.output)
    return {"messages": messages} | (
        {} if structured is None else {"structured_response": structured}
    )


def _blocking(handler: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    return lambda request: dual.offload(handler, request)
