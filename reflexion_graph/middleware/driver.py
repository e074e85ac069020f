"""Driving the engine through one turn, with the agent's model as the actor."""

import uuid
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from typing_extensions import TypedDict

from reflexion_graph import dual
from reflexion_graph.actors.agent_model import AgentReply, Handler, ask_agent_model
from reflexion_graph.actors.conversation import draft_of, request_of
from reflexion_graph.adapters import name_of
from reflexion_graph.components import Evaluator
from reflexion_graph.engine.budget import BudgetTracker, run_metered, traced, typed_error
from reflexion_graph.engine.plan import act_jobs, after_plan, after_reflect, evaluate_jobs
from reflexion_graph.engine.state import ReflexionState, Run, updated
from reflexion_graph.engine.steps import Engine
from reflexion_graph.errors import ComponentError, ReflexionError
from reflexion_graph.middleware.messages import BriefedRequest, only_open_calls
from reflexion_graph.middleware.turn import Answer, Turn, TurnState, decode, encode
from reflexion_graph.nodes import with_run_settings
from reflexion_graph.prompts import render, using_prompts
from reflexion_graph.replay import checkpointed
from reflexion_graph.types import Brief, Json, Result, StopReason, Task

TaskFields = Mapping[str, Any] | Callable[[Any], Mapping[str, Any] | Task | str]
OnFail = str | Callable[[Result], Any]


class _StepMemo(TypedDict):
    update: ReflexionState


class Driver:
    """Each method does the work of some phases of a turn, and sets the next."""

    def __init__(self, engine: Engine, task: TaskFields, on_fail: OnFail | None) -> None:
        self.engine = engine
        self.on_fail = on_fail
        self._task = task

    async def prepare(self, turn: Turn, request: ModelRequest[Any]) -> None:
        """Start the run. The task is read here, after other middleware has edited the messages."""
        state: Mapping[str, Any] = request.state
        run = with_run_settings(self.engine.defaults)
        fields = await dual.call(self._task, state) if callable(self._task) else self._task
        own_prompt = not isinstance(fields, Mapping) or "prompt" in fields
        if isinstance(fields, Mapping):
            with using_prompts(run.prompts):
                fields = {"prompt": request_of(request.messages), **fields}
        task = Task.load(fields).replace(messages=request.messages, state=_agent_state(state))
        if state.get("rubric"):
            task = task.replace(metadata={"rubric": state["rubric"], **task.metadata})

        async def start() -> ReflexionState:
            loop = await self.engine.prepare(task, run)
            if self.engine.memory is None:
                return loop
            async with self.engine.releasing(loop["task"]):
                return updated(loop, await self.engine.recall(loop))

        prepares = type(self.engine.evaluator).prepare is not Evaluator.prepare
        turn.step(await (_once(start) if prepares or self.engine.memory else start()), "plan")
        turn.set({"own_prompt": own_prompt})

    async def begin(self, turn: Turn, request: ModelRequest[Any]) -> None:
        """Reflect if the move asks for that. The agent's model is at hand only in its own node."""
        if after_plan(turn.loop) == "reflect":
            loop = turn.loop | {"task": self.task(turn, request.state, request.messages)}
            turn.step(
                await _once(lambda: self._done(turn, self.engine.reflect(loop, request.model)))
            )
            if after_reflect(turn.loop) == "plan":
                turn.set({"phase": "plan"})
                return
        job = act_jobs(turn.loop)[0]
        await self.engine.begin(job)
        turn.set({"phase": "act", "snapshot": job.get("snapshot")})

    async def act(
        self, turn: Turn, request: ModelRequest[Any], handler: Handler
    ) -> AgentReply | None:
        """One call of the model. An answer is held back, and tool calls go on to the agent."""
        job = act_jobs(turn.loop)[0]
        brief = Brief.load(job["brief"])
        asked = [id_ for id_, by in turn.state.get("asked", {}).items() if by == turn.attempt]
        with using_prompts(job["terms"]["prompts"]):
            briefed = BriefedRequest(
                request.messages, brief, asked, turn.state.get("rejections", {})
            )

        async def ask() -> AgentReply:
            # An error has left the best state behind, if the attempt is being resumed after one.
            if (snapshot := turn.state.get("snapshot")) is not None:
                await self.engine.evaluator.restore(brief.task, snapshot)
            return await ask_agent_model(
                request.override(messages=briefed.messages), handler, brief
            )

        work = traced("actor", turn.attempt, ask(), lambda _: {}, parent=job["move"]["parent"])
        async with self.engine.releasing(brief.task):
            done = await run_metered("actor", "agent", work, job["terms"], turn.attempt)
        turn.step({"ledger": [done.usage]})
        if done.fault:
            await self.engine.fail(turn.loop, done.fault)
            # The agent's own error is raised as it is, since other middleware may handle it.
            own = done.fault.__cause__ if isinstance(done.fault, ComponentError) else None
            raise own or done.fault
        if (reply := done.value) is None:
            turn.set({"phase": "plan"})
            return None
        briefed.mark(reply.response.result)
        reply.seen = briefed.without_brief(reply.seen)
        self._take(turn, request, reply)
        return reply

    def _take(self, turn: Turn, request: ModelRequest[Any], reply: AgentReply) -> None:
        if (
            not turn.state["own_prompt"]
            and len(turn.state.get("asked", {})) == len(turn.loop["attempts"]) == 0
        ):
            # Middleware inside ours may have redacted the request, and evaluators must see no more.
            with using_prompts(Run.of(turn.loop).prompts):
                prompt = request_of([m for m in reply.seen if m.type != "system" or m.id])
            if prompt != (task := Task.load(turn.loop["task"])).prompt:
                turn.step({"task": task.replace(prompt=prompt).compact()})
        turn.record(reply.seen)
        if names := reply.open_calls:
            reply.response = ModelResponse(only_open_calls(reply.response.result))
            asking = reply.response.result[0]
            asking.id = asking.id or str(uuid.uuid4())
            direct = {t.name for t in request.tools if not isinstance(t, dict) and t.return_direct}
            turn.set({"asked": {asking.id: turn.attempt}, "direct": direct.issuperset(names)})
        elif reply.from_model:
            structured = reply.response.structured_response
            self.hold(turn, reply.response.result, structured, reply.invalid)

    def hold(
        self,
        turn: Turn,
        messages: Sequence[BaseMessage],
        structured: Any = None,
        invalid: str | None = None,
    ) -> None:
        """Keep the attempt's answer out of the thread, to be judged."""
        answer = Answer(messages=encode(messages), structured=structured, invalid=invalid)
        turn.set({"answers": {turn.attempt: answer}, "phase": "submit", "direct": False})

    def must_stop(self, turn: Turn) -> StopReason | None:
        """The limit that ends an attempt before its next model call."""
        tracker = BudgetTracker(turn.loop)
        rejected_too_often = len(turn.state.get("rejections", {})) > tracker.run.budget.attempts
        return tracker.exhausted() or ("attempts" if rejected_too_often else None)

    async def stop(self, turn: Turn, reason: StopReason) -> None:
        turn.step(await self.engine.stop(turn.loop, reason), "remember")

    async def settle(
        self,
        turn: Turn,
        state: Mapping[str, Any],
        seen: Sequence[BaseMessage],
        model: BaseChatModel | None = None,
        *,
        pause: bool,
    ) -> None:
        """Judge and plan, up to the next attempt or the reply.

        Without `pause`, it stops short of an evaluator that is known to wait for a person.
        """
        while True:
            match turn.phase:
                case "submit":
                    answer = turn.state["answers"][turn.attempt]
                    messages = [*turn.transcript(), *decode(answer["messages"])]
                    draft = draft_of(messages, answer["structured"], answer["invalid"])
                    step = self.engine.submit(act_jobs(turn.loop)[0], draft)
                    turn.step(await self._done(turn, step), "judge")
                case "judge" if pause or not self.engine.evaluator.pauses:
                    job = evaluate_jobs(turn.loop)[0] | {"task": self.task(turn, state, seen)}
                    turn.step(await self._done(turn, self.engine.evaluate(job)), "plan")
                case "plan":
                    # The agent makes one draft at a time; the strategy asks again for any others.
                    turn.step(await self.engine.plan(turn.loop, width=1))
                    turn.set(_AFTER_PLAN[after_plan(turn.loop)])
                case "remember":
                    remembers = self.engine.memory is not None
                    kept = await self.engine.remember(turn.loop, model) if remembers else {}
                    turn.step(kept, "reply")
                case _:
                    return

    def task(self, turn: Turn, state: Mapping[str, Any], seen: Sequence[BaseMessage]) -> Json:
        """The task, with the conversation as the model saw it and the agent's state."""
        live = {m.id: m for m in state["messages"] if isinstance(m, ToolMessage)}
        left_out = {*turn.state.get("log", {}), *turn.state.get("held", [])}
        messages = [
            m.model_copy(update={"artifact": live[m.id].artifact}) if m.id in live else m
            for m in [*(m for m in seen if m.id not in left_out), *turn.transcript()]
        ]
        stored = Task.load(turn.loop["task"]).compact()
        return stored | {"messages": messages, "state": _agent_state(state)}

    async def reply(self, turn: Turn) -> ModelResponse[Any]:
        """What the user gets: the best answer, or else the fallback."""
        result = Result.load(turn.loop["result"])
        best, structured = result.best, None
        answered = best and best.verdict.status not in ("pending", "invalid") and best.text.strip()
        messages: list[BaseMessage]
        if self.on_fail is not None and not (best and answered and best.verdict.settled):
            messages = [await self._fallback(result)]
        elif best is None or not answered:
            with using_prompts(Run.of(turn.loop).prompts):
                messages = [AIMessage(render("no_answer"))]
        else:
            answer = turn.state["answers"][best.id]
            messages, structured = decode(answer["messages"]), answer["structured"]
            if best.verdict.edited is not None:
                rebuild = getattr(structured, "model_validate", lambda value: value)
                structured = None if structured is None else rebuild(best.output)
            if best.verdict.edited is not None or not isinstance(messages[0], AIMessage):
                messages = [AIMessage(best.text)]
        return ModelResponse([labelled(message, result) for message in messages], structured)

    async def _fallback(self, result: Result) -> AIMessage:
        try:
            on_fail = self.on_fail
            reply = await dual.call(on_fail, result) if callable(on_fail) else on_fail
            if not isinstance(reply, str | AIMessage):
                raise ComponentError(f"on_fail returned {reply!r}. It must return text.")
        except ReflexionError as error:
            error.result = result.dump()
            raise
        except Exception as error:
            crash = typed_error("on_fail function", name_of(self.on_fail), error)
            crash.result = result.dump()
            raise crash from crash.__cause__
        return AIMessage(reply) if isinstance(reply, str) else reply.model_copy(update={"id": None})

    async def _done(self, turn: Turn, step: Coroutine[Any, Any, ReflexionState]) -> ReflexionState:
        """A step's update. Its fault is raised, once what the step used has been counted."""
        update = await step
        if fault := update.get("fault"):
            turn.step({"ledger": update["ledger"]})
            raise await self.engine.fail(turn.loop, fault)
        return update


_AFTER_PLAN: dict[str, TurnState] = {
    "reflect": {"phase": "begin", "history": None},
    "act": {"phase": "begin", "history": None},
    "evaluate": {"phase": "judge"},
    "done": {"phase": "remember"},
}


def labelled(message: BaseMessage, result: Result) -> BaseMessage:
    """A copy of a reply whose metadata says whether it passed."""
    about = result.model_dump(include={"passed", "score", "stop_reason"})
    metadata = message.response_metadata | {"reflexion": about}
    return message.model_copy(update={"response_metadata": metadata})


async def _once(step: Callable[[], Coroutine[Any, Any, ReflexionState]]) -> ReflexionState:
    """A step that is not paid for again if the model call after it fails, and is resumed."""

    async def work() -> _StepMemo:
        return {"update": await step()}

    return (await checkpointed(_StepMemo, work))[0]["update"]


def _agent_state(state: Mapping[str, Any]) -> Json:
    return {key: value for key, value in state.items() if not key.startswith("reflexion")}
