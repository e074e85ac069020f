"""Judging a tool call before it runs."""

from functools import partial
from typing import Any

from langchain.tools.tool_node import ToolCallRequest
from langchain_core.messages import ToolCall, ToolMessage

from reflexion_graph._util.text import paragraphs
from reflexion_graph.actors.conversation import steps_of
from reflexion_graph.components.base import Evaluator, judged_alone
from reflexion_graph.components.calling import Looks, confirmed, name_of
from reflexion_graph.engine.budget import BudgetTracker, emit, run_metered, traced
from reflexion_graph.errors import EvaluatorError
from reflexion_graph.events import Guarded
from reflexion_graph.middleware.calls import guarded_arguments, misfit, reply_to
from reflexion_graph.middleware.streams import reviewed_privately
from reflexion_graph.middleware.turn import Turn
from reflexion_graph.prompts import render
from reflexion_graph.reflection.reflector import feedback_of
from reflexion_graph.types import Draft, Task, Verdict


async def judge_call(
    guard: Evaluator, turn: Turn, request: ToolCallRequest, task: Task
) -> ToolCall | ToolMessage:
    """The call to run, or the message that says that it was rejected."""
    call, name = request.tool_call, request.tool_call["name"]
    question = render("guard", tool=name)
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
    work = traced(
        "evaluator",
        turn.attempt,
        judged_alone(guard, about, draft, partial(confirmed, guard, looks=looks)),
        lambda verdict: {"passed": verdict.passed, "score": verdict.score},
        name=f"guard {name}",
    )
    limits, pinned = BudgetTracker(turn.loop).limits(), not guard.thread_safe
    with reviewed_privately(lambda asked: _call_alone(asked, name, question)):
        done = await run_metered(
            "evaluator", name_of(guard), work, limits, turn.attempt, same_thread=pinned
        )
    turn.step({"ledger": [done.usage]})
    if isinstance(done.fault, EvaluatorError) and (why := misfit(request.tool, call["args"])):
        return rejected(turn, call, why)  # The model's arguments made the guard crash.
    if done.fault:
        raise done.fault
    verdict = done.value or Verdict(passed=False, feedback=render("guard_out_of_time"))
    emit(Guarded(type="guarded", attempt=turn.attempt, tool=name, verdict=verdict.dump()))
    if verdict.passed is None:
        return rejected(turn, call, paragraphs(render("guard_undecided"), verdict.feedback))
    if not verdict.passed:
        return rejected(turn, call, feedback_of(verdict))
    if verdict.edited is None:
        return call
    if not isinstance(verdict.edited, dict):
        raise EvaluatorError(f"The guard of {name!r} must give a dict of arguments as `edited`.")
    return {**call, "args": verdict.edited}


def rejected(turn: Turn, call: ToolCall, feedback: str) -> ToolMessage:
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
