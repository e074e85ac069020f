"""What a model or a Runnable is sent as an actor, and what is kept of its reply."""

import json

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel, Field

from reflexion_graph import Budget, InputError, Outage, Task, create_reflexion
from reflexion_graph.episodes import ReAct
from reflexion_graph.evaluators import Judge
from reflexion_graph.testing import ScriptedModel
from tests.support.grades import grades
from tests.support.openai_server import OpenAIServer
from tests.support.parts import THREAD, Recorder, calling

SCAN = {"type": "image", "base64": "U0NBTg==", "mime_type": "image/png"}
CHAT = [
    ("system", "Be brief."),
    {"role": "user", "content": "I am Zoë."},
    AIMessage("", tool_calls=[{"name": "greet", "args": {}, "id": "old"}]),
    ToolMessage("greeted", tool_call_id="old"),
    AIMessage("Hello."),
    HumanMessage([SCAN, {"type": "text", "text": "What is the total?"}]),
]


class Invoice(BaseModel):
    supplier: str
    total: int = Field(le=100)


def second_try(task, draft):
    return draft.text == "right"


@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: m.with_retry(), create_agent])
def test_each_request_has_the_conversation_and_asks_only_once(run, wrap):
    model = ScriptedModel(["wrong", "right"])
    graph = create_reflexion(wrap(model), second_try, strategy="self-debug")
    result = run(graph, {"messages": CHAT})
    assert (result["passed"], result["attempts"][0]["steps"]) == (True, [])
    for request, prompt in zip(model.requests, model.prompts, strict=True):
        assert [m.type for m in request] == ["system", "human", "ai", "tool", "ai", "human"]
        assert SCAN in request[-1].content
        assert prompt.count("What is the total?") == prompt.count("I am Zoë.") == 1
    assert "wrong" in model.requests[1][-1].text


def test_a_prompt_follows_the_messages(run):
    model = ScriptedModel(["120"])
    run(create_reflexion(model), {"prompt": "Total?", "messages": [("user", "Net is 100.")]})
    assert [message.text for message in model.requests[0]] == ["Net is 100.", "Total?"]


def test_the_judge_and_parallel_drafts_get_the_conversation_after_a_resume(run):
    actor, judge = Recorder(), ScriptedModel([Outage("It is down."), *[grades(False)] * 9])
    saver, task = InMemorySaver(), {"messages": CHAT, "state": {"plan": "gold"}}
    graph = create_reflexion(actor, Judge(judge, "It is right."), checkpointer=saver)
    with pytest.raises(Outage):
        run(graph, task, THREAD)
    run(graph, None, THREAD)
    run(graph, task, THREAD, context={"strategy": "vote"})
    assert len(actor.briefs) == 8
    assert all(b.task.state == {"plan": "gold"} for b in actor.briefs)
    assert all(SCAN in b.task.messages[-1].content for b in actor.briefs)
    assert all(SCAN in r[-1].content and "I am Zoë." in r[-1].text for r in judge.requests)


@pytest.mark.parametrize(
    "make",
    [
        lambda model: ReAct(model, list),
        lambda model: ChatPromptTemplate([("user", "{request}")]) | model,
    ],
)
def test_an_actor_that_would_drop_the_messages_refuses_them(run, make):
    model = ScriptedModel([])
    with pytest.raises(InputError, match="does not read"):
        run(create_reflexion(make(model)), {"messages": CHAT})
    assert not model.requests


@pytest.mark.parametrize("messages", [[3], [{"content": "Hi."}]])
def test_messages_that_make_no_task_are_refused(messages):
    with pytest.raises(InputError, match=r"(?i)message|prompt"):
        Task.load({"messages": messages})


@pytest.mark.parametrize("extra", [{"checks": ["assert f() == 1"]}, {"forbid": ["eval"]}])
def test_checks_that_nothing_would_apply_are_refused(run, extra):
    with pytest.raises(InputError, match="no evaluator"):
        run(create_reflexion(ScriptedModel([])), {"prompt": "Write f.", **extra})


@pytest.mark.parametrize("include_raw", [False, True])
@pytest.mark.parametrize("way", ["json_schema", "streamed", "json_mode", "tool call"])
def test_a_reply_that_breaks_the_schema_is_kept_and_shown_to_the_retry(run, way, include_raw):
    bad, good = ({"supplier": "Quillfeather", "total": total} for total in (125, 100))
    with OpenAIServer([json.dumps(bad), json.dumps(good)]) as server:
        if way == "tool call":
            model = ScriptedModel([calling("Invoice", **bad), calling("Invoice", **good)])
            actor = model.with_structured_output(Invoice, include_raw=include_raw)
        else:
            streaming = way == "streamed"
            model = ChatOpenAI(model="m", base_url=server.url, api_key="x", streaming=streaming)
            method = "json_schema" if streaming else way
            actor = model.with_structured_output(Invoice, method=method, include_raw=include_raw)
        budget = Budget(attempts=2)
        result = run(create_reflexion(actor, strategy="self-debug", budget=budget))
    first = result["attempts"][0]
    kept = json.loads(first["output"]) if isinstance(first["output"], str) else first["output"]
    assert (kept, first["verdict"]["status"], result["output"]) == (bad, "invalid", good)
    retry = model.prompts[1] if way == "tool call" else repr(server.requests[1]["messages"])
    assert "Quillfeather" in retry.partition("It was checked")[0]
