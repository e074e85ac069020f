"""Driving the engine through one turn, with the agent's model as the actor, up to the reply."""

import operator
from collections.abc import Callable, Collection, Coroutine, Mapping, Sequence
from typing import Any

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, BaseMessage
from typing_extensions import TypedDict

from reflexion_graph import dual
from reflexion_graph._compat.graphs import checkpointed
from reflexion_graph.actors.agent.model import AgentReply, Handler, ask_agent_model
from reflexion_graph.actors.conversation import draft_of, request_of, steps_of
from reflexion_graph.components.calling import name_of, traced
from reflexion_graph.engine.budget import BudgetTracker, run_metered, typed_error
from reflexion_graph.engine.outside import OutsideState
from reflexion_graph.engine.plan import act_jobs, after_plan, after_reflect, evaluate_jobs
from reflexion_graph.engine.remembering import recall, remember
from reflexion_graph.engine.state import ReflexionState, Run, load_attempts, updated
from reflexion_graph.engine.steps import Engine
from reflexion_graph.errors import ComponentError
from reflexion_graph.middleware.messages import BriefedRequest, without_text
from reflexion_graph.middleware.streams import reviewed_privately
from reflexion_graph.middleware.turn import Answer, Phase, Turn, decode, encode
from reflexion_graph.nodes import with_run_settings
from reflexion_graph.prompts import render, using_prompts
from reflexion_graph.types import Attempt, Brief, Result, Step, StopReason, Task

TaskFields = Mapping[str, Any] | Callable[[Any], Mapping[str, Any] | Task | str]
OnFail = str | Callable[[Result], Any]

SAW_BRIEF = "reflexion_saw_brief"
"""An attribute of a model's own error, whose message may quote a request with a rejected draft."""
_AFTER_PLAN: dict[str, Phase] = {
    "reflect": "begin",
    "act": "begin",
    "evaluate": "judge",
    "done": "remember",
}


class _StepMemo(TypedDict):
    update: ReflexionState


class Driver:
    """Each method does the work of some phases of a turn, and sets the next."""

    def __init__(self, engine: Engine, task: TaskFields) -> None:
        self.engine = engine
        self._task = task

    async def start(self, turn: Turn, request: ModelRequest[Any]) -> None:
        """Start the run. The task is read here, after other middleware has edited the messages."""
        state = turn.agent_state
        run = with_run_settings(self.engine.defaults)
        fields = await dual.call(self._task, state) if callable(self._task) else self._task
        own_prompt = not isinstance(fields, Mapping) or "prompt" in fields
        if isinstance(fields, Mapping):
            with using_prompts(run.prompts):
                fields = {"prompt": request_of(request.messages), **fields}
        task = Task.load(fields).replace(messages=request.messages, state=turn.own_state())
        if state.get("rubric"):
            task = task.replace(metadata={"rubric": state["rubric"], **task.metadata})

        async def prepare() -> _StepMemo:
            loop = await self.engine.prepare(task, run)
            if self.engine.memory is not None:
                # The system prompt is part of the task, and may be what unlocks a shared lesson.
                system = {"messages": list(filter(None, [request.system_message]))}
                asking = loop | {"task": Task.load(loop["task"]).compact() | system}
                async with self.engine.leaving_best(lambda: asking):
                    loop = updated(loop, await recall(self.engine, asking))
            return {"update": loop}

        # Work that cost something is saved, in case the model call after it fails and is resumed.
        if "reflexion_scratch" not in state:
            memo, _ = await checkpointed(_StepMemo, prepare)
        else:
            memo = await prepare()
            loop = memo["update"]
            spent = any("spends" in entry for entry in loop["ledger"])
            if spent or loop["lessons"] or loop["task"] != task.compact():
                await checkpointed(_StepMemo, lambda: dual.offload(lambda: memo))
        turn.step(memo["update"], "plan")
        turn.set({"own_prompt": own_prompt})
        await self.proceed(turn)

    async def proceed(self, turn: Turn, *, until: Collection[Phase] = ()) -> None:
        """Do all that comes before the next model call or the reply, or up to a given phase."""
        steps = {
            "submit": self.submit,
            "judge": self._judge,
            "plan": self._plan,
            "begin": self._begin,
            "remember": self.remember,
        }
        while turn.phase in steps and turn.phase not in until and not self.lacks_model(turn):
            await steps[turn.phase](turn)

    async def _plan(self, turn: Turn) -> None:
        turn.step(await self.engine.plan(turn.loop))
        turn.set({"phase": _AFTER_PLAN[after_plan(turn.loop)]})

    async def _judge(self, turn: Turn) -> None:
        job = evaluate_jobs(turn.loop)[0] | {"task": turn.task()}
        prompts = Run.of(turn.loop).prompts
        with using_prompts(prompts), reviewed_privately(lambda _: render("in_review")):
            turn.step(await self._done(turn, self.engine.evaluate(job)), "plan")

    def lacks_model(self, turn: Turn) -> bool:
        """The next step needs the agent's model, which a resumed run has not been shown yet."""
        if turn.scratch.model is not None or self.engine.reflector is not None:
            return False
        if turn.phase == "begin":
            return after_plan(turn.loop) == "reflect"
        return turn.phase == "remember" and self.engine.memory is not None

    async def remember(self, turn: Turn) -> None:
        if self.engine.memory is not None:
            # The memory is shown what came with the task, so that it can keep that out of a lesson.
            task = turn.task()
            log = turn.state.get("log", {})
            task["messages"] = [m for m in task["messages"] if m.id not in log]
            del task["state"]["messages"]
            loop = turn.loop | {"task": task}
            turn.step(await remember(self.engine, loop, turn.scratch.model))
        turn.set({"phase": "reply"})

    async def _begin(self, turn: Turn) -> None:
        if after_plan(turn.loop) == "reflect":
            loop = turn.loop | {"task": turn.task()}
            turn.step(await self._done(turn, self.engine.reflect(loop, turn.scratch.model)))
            if after_reflect(turn.loop) == "plan":
                turn.set({"phase": "plan"})
                return
        job = act_jobs(turn.loop)[0]
        await self.engine.begin(job)
        turn.set({"phase": "act", "snapshot": job.get("snapshot"), "history": None})

    async def act(
        self, turn: Turn, request: ModelRequest[Any], handler: Handler
    ) -> AgentReply | None:
        """One call of the model. An answer is held back from the thread."""
        job = act_jobs(turn.loop)[0]
        brief = Brief.load(job["brief"])
        asked = [id_ for id_, by in turn.state.get("asked", {}).items() if by == turn.attempt]
        notes = turn.state.get("notes", {}) | turn.state.get("rejections", {})
        asides = turn.state.get("asides", {})
        with using_prompts(job["terms"]["prompts"]):
            briefed = BriefedRequest(request.messages, brief, asked, notes, asides)

        async def ask() -> AgentReply:
            # An error has left the best state behind, if the attempt is being resumed after one.
            if (snapshot := turn.state.get("snapshot")) is not None:
                await self.engine.evaluator.restore(brief.task, snapshot)
            return await ask_agent_model(
                request.override(messages=briefed.messages), handler, brief
            )

        about = {"role": "actor", "attempt": turn.attempt, "parent": job["move"]["parent"]}
        work = traced(f"attempt {turn.attempt}", ask(), lambda _: {}, **about)
        done = await run_metered("actor", "agent", work, job["terms"], turn.attempt)
        turn.step({"ledger": [done.usage]})
        if done.fault:
            await self.engine.fail(turn.loop, done.fault)
            # The agent's own error is raised as it is, since other middleware may handle it.
            own = done.fault.__cause__ if isinstance(done.fault, ComponentError) else None
            if own is not None:
                setattr(own, SAW_BRIEF, True)
            raise own or done.fault
        if (reply := done.value) is None:
            turn.set({"phase": "plan"})
            return None
        briefed.mark(reply.response.result)
        seen = briefed.without_brief(reply.seen)
        self._follow_redaction(turn, seen)
        turn.record(seen)
        if not (reply.open_calls or reply.is_notice):
            turn.keep_history(seen, request.state["messages"])
            self.hold(
                turn, reply.response.result, reply.response.structured_response, reply.invalid
            )
        return reply

    def _follow_redaction(self, turn: Turn, seen: Sequence[BaseMessage]) -> None:
        """Middleware inside ours may have redacted the request, and evaluators must see no more."""
        if turn.state["own_prompt"] or turn.state.get("asked") or turn.loop["attempts"]:
            return
        with using_prompts(Run.of(turn.loop).prompts):
            prompt = request_of([m for m in seen if m.type != "system" or m.id])
        if prompt != (task := Task.load(turn.loop["task"])).prompt:
            turn.step({"task": task.replace(prompt=prompt).compact()})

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

    async def submit(self, turn: Turn) -> None:
        """Make an attempt of the answer that is held, and save the outside state that it left."""
        answer, transcript = turn.state["answers"][turn.attempt], turn.transcript()
        messages = [*transcript, *decode(answer["messages"])]
        draft = draft_of(messages, answer["structured"], answer["invalid"])
        before = [step for last in turn.loop["attempts"][-1:] for step in last.get("steps", [])]
        earlier = sum(map(operator.eq, map(Step.load, before), steps_of(transcript)))
        step = self.engine.submit(act_jobs(turn.loop)[0], draft.replace(earlier_steps=earlier))
        turn.step(await self._done(turn, step), "judge")

    async def take_up_attempt(self, turn: Turn) -> None:
        """Bring back the attempt's work, if the run goes on after the best state was restored."""
        turn.scratch.undone = False
        outside = OutsideState.of(self.engine.evaluator, turn.loop)
        if outside and (snapshot := turn.state.get("snapshot")) is not None:
            best = outside.best(load_attempts(turn.loop))
            if best != snapshot and await outside.evaluator.snapshot(outside.task) == best:
                await outside.evaluator.restore(outside.task, snapshot)

    async def after_tools(self, turn: Turn) -> None:
        """Save the outside state, and end the attempt if a limit allows no further model call."""
        if turn.scratch.undone:
            await self.take_up_attempt(turn)
        if turn.state.get("snapshot") is not None:
            task = Task.load(turn.loop["task"])
            turn.set({"snapshot": await self.engine.evaluator.snapshot(task)})
        tracker = BudgetTracker(turn.loop)
        rejected_too_often = len(turn.state.get("rejections", {})) > tracker.run.budget.attempts
        if reason := tracker.exhausted() or ("attempts" if rejected_too_often else None):
            await self.stop(turn, reason)

    async def stop(self, turn: Turn, reason: StopReason) -> None:
        turn.step(await self.engine.stop(turn.loop, reason), "remember")

    async def _done(self, turn: Turn, step: Coroutine[Any, Any, ReflexionState]) -> ReflexionState:
        """A step's update. Its fault is raised, once what the step used has been counted."""
        update = await step
        if fault := update.get("fault"):
            turn.step({"ledger": update["ledger"]})
            raise await self.engine.fail(turn.loop, fault)
        return update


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
    """What the user gets at the end of a turn: the answer that passed, or else the fallback."""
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
    except Exception as error:
        crash = typed_error("on_fail function", name_of(on_fail), error)
        crash.result = result.dump()
        raise crash from crash.__cause__
    return AIMessage(reply) if isinstance(reply, str) else reply.model_copy(update={"id": None})
