"""The two steps that use the memory: `recall` before the first draft, and `remember` at the end."""

import uuid
from collections.abc import Coroutine
from typing import Any, TypeVar

from langchain_core.language_models import BaseChatModel

from reflexion_graph.components.calling import name_of
from reflexion_graph.engine.budget import BudgetTracker, StepOutcome, emit, run_metered
from reflexion_graph.engine.state import ReflexionState, Run, result_of, updated
from reflexion_graph.engine.steps import Engine
from reflexion_graph.events import Recalled
from reflexion_graph.memory.protocol import Caller, Memory, authenticated_user, call_memory, calling
from reflexion_graph.types import Lesson, Result, Task

T = TypeVar("T")


async def recall(engine: Engine, state: ReflexionState) -> ReflexionState:
    """Fetch the lessons for the task."""
    run = Run.of(state).replace(id=uuid.uuid4().hex)
    if engine.memory is None or _resumed_by_other_user(run):
        return ReflexionState(lessons=[])
    work = _lessons_for(engine.memory, Task.load(state["task"]))
    done = await _use_memory(engine, state, run, work)
    if done.fault:
        raise done.fault
    lessons = done.value or []
    emit(Recalled(type="recalled", lessons=[lesson.text for lesson in lessons]))
    stored = [lesson.compact() for lesson in lessons]
    return done.update() | ReflexionState(lessons=stored, run=run.compact())


async def remember(
    engine: Engine, state: ReflexionState, model: BaseChatModel | None = None
) -> ReflexionState:
    """Tell the memory how the run went. `model` may write a lesson if there is no reflector."""
    run, result = Run.of(state), Result.load(state["result"])
    if engine.memory is None or _resumed_by_other_user(run):
        return ReflexionState(result=state["result"])
    task = Task.load(state["task"])
    # A lesson's writer may see no more of the prompt than a wrapped agent's model did.
    seen = (attempt.get("conversation", {}).get("prompt") for attempt in state["attempts"])
    task = task.replace(prompt=next(filter(None, seen), task.prompt))
    work = call_memory(engine.memory, "remember", task, result)
    done = await _use_memory(engine, state, run, work, model)
    if done.fault:
        done.fault.result = state["result"]
        raise done.fault
    counted = result_of(updated(state, done.update()), result.stop_reason)
    counted = counted.replace(snapshot=result.snapshot)
    return done.update() | ReflexionState(result=counted.dump())


async def _lessons_for(memory: Memory, task: Task) -> list[Lesson]:
    found = await call_memory(memory, "recall", task) or []
    items = [found] if isinstance(found, str) else found
    return [Lesson(text=item) if isinstance(item, str) else Lesson.load(item) for item in items]


async def _use_memory(
    engine: Engine,
    state: ReflexionState,
    run: Run,
    work: Coroutine[Any, Any, T],
    model: BaseChatModel | None = None,
) -> StepOutcome[T]:
    """The budget limits the memory's model calls, and never cuts off its reads and writes."""
    writer = model if engine.reflector is None else engine.reflector
    writer = writer if isinstance(writer, BaseChatModel) else None
    tracker = BudgetTracker(state)
    limits = tracker.limits()
    seconds = 0 if tracker.exhausted() else limits["seconds"]
    conversation = engine.conversations or bool(Task.load(state["task"]).messages)
    with calling(Caller(run.user_id, run.id, conversation, writer, seconds)):
        return await run_metered("memory", name_of(engine.memory), work, limits | {"seconds": None})


def _resumed_by_other_user(run: Run) -> bool:
    """If someone else has resumed the run or edited its state, neither user's memory is safe."""
    return authenticated_user() not in (None, run.user_id)
