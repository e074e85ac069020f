"""A failing server and its key, seen from a whole run, in each way of calling a model."""

import logging
import traceback

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from reflexion_graph import Judge, ModelOutage, ReflexionMiddleware, create_reflexion
from reflexion_graph.evaluators import Chain, Person
from reflexion_graph.models.served import ServedChatModel
from tests.support.grades import grades
from tests.support.openai_server import Fail, OpenAIServer, Say
from tests.support.parts import THREAD, numbered, outputs, scoring

pytestmark = pytest.mark.usefixtures("no_backoff")

KEY = "made-up-key-27182"


def hint(task, attempt):
    return "Try harder."


@pytest.fixture(params=["model", "agent", "middleware"])
def build(request):
    """Makes a graph that passes "draft 2", and its input."""

    def build(model):
        evaluator, saver = scoring(0.5, 1), InMemorySaver()
        if request.param == "middleware":
            middleware = [ReflexionMiddleware(evaluator, hint)]
            agent = create_agent(model, middleware=middleware, checkpointer=saver)
            return agent, {"messages": ["Write it."]}
        actor = model if request.param == "model" else create_agent(model)
        return create_reflexion(actor, evaluator, hint, checkpointer=saver), {"task": "Write it."}

    return build


def stored(saver):
    return repr([saver.storage, saver.writes, saver.blobs])


@pytest.mark.slow
@pytest.mark.parametrize(
    "death",
    [Say("half", then="drop"), Say("half", then="end"), Say("half", finish="abort")],
    ids=["drop", "end", "abort"],
)
def test_a_server_that_dies_mid_stream_is_an_outage_and_the_run_resumes(build, death):
    with OpenAIServer(["draft 1", *[death] * 8]) as server:
        graph, given = build(ServedChatModel(model="m", base_url=server.url, streaming=True))
        with pytest.raises(ModelOutage) as caught:
            graph.invoke(given, THREAD)
        assert outputs(caught.value.result) == ["draft 1"]
        server.script = lambda text: "draft 2"
        result = graph.invoke(None, THREAD)["result"]
    assert (outputs(result), result["passed"]) == (["draft 1", "draft 2"], True)


def test_a_key_is_in_no_error_checkpoint_event_or_log(build, caplog):
    caplog.set_level(logging.DEBUG)
    events = []
    with OpenAIServer(["draft 1", Fail(401, f"Incorrect API key provided: {KEY}.")]) as server:
        graph, given = build(ServedChatModel(model="m", base_url=server.url, api_key=KEY))
        with pytest.raises(ModelOutage, match="refused the key") as caught:
            events.extend(graph.stream(given, THREAD, stream_mode=["debug", "custom"]))
    assert server.headers[0]["authorization"] == f"Bearer {KEY}"
    assert "Incorrect API key" in stored(graph.checkpointer)
    assert events and caplog.text
    places = {
        "error": "".join(traceback.format_exception(caught.value)) + repr(caught.value.result),
        "checkpoint": stored(graph.checkpointer),
        "event": repr(events),
        "log": caplog.text,
    }
    assert [place for place, text in places.items() if KEY in text] == []


def test_a_password_in_a_judges_address_is_not_in_a_paused_runs_checkpoint():
    with OpenAIServer([grades(True)]) as server:
        judge = ServedChatModel(model="m", base_url=server.url.replace("//", f"//me:{KEY}@"))
        chain = Chain(Judge(judge, "Short."), Person())
        graph = create_reflexion(numbered, chain, checkpointer=InMemorySaver())
        graph.invoke({"task": "Write it."}, THREAD)
        assert KEY not in stored(graph.checkpointer)
        assert graph.invoke(Command(resume=True), THREAD)["result"]["usage"]["calls"] == 1
