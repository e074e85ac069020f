"""The real ChatOpenAI client against a scripted server."""

import asyncio
import time
import traceback
from email.utils import formatdate

import pytest
from langchain_core.messages import HumanMessage
from langchain_openai import ChatOpenAI

from reflexion_graph.dual import run_sync
from reflexion_graph.errors import ContextOverflow, ModelOutage
from reflexion_graph.models import resolve_model
from reflexion_graph.models.call import complete
from reflexion_graph.models.meter import metered
from reflexion_graph.testing import ScriptedModel
from tests.support.openai_server import Drop, Fail, OpenAIServer, Raw, Say, Stall

pytestmark = pytest.mark.usefixtures("no_backoff")

KEY = "made-up-key-31415"
ASK = [HumanMessage("Say hello")]


def own(server, **settings):
    """A ChatOpenAI as a user makes it, with the SDK's retries left on."""
    return ChatOpenAI(**{"model": "m", "base_url": server.url, "api_key": KEY, **settings})


def test_rate_limits_and_server_errors_are_retried_with_growing_pauses(run, no_backoff):
    with OpenAIServer([Fail(429), Fail(500), Drop(), "hello"]) as server:
        reply = run(complete(own(server), ASK))
    assert (reply.text, reply.reasoning, reply.cut_off) == ("hello", None, False)
    assert len(no_backoff) == 3
    assert no_backoff[0] < no_backoff[1] < no_backoff[2]


def test_retries_do_not_multiply_and_the_users_model_is_untouched(run):
    with OpenAIServer(lambda text: Fail(500, "on fire")) as server:
        model = own(server)
        with pytest.raises(ModelOutage, match=r"HTTP 500, 4 tries\): on fire\. Try again"):
            run(complete(model, ASK))
    assert len(server.requests) == 4
    assert (model.root_client.max_retries, model.root_client.timeout) == (2, None)


def test_a_conflict_is_retried_as_openais_client_would():
    with OpenAIServer([Fail(409), "hello"]) as server:
        assert run_sync(complete(own(server), ASK)).text == "hello"


def test_a_user_may_ask_for_more_retries():
    with OpenAIServer([*[Fail(503)] * 6, "hello"]) as server:
        assert run_sync(complete(own(server, max_retries=6), ASK)).text == "hello"


def test_one_model_serves_one_event_loop_after_another(no_backoff):
    with OpenAIServer(lambda text: "hello", keep_alive=True) as server:
        for model in (own(server), resolve_model("vllm:m", base_url=server.url)):
            assert [asyncio.run(complete(model, ASK)).text for _ in range(2)] == ["hello"] * 2
    assert (len(server.requests), no_backoff) == (4, [])


def test_another_provider_is_retried_whatever_its_own_setting():
    class Retrying(ScriptedModel):
        max_retries: int = 2

    model = Retrying([ConnectionError("reset"), "hello"])
    assert run_sync(complete(model, ASK)).text == "hello"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (Fail(400, "bad role"), "refused the request .HTTP 400.: bad role"),
        (Fail(401), "refused the key .*Check the API key"),
        (Fail(403), "refused the key"),
        (Fail(429, code="insufficient_quota"), "no credit left"),
        (Fail(429, headers={"Retry-After": 3600}), "a wait of 3600 s"),
    ],
)
def test_what_cannot_pass_is_not_retried(run, line, words):
    with OpenAIServer([line, "hello"]) as server, pytest.raises(ModelOutage, match=words):
        run(complete(own(server), ASK))
    assert len(server.requests) == 1


def test_retry_after_is_honoured(no_backoff):
    past = formatdate(time.time() - 60, usegmt=True)
    asked = [{"Retry-After": 7}, {"Retry-After-Ms": 250}, {"Retry-After": past}]
    with OpenAIServer([*(Fail(429, headers=headers) for headers in asked), "hello"]) as server:
        run_sync(complete(own(server), ASK))
    assert no_backoff == [7, 0.25, 0]


@pytest.mark.slow
@pytest.mark.parametrize("line", [Stall(), Say("half a", then="stall")])
def test_a_stall_times_out_and_is_retried(run, no_backoff, line):
    with OpenAIServer(lambda text: line) as server, pytest.raises(ModelOutage, match="timed out"):
        run(complete(own(server, timeout=0.1, streaming=isinstance(line, Say)), ASK))
    assert len(no_backoff) == 3


def test_a_model_with_no_time_out_gets_one():
    with OpenAIServer(["hello"]) as server:
        run_sync(complete(own(server), ASK))
    assert float(server.headers[0]["x-stainless-read-timeout"]) == 300


@pytest.mark.parametrize("how", ["drop", "end", "error"])
def test_a_stream_that_dies_is_never_taken_for_an_answer(run, how):
    with OpenAIServer([Say("half a", then=how), "whole reply"]) as server:
        reply = run(complete(own(server, streaming=True), ASK))
    assert reply.text == "whole reply"
    assert reply.message.usage_metadata["output_tokens"] == 2


@pytest.mark.parametrize(
    "line",
    [
        Raw("<html>Welcome</html>", "text/html"),
        Raw('{"choices": ['),
        Raw('{"choices": []}'),
        Raw('{"detail": "?"}'),
        Raw('{"error": {"message": "upstream failed", "code": 502}}'),
        Say("half a", finish="abort"),
    ],
)
def test_a_reply_that_is_no_completion_is_an_outage(line):
    with OpenAIServer(lambda text: line) as server, pytest.raises(ModelOutage, match="4 tries"):
        run_sync(complete(own(server), ASK))


@pytest.mark.parametrize("streaming", [False, True])
def test_a_cut_off_reply_is_named(run, streaming):
    with OpenAIServer([Say("def f(", finish="length")]) as server:
        reply = run(complete(own(server, streaming=streaming), ASK))
    assert (reply.text, reply.cut_off) == ("def f(", True)


def test_a_cut_off_structured_reply_is_named_and_counted():
    with OpenAIServer([Say('{"a": ', finish="length")]) as server, metered("judge", {}) as meter:
        reply = run_sync(complete(own(server), ASK, response_format={"type": "json_object"}))
    assert (reply.text, reply.cut_off) == ('{"a": ', True)
    assert [(spend.tokens, spend.estimated) for spend in meter.spends] == [(3, False)]


@pytest.mark.parametrize(
    "line",
    [
        Fail(400, "Too long", code="context_length_exceeded"),
        Fail(400, "This model's maximum context length is 4096 tokens."),
        Fail(400, "The decoder prompt (length 9000) is longer than the maximum model length of 8."),
        Fail(400, "request (9000 tokens) exceeds the available context size (8192 tokens)"),
        Fail(500, "Context size has been exceeded."),
        Fail(400, "prompt is too long: 210000 tokens > 200000 maximum"),
        Fail(400, "The input token count (9) exceeds the maximum number of tokens allowed (8)."),
        Fail(413),
    ],
)
def test_a_context_overflow_is_named(line):
    with OpenAIServer([line]) as server, pytest.raises(ContextOverflow, match="longer context"):
        run_sync(complete(own(server), ASK))
    assert len(server.requests) == 1


def test_a_key_that_the_server_quotes_is_in_no_message(run):
    with OpenAIServer([Fail(401, f"Incorrect API key provided: {KEY}.")]) as server:
        model = own(server, base_url=server.url.replace("//", "//me:hunter22@"))
        with pytest.raises(ModelOutage) as caught:
            run(complete(model, ASK))
    shown = "".join(traceback.format_exception(caught.value)) + repr(caught.value.__cause__)
    assert "provided: [hidden]" in str(caught.value)
    assert caught.value.__cause__.status_code == 401
    assert KEY not in shown
    assert "hunter22" not in shown


def test_a_bug_is_not_an_outage():
    with pytest.raises(ZeroDivisionError):
        run_sync(complete(ScriptedModel([ZeroDivisionError()]), ASK))


def test_seed_temperature_tools_and_request_reach_the_server():
    def lookup(word: str) -> str:
        """Look a word up."""

    with OpenAIServer([Say(None, tool_calls=[("lookup", {"word": "x"})])]) as server:
        step = complete(
            own(server), ASK, seed=0, temperature=0, tools=[lookup], extra_body={"top_k": 5}
        )
        reply = run_sync(step)
    [request] = server.requests
    assert (request["seed"], request["temperature"], request["top_k"]) == (0, 0, 5)
    assert request["tools"][0]["function"]["name"] == "lookup"
    assert reply.message.tool_calls[0]["args"] == {"word": "x"}


def test_settings_are_kept_from_models_that_do_not_take_them():
    with OpenAIServer(["hello"]) as server:
        run_sync(complete(own(server, model="o3-mini"), ASK, temperature=0.7))
        with pytest.raises(ModelOutage, match="not found"):  # and no TypeError about the seed
            run_sync(complete(own(server, use_responses_api=True), ASK, seed=1))
    assert "temperature" not in server.requests[0]


def test_a_setting_that_the_server_refuses_is_left_out():
    with OpenAIServer([Fail(400, 'Unknown name "seed"'), "hello"]) as server:
        assert run_sync(complete(own(server), ASK, seed=1, temperature=0.5)).text == "hello"
    assert [("seed" in r, r["temperature"]) for r in server.requests] == [(True, 0.5), (False, 0.5)]


def test_other_providers_get_settings_through_their_own_fields():
    class Fielded(ScriptedModel):
        temperature: float | None = None
        num_predict: int | None = None

        def _generate(self, messages, stop=None, **kwargs):
            assert not kwargs
            return self._reply([HumanMessage(f"{self.temperature} {self.num_predict}")])

    model = Fielded(lambda text: text)
    with metered("actor", {}, 112):
        assert run_sync(complete(model, ASK, seed=1, temperature=0.5)).text == "0.5 101"
    assert model.temperature is None


def test_the_calls_of_a_step_stay_inside_its_tokens():
    with OpenAIServer(["word " * 30, "word " * 500]) as server:
        model = resolve_model("vllm:m", base_url=server.url)
        with metered("actor", {}, 100) as meter:
            replies = [run_sync(complete(model, ASK)) for _ in range(2)]
    assert [reply.cut_off for reply in replies] == [False, True]
    assert 80 < sum(spend.tokens for spend in meter.spends) <= 100


@pytest.mark.parametrize(
    ("settings", "sent"), [({"max_tokens": 50}, 50), ({"model": "gpt-4o"}, None)]
)
def test_a_models_own_cap_is_never_raised(settings, sent):
    with OpenAIServer(["hello"]) as server, metered("actor", {}, 10**6):
        run_sync(complete(own(server, **settings), ASK))
    assert server.requests[0].get("max_completion_tokens") == sent


def test_a_cap_beyond_the_servers_context_is_left_out():
    too_large = Fail(400, "max_tokens is too large. This model's maximum context length is 4096")
    with OpenAIServer([too_large, "hello"]) as server, metered("actor", {}, 10**6):
        assert run_sync(complete(own(server), ASK)).text == "hello"
    assert "max_completion_tokens" not in server.requests[1]
