"""The steps of the loop. Each reads the state or a job, and returns an update to the state."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, cast

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import messages_from_dict
from langchain_core.runnables import Runnable
from langgraph.errors import GraphBubbleUp
from langgraph.pregel import Pregel
from langgraph.runtime import get_runtime

from reflexion_graph import dual
from reflexion_graph._util.text import MAX_REPLY, paragraphs, reason_to_give_up, shorten
from reflexion_graph.actors.basic import FunctionActor, ModelActor, drafts_of
from reflexion_graph.actors.mending import parts_of
from reflexion_graph.components.base import Actor
from reflexion_graph.components.calling import (
    EvaluatorLike,
    Looks,
    as_evaluator,
    judging_evaluator,
    name_of,
    outcome_of,
    traced,
    verdict_on,
)
from reflexion_graph.engine.budget import (
    BudgetTracker,
    StepOutcome,
    emit,
    run_metered,
    step_limits,
)
from reflexion_graph.engine.experience import Experience
from reflexion_graph.engine.outside import OutsideState, applied
from reflexion_graph.engine.plan import (
    DRAFT_FIELDS,
    ActJob,
    EvaluateJob,
    as_strategy,
    decide,
    may_share,
    reviewed,
)
from reflexion_graph.engine.state import (
    Agenda,
    ReflexionState,
    Run,
    StoredAttempt,
    WindowState,
    load_attempts,
    result_of,
    stored_move,
    updated,
)
from reflexion_graph.errors import ComponentError, InputError, Outage, ReflexionError
from reflexion_graph.evaluators.unchecked import Unchecked
from reflexion_graph.events import Drafted, Drafting, Evaluated, Reflected, Reflecting, Stopped
from reflexion_graph.memory.lessons import Lessons
from reflexion_graph.memory.protocol import Memory, checked_memory, run_user
from reflexion_graph.models import resolve_model
from reflexion_graph.models.call import model_name
from reflexion_graph.prompts import check_prompts, render
from reflexion_graph.reflection.reflector import ReflectorLike, Window, as_reflector
from reflexion_graph.strategies import Strategy, Tree
from reflexion_graph.strategies.adaptive import auto, retries
from reflexion_graph.types import (
    FORMAT,
    MAX_CHECKS,
    Attempt,
    Brief,
    Budget,
    Draft,
    Price,
    Result,
    StopReason,
    Task,
    Verdict,
)

ActorLike = str | Actor | Runnable[Any, Any] | Callable[[Brief], Any]
Actors = ActorLike | list[Any] | tuple[Any, ...]
Prices = Mapping[str, Price | Mapping[str, Any]]


class Engine:
    """The components of a loop, and its steps. It keeps nothing about any one run.

    The arguments are those of `create_reflexion`, and a driver gives those that its steps need.
    A driver that writes the drafts itself gives no actors, and calls `begin` and `submit` where
    others call `act`.
    """

    def __init__(
        self,
        actors: Sequence[Actor] = (),
        evaluator: EvaluatorLike | None = None,
        reflector: ReflectorLike | None = None,
        *,
        strategy: str | Strategy = "auto",
        budget: Budget | None = None,
        memory: Memory | None = None,
        window: Window | int = 3,
        prompts: Mapping[str, str] | None = None,
        prices: Prices | None = None,
        give_up: bool = False,
        conversations: bool = False,
    ) -> None:
        self.conversations, self._give_up = conversations, give_up
        self.actors = actors
        if evaluator is None and all(actor.default_evaluator for actor in actors):
            evaluator = next((actor.default_evaluator for actor in actors), None)
        self.evaluator = Unchecked() if evaluator is None else as_evaluator(evaluator)
        model = next((actor.model for actor in actors if actor.model is not None), None)
        self.reflector = model if reflector is None else reflector
        self._own_reflector = self.reflector is not model
        if isinstance(reflector, str):  # It may only name the actor's own model once more.
            self.reflector = named = resolve_model(reflector)
            self._own_reflector = model is None or model_name(named) != model_name(model)
        as_reflector(self.reflector)  # This refuses one that cannot be called.
        self.strategy = as_strategy(strategy)
        self.memory = None if memory is None else checked_memory(memory)
        self.window = window if isinstance(window, Window) else Window(window)
        self.defaults = Run(
            format=FORMAT,
            budget=Budget.load(Budget() if budget is None else budget),
            prompts=check_prompts(prompts or {}),
            prices={name: Price.load(price) for name, price in (prices or {}).items()},
            deterministic=self.evaluator.deterministic,
        )

    async def prepare(self, task: Task, run: Run) -> ReflexionState:
        """Check the task, and return the whole state of a new run."""
        if len(task.checks) > MAX_CHECKS:
            raise InputError(f"There are {len(task.checks):,} checks; the limit is {MAX_CHECKS:,}.")
        if isinstance(self.evaluator, Unchecked) and (task.checks or task.forbid):
            raise InputError(
                "The task has `checks` or `forbid`, and there is no evaluator to apply them. "
                "Pass one, such as PythonTests()."
            )
        if task.messages and (unable := [a for a in self.actors if not a.takes_messages]):
            raise InputError(
                f"The task has `messages`, which the actor {name_of(unable[0])!r} does not read. "
                "Put their text in `prompt`, or use a chat model, an agent or a function as the "
                "actor."
            )
        if self.memory is not None:
            run = run.replace(user_id=run_user())
        if isinstance(self.memory, Lessons):
            self.memory.find_store()  # This fails now, before the evaluator can spend tokens.

        async def ready() -> tuple[Task, Run]:
            prepared = await self.evaluator.prepare(task)
            async with self.leaving_best(lambda: {"task": prepared}):
                snapshot = await self.evaluator.snapshot(prepared)
                guidance = self.evaluator.guidance(prepared)
            if self._give_up:
                guidance = f"{guidance}\n{render('give_up')}".lstrip()
            return prepared, run.replace(guidance=guidance, snapshot=snapshot)

        # Preparing may call a model, and must leave enough for a draft.
        tokens = run.budget.tokens and max(1, run.budget.tokens // 2)
        cost = run.budget.cost and run.budget.cost / 2
        limits = step_limits(run, 0, tokens, run.budget.seconds, cost)
        name, pinned = name_of(self.evaluator), not self.evaluator.thread_safe
        done = await run_metered("evaluator", name, ready(), limits, same_thread=pinned)
        if done.fault:
            raise done.fault
        task, run = done.value or (task, run)  # With no value, time is up and `plan` ends the run.
        return ReflexionState(
            task=task.compact(),
            run=run.compact(),
            result=None,
            lessons=[],
            attempts=[],
            ledger=[done.usage],
            window=WindowState(ids=[], summary=""),
            agenda=Agenda(moves=[], judged=0),
        )

    async def plan(self, state: ReflexionState) -> ReflexionState:
        """Set the next moves, or end the run with its result."""
        tracker = BudgetTracker(state)
        run = tracker.run
        judged, update = reviewed(self.evaluator, state)
        strategy = as_strategy(run.strategy or self.strategy)
        experience = self._experience(state) if strategy is auto and judged else None
        passed = any(attempt.verdict.passed for attempt in judged)
        counts = await experience.counts() if experience and not passed else {}
        model = next(reversed(_drafting_models(state)), "")
        # The fixed form of a mend would leave a model no way to give up.
        mends = self.actors and all(actor.mends for actor in self.actors) and not self._give_up
        mendable = {a.id for a in judged if mends and a.verdict.faults and parts_of(a)}
        left = tracker.attempts_left
        tree = Tree(judged, left, run.seed, self._own_reflector, counts, model, mendable)
        # There is only one copy of the outside state, so drafts that change it are made one at a
        # time. So are the drafts of a driver that writes them itself, and so has given no actors.
        side_by_side = self.actors and not any(actor.takes_turns for actor in self.actors)
        in_turn = run.snapshot is not None or not side_by_side
        try:
            decision = decide(state, tree, strategy, tracker, 1 if in_turn else None)
            if fault := state.get("fault"):
                # An outage ends the run only if nothing else in its round got through.
                if not isinstance(fault, Outage) or len(tree) == state["agenda"]["judged"]:
                    raise fault
                update["fault"] = None
        except ReflexionError as error:
            await self.fail(updated(state, update), error)
            raise
        if not isinstance(decision, str):
            return update | ReflexionState(agenda=Agenda(moves=decision, judged=len(tree)))
        if experience and len(tree) > 1:
            await experience.add(retries(tree))
        return update | await self.stop(updated(state, update), decision)

    async def stop(self, state: ReflexionState, reason: StopReason) -> ReflexionState:
        """End the run with its result."""
        result, fault = await self._finish(state, reason)
        if fault:
            fault.result = result.dump()
            raise fault
        emit(Stopped(type="stopped", stop_reason=reason, best_id=result.best_id))
        return ReflexionState(result=result.dump())

    async def fail(self, state: ReflexionState, error: ReflexionError) -> ReflexionError:
        """End the run on an error. The error is returned, holding the attempts so far."""
        result, fault = await self._finish(state, "error")
        if fault:
            error.add_note(f"The best state could not be restored: {fault}")
        error.result = result.dump()
        return error

    async def reflect(
        self, state: ReflexionState, model: BaseChatModel | None = None
    ) -> ReflexionState:
        """Explain the failures that the moves build on. `model` serves if there is no reflector."""
        reflector = model if self.reflector is None else self.reflector
        write, name = as_reflector(reflector), name_of(reflector)
        task = Task.load(state["task"])
        attempts = {attempt["id"]: attempt for attempt in state["attempts"]}
        texts = {id_: text for id_, a in attempts.items() if (text := a.get("reflection"))}
        moves = state["agenda"]["moves"]
        subjects = list(dict.fromkeys(move["reflect"] for move in moves if move["reflect"]))
        unexplained = [id_ for id_ in subjects if id_ not in texts]
        limits = BudgetTracker(state).limits(len(unexplained) or 1)

        async def explain(id_: str) -> StepOutcome[str]:
            emit(Reflecting(type="reflecting", attempt=id_))
            failed = Attempt.model_validate(attempts[id_])
            work = write(_as_seen(task, failed), failed)
            about = {"role": "reflector", "attempt": id_, "score": failed.score}
            work = traced(f"reflection {id_}", work, lambda text: {"reflection": text}, **about)
            done = await run_metered("reflector", name, work, limits, id_)
            if done.value is not None:
                texts[id_] = done.value
                emit(Reflected(type="reflected", attempt=id_, reflection=done.value))
            return done

        outcomes = await dual.gather(map(explain, unexplained))
        update = ReflexionState(
            attempts=[StoredAttempt(id=i, reflection=texts[i]) for i in unexplained if i in texts]
        )

        size = self.window.size
        ids = [id_ for id_ in state["window"]["ids"] if id_ not in subjects]
        ids += [id_ for id_ in subjects if id_ in texts]
        summary: str | None = state["window"]["summary"]
        if self.window.summarizer is not None and len(ids) > size:
            work = self.window.fold(state["window"]["summary"], [texts[i] for i in ids[:-size]])
            outcomes.append(await run_metered("memory", "summarizer", work, limits))
            summary = outcomes[-1].value
        if summary is not None:
            update["window"] = WindowState(ids=ids[-size:], summary=summary)

        if fault := next((done.fault for done in outcomes if done.fault), None):
            update["fault"] = fault
        return update | ReflexionState(ledger=[done.usage for done in outcomes])

    async def act(self, job: ActJob) -> ReflexionState:
        """Have an actor make one move."""
        move = job["move"]
        position = max(0, min(move["actor"], len(self.actors) - 1))
        actor = self.actors[position]

        async def write() -> list[StoredAttempt]:
            brief = await self.begin(job)
            with dual.setting(judging_evaluator, self.evaluator):
                chain = await drafts_of(actor, brief)
            if not chain:
                raise ComponentError(f"The actor {name_of(actor)!r} returned no draft.")
            return await self._attempts_of(job, brief.task, chain, position)

        id_ = move["id"]
        about = {"role": "actor", "attempt": id_, "parent": move["parent"]}
        work = traced(f"attempt {id_}", write(), lambda new: {"output": new[-1]["output"]}, **about)
        # An actor that changes the outside state must have stopped before that is restored. So at
        # a deadline it is interrupted where that is possible, and is otherwise waited for.
        edits = "snapshot" in job and actor.side_effects
        pinned = edits and dual.on_main_thread()
        step = run_metered("actor", name_of(actor), work, job["terms"], id_, same_thread=pinned)
        return _drafted(await (dual.joined(step) if edits else step))

    async def begin(self, job: ActJob) -> Brief:
        """The first half of `act`: restore the state to start from, and give the brief."""
        brief, move = Brief.load(job["brief"]), job["move"]
        event = Drafting(type="drafting", attempt=move["id"], parent=move["parent"])
        if why := move.get("why"):
            event["why"] = why
        emit(event)
        if "snapshot" in job:
            await self.evaluator.restore(brief.task, job["snapshot"])
        return brief

    async def submit(self, job: ActJob, draft: Draft) -> ReflexionState:
        """The second half of `act`: take a draft that the driver has written."""
        work = self._attempts_of(job, Task.load(job["brief"]["task"]), [draft], 0)
        limits = job["terms"] | {"seconds": None}  # A finished draft is kept, however late.
        return _drafted(await run_metered("actor", "agent", work, limits, job["move"]["id"]))

    async def _attempts_of(
        self, job: ActJob, task: Task, chain: Sequence[Draft], actor: int
    ) -> list[StoredAttempt]:
        move, room = job["move"], job["brief"]["max_drafts"]
        if len(chain) > room:  # The last draft is the actor's final answer, so it is kept.
            chain = [*chain[: room - 1], chain[-1]]
        attempts, parent, before = [], move["parent"], job.get("snapshot")
        for step, draft in enumerate(chain):
            id_ = f"{move['id']}.{step}" if step else move["id"]
            draft = _bounded(draft)
            if self._give_up and (reason := _reason_in(draft, task.prompt + render("give_up"))):
                draft = draft.replace(gave_up=reason)
            else:
                draft = self.evaluator.extract(task, draft)
            if before is not None:
                draft = await applied(self.evaluator, task, draft, before)
                before = draft.snapshot
            fields = draft.model_dump(mode="json", include=DRAFT_FIELDS, exclude_defaults=True)
            attempt = StoredAttempt(id=id_, parent=parent, round=move["round"], actor=actor)
            attempt |= cast(StoredAttempt, fields)
            if draft.conversation is not None:
                attempt["conversation"] = draft.conversation.compact()
            if draft.update is not None:
                attempt["update"] = draft.update
            if not step:
                attempt["move"] = stored_move(move)
            attempts.append(attempt)
            parent = id_
        return attempts

    async def evaluate(self, job: EvaluateJob, *, alone: bool = True) -> ReflexionState:
        """Judge one draft. `alone` is false for a parallel step, which runs on a pool's thread."""
        id_, earlier = job["id"], job.get("earlier")
        update = ReflexionState()
        if earlier and ((self.evaluator.deterministic and may_share(job)) or "draft" not in job):
            change = StoredAttempt(id=id_, repeats=earlier["id"], verdict=earlier["verdict"])
            verdict = Verdict.model_validate(earlier["verdict"])
        else:
            draft = Draft.load(job["draft"])
            task = _as_seen(Task.load(job["task"]), draft)
            before = Verdict.model_validate(earlier["verdict"]) if earlier else None
            known = (self.evaluator, before) if before else None
            looks = Looks(job.get("looks", 1), job.get("first_look", 0), known)
            work = verdict_on(self.evaluator, task, draft, looks, restore=job.get("restore", False))
            work = traced(f"evaluation {id_}", work, outcome_of, role="evaluator", attempt=id_)
            name, pinned = name_of(self.evaluator), alone and not self.evaluator.thread_safe
            done = await run_metered("evaluator", name, work, job["terms"], id_, same_thread=pinned)
            update = done.update()
            if done.value is None:
                return update
            verdict = done.value
            change = StoredAttempt(id=id_, verdict=verdict.compact())
            if verdict.edited is not None:
                reply = draft.reply or draft.text
                change |= {"validated_as": None, "output": verdict.edited, "reply": reply}
                if job.get("restore") and draft.snapshot is not None:
                    edited = draft.replace(output=verdict.edited)
                    edited = await applied(self.evaluator, task, edited, draft.snapshot)
                    change["snapshot"] = edited.snapshot
                    change["diff"] = paragraphs(draft.diff or "", edited.diff or "")
            if earlier and before and self._repeats(draft, before, verdict):
                change["repeats"] = earlier["id"]
        repeats = change.get("repeats")
        emit(Evaluated(type="evaluated", attempt=id_, verdict=verdict.dump(), repeats=repeats))
        return update | ReflexionState(attempts=[change])

    def _experience(self, state: ReflexionState) -> Experience | None:
        """Find the counts of earlier runs of this model and evaluator, if there is a store."""
        if (store := getattr(get_runtime(), "store", None)) is None:
            return None
        models = _drafting_models(state)[:1] or map(name_of, self.actors)
        return Experience(store, models, name_of(self.evaluator))

    def _repeats(self, draft: Draft, before: Verdict, verdict: Verdict) -> bool:
        """Whether a draft that equals an earlier one is the same work, with the same outcome."""
        pure = bool(self.actors) and not any(actor.side_effects for actor in self.actors)
        shows_all_work = pure or self.evaluator.deterministic or draft.snapshot is not None
        # Two rejections by a model count as the same, since it words each one differently.
        same = before.compact() == verdict.compact() or not (before.final or verdict.final)
        return shows_all_work and same

    async def _finish(
        self, state: ReflexionState, reason: StopReason
    ) -> tuple[Result, ReflexionError | None]:
        """Restore any outside state to its best. Return the result, and any fault in doing so."""
        result, run = result_of(state, reason), Run.of(state)
        if run.snapshot is None:
            return result, None
        outside = OutsideState(self.evaluator, Task.load(state["task"]), run.snapshot)
        work, limits = outside.leave_best(result.attempts), step_limits(run, len(state["ledger"]))
        done = await run_metered("evaluator", name_of(self.evaluator), work, limits)
        return result.replace(snapshot=done.value), done.fault

    @asynccontextmanager
    async def leaving_best(self, latest: Callable[[], Any]) -> AsyncIterator[None]:
        """If the block ends the run, restore the best outside state. If it pauses, only unlock it.

        `latest` gives the run's state, or the job of a parallel step, which knows of no best state.
        """
        try:
            yield
        except BaseException as error:
            state = latest()
            if state.get("result") or (isinstance(error, ReflexionError) and error.result):
                raise  # The run has been finished already.
            outside = OutsideState.of(self.evaluator, state)
            if outside and not isinstance(error, GraphBubbleUp):
                try:
                    await dual.uninterrupted(outside.leave_best(load_attempts(state)))
                except Exception as fault:
                    error.add_note(f"The best state could not be restored: {fault}")
            elif task := state.get("brief", state).get("task"):
                await self.evaluator.release(Task.load(task))
            raise


def as_actors(actors: Actors) -> list[Actor]:
    """Turn what the user gave, one actor or a list to escalate through, into actors."""
    given = actors if isinstance(actors, list | tuple) else [actors]
    if not given:
        raise InputError("The list of actors is empty.")
    return [_as_actor(actor) for actor in given]


def _as_actor(actor: ActorLike) -> Actor:
    if isinstance(actor, Actor):
        return actor
    if isinstance(actor, str):
        actor = resolve_model(actor)
    if isinstance(actor, BaseChatModel):
        return ModelActor(actor)
    if isinstance(actor, Pregel):
        from reflexion_graph.actors.agent.actor import from_agent  # It needs private APIs.

        return from_agent(actor)
    return FunctionActor(actor)


def _drafting_models(state: ReflexionState) -> list[str]:
    steps = (entry for entry in state["ledger"] if entry["role"] == "actor")
    return [spend["model"] for step in steps for spend in step.get("spends", [])]


def _as_seen(task: Task, draft: Draft) -> Task:
    """Return the task with the conversation and the prompt that a wrapped agent's model saw."""
    if (seen := draft.conversation) is None:
        return task
    messages = messages_from_dict(seen.messages)
    state = task.state | seen.state
    return task.replace(prompt=seen.prompt or task.prompt, messages=messages, state=state)


def _drafted(done: StepOutcome[list[StoredAttempt]]) -> ReflexionState:
    """Report new attempts to the stream, and add them to the state."""
    attempts = done.value or []
    for new in attempts:
        event = Drafted(
            type="drafted", attempt=new["id"], parent=new["parent"], output=new["output"]
        )
        if diff := new.get("diff"):
            event["diff"] = diff
        emit(event)
        if reflection := new.get("reflection"):
            emit(Reflected(type="reflected", attempt=new["id"], reflection=reflection))
    return done.update() | ReflexionState(attempts=attempts)


def _reason_in(draft: Draft, request: str) -> str | None:
    """Why the model gives up. In a structured output, it has to say so in one of the fields."""
    values = draft.output.values() if isinstance(draft.output, dict) else [draft.output]
    return reason_to_give_up("\n".join(v for v in values if isinstance(v, str)), request)


def _bounded(draft: Draft) -> Draft:
    """A reply past the limit is neither judged nor stored. It fails as one that was cut off."""
    if isinstance(draft.output, str) and len(draft.output) > MAX_REPLY:
        return Draft(output="", reply=shorten(draft.output, 2000), cut_off=True)
    if draft.reasoning is None:
        return draft
    return draft.replace(reasoning=shorten(draft.reasoning, MAX_REPLY))
