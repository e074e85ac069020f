"""The contract that holds for every provider: its real client against a server on loopback."""

import asyncio
import functools
import json
from dataclasses import dataclass

import pytest
from langchain.agents import create_agent
from langchain_core.output_parsers import StrOutputParser
from langchain_openai import ChatOpenAI

from reflexion_graph import Budget, ReflexionMiddleware, create_reflexion
from reflexion_graph.bench import bench
from reflexion_graph.episodes import ReAct
from reflexion_graph.errors import ContextOverflow, InputError, ModelOutage
from reflexion_graph.models import resolve_model
from tests.support.bench import write_dataset
from tests.support.openai_server import Fail, OpenAIServer, Raw, Say, Stall
from tests.support.provider_server import READ, WRITTEN, ProviderServer, Refuse

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_backoff", "made_up_keys")]

CLAUDE = "us.anthropic.claude-sonnet-4-6"
TOO_LONG = "This model's maximum context length is 4096 tokens."


@dataclass(frozen=True)
class Provider:
    string: str
    package: str
    cap: str
    """The name of a reply's cap in its requests."""
    overflow: str = TOO_LONG


PROVIDERS = {
    "openai": Provider("openai:gpt-4o-mini", "langchain_openai", "max_completion_tokens"),
    "responses": Provider(
        "openai:gpt-5-pro",
        "langchain_openai",
        "max_output_tokens",
        "Your input exceeds the context window of this model.",
    ),
    "anthropic": Provider(
        "anthropic:claude-haiku-4-5",
        "langchain_anthropic",
        "max_tokens",
        "prompt is too long: 210000 tokens > 200000 maximum",
    ),
    "gemini": Provider(
        "google_genai:gemini-3.5-flash",
        "langchain_google_genai",
        "maxOutputTokens",
        "The input token count (9) exceeds the maximum number of tokens allowed (8).",
    ),
    "bedrock": Provider(
        f"bedrock:{CLAUDE}", "langchain_aws", "max_tokens", "Input is too long for requested model."
    ),
    "converse": Provider(
        f"bedrock_converse:{CLAUDE}",
        "langchain_aws",
        "maxTokens",
        "Input is too long for requested model.",
    ),
    "openrouter": Provider("openrouter:qwen/qwen3-8b", "langchain_openrouter", "max_tokens"),
    "deepseek": Provider("deepseek:deepseek-chat", "langchain_deepseek", "max_tokens"),
    "ollama": Provider(
        "ollama:qwen3",
        "langchain_ollama",
        "num_predict",
        "the input length exceeds the context length",
    ),
    "vllm": Provider("vllm:Qwen/Qwen3-8B", "langchain_openai", "max_tokens"),
}


def weather(city: str) -> str:
    """The weather in a city."""
    return f"Fog in {city}"


def says_hello(task, draft):
    return "hello" in draft.text


@functools.cache
def cached_model(string, url, timeout):
    """Some clients take a tenth of a second to build."""
    return resolve_model(string, base_url=url, timeout=timeout)


class Client:
    """One provider's model, at one server, behind one of the two drivers."""

    def __init__(self, name, driver, server):
        self.name, self.provider, self.server = name, PROVIDERS[name], server
        self._driver = driver

    def run(self, *script, task="Greet me.", tools=(), timeout=None, stream=False, **budget):
        """The result. A streamed run is async too, so that each client's two halves are used."""
        self.server.script = script
        model = cached_model(self.provider.string, self.server.root, timeout)
        budget = Budget(attempts=1, **budget)
        if self._driver == "graph":
            actor = ReAct(model, tools, tool_calls=True) if tools else model
            graph, given = create_reflexion(actor, says_hello, budget=budget), {"task": task}
        else:
            middleware = [ReflexionMiddleware(says_hello, budget=budget, stream="drafts")]
            graph = create_agent(model, tools, middleware=middleware)
            given = {"messages": [("user", task)]}

        async def follow():
            parts = graph.astream(given, stream_mode=["messages", "values"])
            return [data async for mode, data in parts if mode == "values"][-1]

        return (asyncio.run(follow()) if stream else graph.invoke(given))["result"]


@pytest.fixture(params=["graph", "middleware"])
def driver(request):
    return request.param


@pytest.fixture(scope="module")
def shared_server():
    with ProviderServer([]) as server:
        yield server


@pytest.fixture
def server(shared_server):
    shared_server.requests.clear()
    shared_server.streamed.clear()
    return shared_server


@pytest.fixture(params=PROVIDERS)
def client(request, driver, server):
    pytest.importorskip(PROVIDERS[request.param].package)
    return Client(request.param, driver, server)


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_call_then_a_reply_and_their_usage(client, stream):
    call = Say("", tool_calls=[("weather", {"city": "Lyon"})])
    result = client.run(call, "hello", tools=[weather], stream=stream)
    first, second = map(json.dumps, client.server.requests)
    assert "Greet me." in first
    assert "Fog in Lyon" in second
    assert (result["output"], result["passed"]) == ("hello", True)
    usage = result["usage"]
    assert (usage["input_tokens"], usage["output_tokens"]) == (2 * READ, 2 * WRITTEN)
    assert all(client.server.streamed) or not stream
    if client.name == "gemini":
        assert '"thoughtSignature": "c2lnbmVk"' in second


def test_a_429_and_a_500_are_retried_once_each(client, no_backoff):
    result = client.run(Fail(429), Fail(500), "hello")
    assert (result["output"], result["usage"]["calls"]) == ("hello", 1)
    assert (len(client.server.requests), len(no_backoff)) == (3, 2)


def test_a_lasting_500_is_an_outage_after_four_tries(client):
    with pytest.raises(ModelOutage, match=r"failed on the server \(HTTP 500, 4 tries\).*on fire"):
        client.run(Fail(500, "on fire"), stream=True)
    assert len(client.server.requests) == 4


def test_silence_times_out_and_is_retried(client, no_backoff):
    assert client.run(Stall(), "hello", timeout=0.5)["output"] == "hello"
    assert no_backoff


def test_a_cut_stream_is_asked_for_again(client):
    result = client.run(Say("hello, take 2", then="end"), "hello, take 25 mg", stream=True)
    assert result["output"] == "hello, take 25 mg"


def test_an_overflow_is_named_and_not_retried(client):
    with pytest.raises(ContextOverflow):
        client.run(Fail(400, client.provider.overflow))
    assert len(client.server.requests) == 1


@pytest.mark.parametrize("stream", [False, True])
def test_a_refusal_is_named(client, stream):
    if client.name in ("ollama", "vllm"):
        pytest.skip("its protocol has no word for a refusal")
    [attempt] = client.run(Refuse(), stream=stream)["attempts"]
    assert (attempt["verdict"]["status"], attempt["verdict"]["passed"]) == ("refused", False)
    assert "refused" in attempt["refusal"] or "filter" in attempt["refusal"]


def test_a_budget_caps_the_reply_and_a_cut_off_one_is_named(client):
    [attempt] = client.run(Say("hel", finish="length"), tokens=500)["attempts"]
    [request] = client.server.requests
    inner = (request.get(key, {}) for key in ("generationConfig", "inferenceConfig", "options"))
    [cap] = [part[client.provider.cap] for part in (request, *inner) if client.provider.cap in part]
    assert 400 < cap < 500
    assert attempt["verdict"]["status"] == "cut_off"


def test_a_lone_surrogate_is_the_callers_mistake(client):
    # A client that escapes it leaves the objection to the server.
    objection = Fail(400, "The request body is not valid JSON: no low surrogate in string")
    with pytest.raises(InputError, match="lone surrogate"):
        client.run(objection, task="Greet \ud83d me.")
    assert len(client.server.requests) <= 1


def model_at(server, name):
    pytest.importorskip(PROVIDERS[name].package)
    return cached_model(PROVIDERS[name].string, server.root, None)


@pytest.mark.parametrize("name", ["responses", "ollama", "openrouter"])
def test_a_failure_with_status_200_is_retried(server, name):
    server.script = [Say("hel", finish="error"), "hello"]
    result = create_reflexion(model_at(server, name), says_hello).invoke({"task": "Hi."})["result"]
    assert [attempt["output"] for attempt in result["attempts"]] == ["hello"]


@pytest.mark.parametrize(
    ("name", "key"),
    [("deepseek", "reasoning_content"), ("vllm", "reasoning"), ("vllm", "reasoning_content")],
)
def test_reasoning_goes_back_between_tool_calls_under_the_servers_name(server, name, key):
    call = Say("", "Lyon, then.", key, tool_calls=[("weather", {"city": "Lyon"})])
    server.script = [call, "hello"]
    actor = ReAct(model_at(server, name), [weather], tool_calls=True)
    create_reflexion(actor, says_hello).invoke({"task": "Hi."})
    [said] = [m for m in server.requests[1]["messages"] if m["role"] == "assistant"]
    assert {k: v for k, v in said.items() if "reasoning" in k} == {key: "Lyon, then."}


def test_claudes_thinking_goes_back_until_the_transcript_is_shortened(server):
    calls = [Say("", "Hm.", tool_calls=[("weather", {"city": city})]) for city in "AB"]
    server.script = [*calls, Fail(400, "prompt is too long"), "hello"]
    actor = ReAct(model_at(server, "anthropic"), [weather])
    assert create_reflexion(actor, says_hello).invoke({"task": "Hi."})["result"]["passed"]
    sent = list(map(json.dumps, server.requests))
    assert [text.count('"signed"') for text in sent] == [0, 1, 2, 0]
    assert '"tool_use"' in sent[-1]


def test_a_later_gemini_keeps_its_temperature(server):
    server.script = ["no"]
    graph = create_reflexion(model_at(server, "gemini"), says_hello, strategy="resample")
    graph.invoke({"task": "Hi."})
    assert {request["generationConfig"].get("temperature") for request in server.requests} == {None}


def test_a_function_of_the_users_never_gets_a_cut_stream(server):
    server.script = [Say("hello, take 2", then="end"), "hello, take 25 mg"]
    model = ChatOpenAI(model="m", base_url=server.url, streaming=True)
    graph = create_reflexion(lambda brief: model.invoke("Dose?").text, says_hello)
    assert graph.invoke({"task": "Hi."})["result"]["output"] == "hello, take 25 mg"


def test_a_server_that_never_gives_a_finish_reason_can_be_allowed(server):
    server.script = [Say("hello", then="end")]
    model = ChatOpenAI(model="m", base_url=server.url, streaming=True, require_finish_signal=False)
    assert create_reflexion(model, says_hello).invoke({"task": "Hi."})["result"]["passed"]


@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: model | StrOutputParser()])
def test_a_prompt_that_a_filter_rejects_is_a_refusal(server, wrap):
    server.script = [Fail(400, "Your prompt was flagged.", code="invalid_prompt")]
    graph = create_reflexion(wrap(model_at(server, "openai")), says_hello)
    first = graph.invoke({"task": "Hi."})["result"]["attempts"][0]
    assert first["verdict"]["status"] == "refused"
    assert "Your prompt was flagged" in first["refusal"]


def test_a_benchmark_fails_a_refused_task_and_ends(server, tmp_path):
    server.script = [Fail(400, "Your prompt was flagged.", code="invalid_prompt")]
    data = write_dataset(tmp_path / "data.jsonl", ["easy"])
    results = bench(data, model_at(server, "openai"), out=tmp_path / "out", strategies=["once"])
    assert (results.stopped, results.rows[0].pass_at_1.value) == (None, 0)
    assert '"status":"refused"' in (tmp_path / "out/tasks.jsonl").read_text().replace(" ", "")


@pytest.mark.parametrize(
    "cannot", [Fail(400, "Unsupported parameter: 'stream'"), Raw('{"choices": []}')]
)
def test_a_served_model_streams_unless_its_server_cannot(cannot):
    with OpenAIServer([cannot, "hello"]) as server:
        graph = create_reflexion(resolve_model("vllm:m", base_url=server.url), says_hello)
        assert graph.invoke({"task": "Hi."})["result"]["passed"]
    assert [request["stream"] for request in server.requests] == [True, False]
