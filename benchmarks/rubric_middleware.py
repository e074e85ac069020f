"""What `ReflexionMiddleware` and deepagents' `RubricMiddleware` each do in the same situations.

The models follow scripts, so this shows behaviour, and says nothing about quality.

    pip install deepagents && python benchmarks/rubric_middleware.py
"""

import json
import logging
import os
import uuid
import warnings
from collections.abc import Callable
from typing import Any

from deepagents import RubricMiddleware
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage

from reflexion_graph import Budget, Judge, ReflexionMiddleware
from reflexion_graph.middleware import best_draft
from reflexion_graph.testing import ScriptedModel

RUBRIC = "- It is right.\n- It is short."
REASON = "PRIVATE reason"
Grades = list[tuple[bool, bool] | Exception]


def call(name: str, **arguments: Any) -> AIMessage:
    return AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": uuid.uuid4().hex}])


def judge(grades: Grades, reply: Callable[[tuple[bool, bool]], Any]) -> ScriptedModel:
    """The last grade stands for any further requests."""
    waiting = list(grades)

    def grade(prompt: str) -> Any:
        met = waiting.pop(0) if len(waiting) > 1 else waiting[0]
        return met if isinstance(met, Exception) else reply(met)

    return ScriptedModel(grade)


def ours(grades: Grades, **options: Any) -> tuple[Any, ScriptedModel]:
    def reply(met: tuple[bool, bool]) -> str:
        words = ["pass" if each else "fail" for each in met]
        return json.dumps({n: {"reason": REASON, "verdict": w} for n, w in enumerate(words, 1)})

    model = judge(grades, reply)
    check = ReflexionMiddleware(
        Judge(model), lambda task, attempt: "Try again.", budget=Budget(attempts=2), **options
    )
    return check, model


def theirs(grades: Grades, **options: Any) -> tuple[Any, ScriptedModel]:
    def reply(met: tuple[bool, bool]) -> AIMessage:
        criteria = [
            {"name": name, "passed": each} | ({} if each else {"gap": REASON})
            for name, each in zip(RUBRIC.splitlines(), met, strict=True)
        ]
        result = "satisfied" if all(met) else "needs_revision"
        return call("GraderResponse", result=result, explanation=REASON, criteria=criteria)

    model = judge(grades, reply)
    return RubricMiddleware(model=model, max_iterations=2), model


def agent(check: Any, script: list[Any], *tools: Any) -> Any:
    return create_agent(ScriptedModel(script), tools, middleware=[check])


def asking(content: Any = "Write it.") -> dict[str, Any]:
    return {"messages": [HumanMessage(content)], "rubric": RUBRIC}


FAIL_THEN_PASS: Grades = [(False, False), (True, True)]


def the_reply_when_the_second_draft_is_worse(make: Any) -> str:
    check, _ = make([(True, False), (False, False)], on_fail=best_draft)
    return str(agent(check, ["better", "worse"]).invoke(asking())["messages"][-1].text)


def the_thread_after_one_retry(make: Any) -> str:
    state = agent(make(FAIL_THEN_PASS)[0], ["rejected", "accepted"]).invoke(asking())
    return str(["critique" if REASON in m.text else m.text for m in state["messages"]])


def streamed_as_messages(make: Any) -> str:
    stream = agent(make(FAIL_THEN_PASS)[0], ["rejected", "accepted"]).stream(
        asking(), stream_mode="messages"
    )
    texts = [message.text for message, _ in stream if message.text]
    return str(["critique" if REASON in text else text for text in texts])


def when_the_judge_is_down(make: Any) -> str:
    try:
        state = agent(make([RuntimeError("down")])[0], ["unchecked"]).invoke(asking())
    except Exception as error:
        return f"raises {type(error).__name__}"
    return f"replies {state['messages'][-1].text!r}"


def emails_sent_when_a_retry_repeats_the_call(make: Any) -> str:
    sent = []

    def send(to: str) -> str:
        """Send an email."""
        sent.append(to)
        return "sent"

    script = [call("send", to="bob"), "rejected", call("send", to="bob"), "accepted"]
    agent(make(FAIL_THEN_PASS, once=["send"])[0], script, send).invoke(asking())
    return str(len(sent))


def the_judge_gets_the_users_image(make: Any) -> str:
    check, model = make([(True, True)])
    image = {"type": "image", "base64": "QUJDRA==", "mime_type": "image/png"}
    agent(check, ["A cat."]).invoke(asking([{"type": "text", "text": "What is it?"}, image]))
    return str("QUJDRA==" in str([message.content for message in model.requests[0]]))


def what_the_output_says_of_a_failure(make: Any) -> str:
    state = agent(make([(False, False)])[0], ["one", "two"]).invoke(asking())
    metadata = state["messages"][-1].response_metadata.keys() - {"model_name"}
    return f"keys {sorted(state)}, reply's metadata {sorted(metadata)}"


if __name__ == "__main__":
    os.environ["LANGSMITH_TRACING"] = "false"
    warnings.simplefilter("ignore")
    logging.disable()
    for situation in (
        the_reply_when_the_second_draft_is_worse,
        the_thread_after_one_retry,
        streamed_as_messages,
        when_the_judge_is_down,
        emails_sent_when_a_retry_repeats_the_call,
        the_judge_gets_the_users_image,
        what_the_output_says_of_a_failure,
    ):
        print(situation.__name__.replace("_", " "))
        print(
            f"  ReflexionMiddleware: {situation(ours)}\n  RubricMiddleware:    {situation(theirs)}"
        )
