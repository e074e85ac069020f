"""The real server, on SmolLM2-135M."""

import asyncio
import json
import sys

import pytest
from langchain_core.messages import HumanMessage

from reflexion_graph.dual import run_sync
from reflexion_graph.errors import ContextOverflow, InputError, MissingExtra
from reflexion_graph.models import resolve_model
from reflexion_graph.models.call import complete
from reflexion_graph.models.local import local_model

QUESTION = "What is the capital of France?"
NAME = "local:SmolLM2-135M-Instruct"


@pytest.mark.slow
def test_answers_with_its_name_and_usage(small):
    reply = small.invoke(QUESTION)
    assert reply.text.startswith("The capital of France is Paris.")
    assert reply.response_metadata["model_name"] == NAME
    assert reply.usage_metadata["input_tokens"] == 37
    assert small.invoke(QUESTION).usage_metadata["input_token_details"]["cache_read"] > 30


@pytest.mark.slow
def test_streams_with_its_name_and_usage_on_any_event_loop(small):
    async def collect():
        return [chunk async for chunk in small.astream(QUESTION, max_tokens=7)]

    for first, *rest in (
        small.stream(QUESTION, max_tokens=7),
        asyncio.run(collect()),
        asyncio.run(collect()),
    ):
        reply = sum(rest, first)
        assert reply.text == "The capital of France is Paris."
        assert reply.response_metadata["model_name"] == NAME
        assert reply.usage_metadata["output_tokens"] == 7


@pytest.mark.slow
def test_a_calls_settings_reach_the_server(small):
    cut = small.invoke(QUESTION, max_tokens=2)
    assert (cut.text, cut.response_metadata["finish_reason"]) == ("The capital", "length")
    assert small.invoke(QUESTION, stop=[" is"]).text == "The capital of France"
    assert small.invoke(QUESTION, extra_body={"grammar": 'root ::= "Oslo"'}).text == "Oslo"

    schema = {"type": "object", "properties": {"city": {"const": "Rome"}}, "required": ["city"]}
    schema["additionalProperties"] = False
    form = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    reply = small.invoke(QUESTION, response_format=form, max_tokens=40)
    assert json.loads(reply.text) == {"city": "Rome"}


def test_seed_and_temperature_reach_the_server(tiny):
    model = local_model(str(tiny), max_tokens=20)
    letters = {"grammar": "root ::= [a-z]{20}"}

    def sample(**settings):
        return model.invoke("x", extra_body=letters, **settings).text

    assert sample(seed=1) == sample(seed=1) != sample(seed=2)
    assert sample(seed=1, temperature=0) == sample(seed=2, temperature=0)


@pytest.mark.slow
def test_a_long_prompt_is_a_context_overflow(small):
    with pytest.raises(ContextOverflow):
        run_sync(complete(small, [HumanMessage("word " * 600)]))


@pytest.mark.parametrize("thinking", [False, True])
def test_the_template_is_told_whether_to_think(tiny, thinking):
    template = tiny / "chat_template.jinja"
    template.write_text("{{ 'x' * 500 if enable_thinking else '' }}" + template.read_text())
    reply = local_model(str(tiny), thinking=thinking).invoke(
        "x", extra_body={"grammar": 'root ::= "x"'}
    )
    assert (reply.usage_metadata["input_tokens"] > 500) == thinking


def test_a_proxy_in_the_environment_is_not_used(tiny, monkeypatch):
    from tests.support.model_hub import Hub

    proxy = Hub()
    for name in ("HTTP_PROXY", "http_proxy", "OPENAI_PROXY"):
        monkeypatch.setenv(name, proxy.url)
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    reply = local_model(str(tiny)).invoke("x", extra_body={"grammar": 'root ::= "direct"'})
    proxy.close()
    assert reply.text == "direct"


def test_naming_a_model_fetches_nothing(cache):
    assert resolve_model("local").model_name == "local:SmolLM3-3B"
    assert not cache.exists()


def test_a_missing_extra_gives_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(MissingExtra, match=r"reflexion-graph\[local\]"):
        local_model()


@pytest.mark.parametrize("option", ["max_tokens", "context_tokens", "slots", "timeout"])
def test_a_bad_option_is_refused(option):
    with pytest.raises(InputError, match=option):
        local_model(**{option: 0})
