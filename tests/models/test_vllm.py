"""What we rely on from vLLM. Each test runs on the stand-in, and on a real server if one is named.

The variables and the servers' flags are in docs/reference/models.md. A real model is made to say a
test's words by constrained decoding, so any small model will do.
"""

import contextlib
import json
import os
import signal
import time
import urllib.request

import pytest
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from reflexion_graph import Budget, Judge, ModelOutage, PythonTests, create_reflexion, from_agent
from reflexion_graph.dual import run_sync
from reflexion_graph.models.call import complete
from reflexion_graph.models.served import ServedChatModel
from reflexion_graph.reflexicoder import ReflexiCoder, parse_trajectory
from tests.support.openai_server import OpenAIServer, Say

ONCE = Budget(attempts=1)
ASKED = [HumanMessage("Say hi.")]
pytestmark = pytest.mark.timeout(600)


class Real:
    def __init__(self, url):
        self.url = url
        with urllib.request.urlopen(f"{url}/models") as listing:
            cards = json.load(listing)["data"]
        self.name, self.context = cards[0]["id"], cards[0]["max_model_len"]
        self.adapters = [card["id"] for card in cards if card["parent"]]

    def model(self, words=None, **settings):
        if words:
            settings["extra_body"] = {"structured_outputs": {"choice": [words]}}
        usual = {"model": self.name, "max_tokens": 60, "temperature": 0}
        return ServedChatModel(base_url=self.url, **usual | settings)

    def script(self, *lines):
        """A real server writes its own replies."""


class StandIn:
    name, context = "small", 2048

    def __init__(self, server):
        self.server, self.url = server, server.url

    def model(self, words=None, **settings):
        if words and not self.server.script:
            self.server.script = lambda prompt: words
        usual = {"model": self.name, "max_tokens": 60}
        return ServedChatModel(base_url=self.url, **usual | settings)

    def script(self, *lines):
        self.server.script = lines


def named(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    return os.environ[variable]


@contextlib.contextmanager
def serving(kind, variable):
    if kind == "real":
        yield Real(named(variable))
    else:
        with OpenAIServer(models=[StandIn.name], context=StandIn.context) as server:
            yield StandIn(server)


@pytest.fixture(params=["stand-in", "real"])
def vllm(request):
    with serving(request.param, "REFLEXION_TEST_VLLM") as server:
        yield server


@pytest.fixture(params=["stand-in", "real"])
def reasoning_vllm(request):
    with serving(request.param, "REFLEXION_TEST_VLLM_REASONING") as server:
        yield server


@pytest.fixture
def real():
    return Real(named("REFLEXION_TEST_VLLM"))


@pytest.fixture(params=[True, False], ids=["streamed", "whole"])
def streaming(request):
    return request.param


def solve(graph):
    return graph.invoke({"task": "Say hi."})["result"]


def has_text(task, draft):
    return bool(draft.text)


def test_a_reply_has_its_text_and_its_counts(vllm, streaming):
    result = solve(create_reflexion(vllm.model("hi there", streaming=streaming), has_text))
    usage = result["usage"]
    assert (result["output"], usage["calls"], usage["cost"]) == ("hi there", 1, None)
    assert 2 <= usage["output_tokens"] <= 5 and usage["input_tokens"] > 0


def test_a_reply_at_its_cap_is_cut_off(vllm, run, streaming):
    model = vllm.model("one two three four five", max_tokens=2, streaming=streaming)
    reply = run(complete(model, ASKED))
    assert reply.cut_off and reply.message.usage_metadata["output_tokens"] == 2


def test_a_budget_larger_than_the_context_still_gets_a_reply(vllm):
    budget = Budget(tokens=10 * vllm.context)
    graph = create_reflexion(vllm.model("hi", max_tokens=None), has_text, budget=budget)
    assert solve(graph)["output"] == "hi"


def test_a_prompt_past_the_context_names_the_cause(vllm):
    with pytest.raises(ModelOutage, match="maximum context length"):
        run_sync(complete(vllm.model("hi"), [HumanMessage("word " * 2 * vllm.context)]))


def test_an_unknown_name_is_told_the_servers_names(vllm):
    with pytest.raises(ModelOutage, match=f"`absent` does not exist.*{vllm.name}"):
        run_sync(complete(vllm.model("hi", model="absent"), ASKED))


def test_several_samples_in_one_request_stay_apart_and_are_all_counted(vllm):
    (samples,) = vllm.model("hi there", n=3, temperature=1).generate([ASKED]).generations
    assert [sample.text for sample in samples] == ["hi there"] * 3
    one, three = (
        solve(create_reflexion(vllm.model("hi there", n=n, temperature=1), has_text))
        for n in (1, 3)
    )
    assert three["output"] == "hi there"
    assert three["usage"]["output_tokens"] > 2 * one["usage"]["output_tokens"]


def test_several_greedy_samples_are_refused_with_the_cause(vllm):
    with pytest.raises(ModelOutage, match="n must be 1 when using greedy sampling"):
        run_sync(complete(vllm.model("hi", n=2, temperature=0), ASKED))


def test_an_agent_calls_its_tool_and_a_retry_can_send_the_call_back(vllm, streaming):
    called = []

    @tool(return_direct=True)
    def double(number: int) -> str:
        """Double a number."""
        called.append(number)
        return str(2 * number)

    call = {"name": "double", "arguments": {"number": 21}}
    vllm.script(*[Say(None, tool_calls=[tuple(call.values())])] * 2)
    model = vllm.model(f"<tool_call>{json.dumps(call)}</tool_call>", streaming=streaming)
    reply = run_sync(complete(model, ASKED, tools=[double]))
    assert reply.message.response_metadata["finish_reason"] == "tool_calls"
    result = solve(create_reflexion(from_agent(create_agent(model, [double])), has_text))
    assert (result["output"], called) == ("42", [21])

    vllm.script(*["done"] * 3)
    history = [*ASKED, reply.message, double.invoke(reply.message.tool_calls[0])]
    assert run_sync(complete(vllm.model("done"), history, tools=[double])).text == "done"


def test_a_reply_that_the_parser_files_as_reasoning_is_named_so(reasoning_vllm, streaming):
    """The server's model must be one that never closes a think block."""
    reasoning_vllm.script(Say(None, reasoning="Hello there."))
    model = reasoning_vllm.model(streaming=streaming, stop=[".", "!"])
    (attempt,) = solve(create_reflexion(model, has_text, budget=ONCE))["attempts"]
    assert attempt["reasoning"] and not attempt["output"]
    assert "whole reply came as reasoning" in attempt["verdict"]["feedback"]


def test_reasoning_before_a_reply_with_no_code_is_not_blamed():
    with OpenAIServer([Say("No idea.", reasoning="Hm.")]) as server:
        graph = create_reflexion(StandIn(server).model(), PythonTests(), budget=ONCE)
        result = graph.invoke({"task": {"prompt": "Write f.", "checks": ["assert f()"]}})["result"]
    verdict = result["attempts"][0]["verdict"]
    assert verdict["status"] == "no_code" and "reasoning" not in verdict["feedback"]


def test_the_same_seed_gives_the_same_sample(real):
    model = real.model(temperature=1.5, max_tokens=16)
    texts = [run_sync(complete(model, ASKED, seed=seed)).text for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]


def test_a_judge_gets_a_reply_in_its_schema(real):
    verdict = Judge(real.model(max_tokens=400), ["It greets."])("Say hi.", "Hi!")
    assert [check.passed is not None for check in verdict.checks] == [True]


def test_the_grammar_holds_an_untrained_model_to_the_format(real):
    actor = ReflexiCoder(real.model(max_tokens=700), enforce=True)
    graph = create_reflexion(actor, None, budget=Budget(attempts=2))
    first, _ = graph.invoke({"task": "Write double(x) in one line."})["result"]["attempts"]
    found = parse_trajectory(first["reply"])
    assert (len(found.answers), len(found.reflections), found.unfinished) == (2, 1, None)


def test_a_trained_adapter_is_served_under_its_own_name(real):
    if not real.adapters:
        pytest.skip("the server has no adapter")
    names = (real.name, real.adapters[0])
    asked = [HumanMessage("Write a one-line Python function f(xs) that returns the sum of xs.")]
    base, adapted = (run_sync(complete(real.model(model=name), asked)) for name in names)
    assert adapted.message.response_metadata["model_name"] == names[1]
    assert adapted.text and adapted.text != base.text


def test_a_slow_server_that_still_listens_is_waited_for(run, monkeypatch):
    monkeypatch.setattr("reflexion_graph.models.call._WATCH_SECONDS", 0.02)
    with OpenAIServer(lambda prompt: time.sleep(0.3) or "hi") as server:
        assert run(complete(StandIn(server).model(), ASKED)).text == "hi"
    assert len(server.requests) == 1


@pytest.mark.parametrize("way", ["error", "stall"])
def test_a_stand_in_that_stops_in_a_reply_is_an_outage(run, way, no_backoff, monkeypatch):
    """vLLM sends an error if its front end alone gets the signal, and else just stops listening."""
    monkeypatch.setattr("reflexion_graph.models.call._WATCH_SECONDS", 0.02)

    def stopping(prompt):
        server.stop_listening()
        return Say("Once upon a", then=way)

    with OpenAIServer(stopping) as server, pytest.raises(ModelOutage, match="not be reached"):
        run(complete(StandIn(server).model(), ASKED))


def test_a_real_server_that_is_stopped_in_a_reply_is_a_quick_outage(real):
    """This comes last, because it ends the server, with its engine, as a service manager does."""
    group = int(named("REFLEXION_TEST_VLLM_GROUP"))
    model = real.model(max_tokens=1000, extra_body={"ignore_eos": True})
    graph = create_reflexion(model, has_text, checkpointer=InMemorySaver())
    config, stopped = {"configurable": {"thread_id": "1"}}, None
    with pytest.raises(ModelOutage, match="could not be reached"):
        for chunk, _ in graph.stream({"task": "Tell a story."}, config, stream_mode="messages"):
            if stopped is None and chunk.text:
                os.killpg(group, signal.SIGTERM)
                stopped = time.monotonic()
    assert time.monotonic() - stopped < 60
    assert graph.get_state(config).next and not graph.get_state(config).values.get("attempts")
