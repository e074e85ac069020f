"""What we rely on in the providers' private APIs, and what happens once one of them has changed."""

import inspect
import subprocess
import sys
import warnings

import openai
import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel, BaseLanguageModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_openai import ChatOpenAI
from langchain_openai.chat_models.base import BaseChatOpenAI

from reflexion_graph import Budget, InputError, Price, create_reflexion
from reflexion_graph._compat.providers import (
    ServedOverrides,
    callback_metadata,
    client_has_retried,
    openai_takes_seed,
    sending_reasoning_back,
)
from reflexion_graph.models import served
from reflexion_graph.testing import ScriptedModel
from tests.support.openai_server import Fail, OpenAIServer, Say
from tests.support.provider_server import ProviderServer
from tests.support.renaming import load, renamed

pytestmark = pytest.mark.usefixtures("no_backoff")

OPENAI = "langchain_openai.chat_models.base"


def chat(server, cls=ChatOpenAI, **settings):
    return cls(model="m", base_url=server.url, api_key="made-up", **settings)


def says_hello(task, draft):
    return draft == "hello"


def solve(model, **options):
    return create_reflexion(model, says_hello, **options).invoke({"task": "Hi."})["result"]


@pytest.mark.slow
def test_importing_it_imports_nothing_heavy():
    code = "import sys, reflexion_graph._compat.providers; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "reflexion_graph._compat.providers" in imported
    assert {"openai", "langchain_openai", "langchain.agents"}.isdisjoint(imported)


@pytest.mark.parametrize("retries", [0, 1])
def test_the_sdk_marks_a_request_that_is_a_retry(retries):
    with (
        OpenAIServer(lambda text: Fail(500, headers={"Retry-After-Ms": 1})) as server,
        pytest.raises(openai.InternalServerError) as caught,
    ):
        chat(server, max_retries=retries).invoke("hi")
    assert client_has_retried(caught.value.request.headers) is bool(retries)


@pytest.mark.parametrize(
    ("settings", "asked", "responses"),
    [({}, {}, False), ({"use_responses_api": True}, {}, True), ({}, {"truncation": "auto"}, True)],
)
def test_the_api_that_a_request_goes_to_is_known_beforehand(settings, asked, responses):
    with OpenAIServer(["hello"]) as server:  # It has no Responses API.
        model = chat(server, **settings)
        assert openai_takes_seed(model, asked, None) is not responses
        if responses:
            with pytest.raises(openai.NotFoundError):
                model.invoke("hi", **asked)
        else:
            assert model.invoke("hi", **asked).text == "hello"


@pytest.mark.parametrize("streaming", [False, True])
def test_chat_openai_calls_every_override(streaming):
    class Listener(BaseCallbackHandler):
        def on_chat_model_start(self, serialized, messages, *, metadata, **kwargs):
            self.metadata = metadata

    listener = Listener()
    with OpenAIServer([Say("hello", reasoning="be kind", reasoning_key="reasoning")]) as server:
        model = chat(server, served.ServedChatModel, streaming=streaming, max_tokens=9)
        reply = model.invoke("hi", {"callbacks": [listener]})
    assert (listener.metadata["ls_provider"], server.requests[0]["max_tokens"]) == ("vllm", 9)
    assert (reply.text, reply.additional_kwargs["reasoning_content"]) == ("hello", "be kind")
    for key in ("ls_provider", "ls_model_name"):
        assert callback_metadata(model)[key] == listener.metadata[key]


def test_a_users_deepseek_keeps_its_class_and_its_copy_sends_the_reasoning_back():
    deepseek = pytest.importorskip("langchain_deepseek").ChatDeepSeek
    said = AIMessage("Hm.", additional_kwargs={"reasoning_content": "Lyon, then."})
    tool = {"type": "function", "function": {"name": "weather"}}
    with OpenAIServer(["hello"]) as server, warnings.catch_warnings(action="error"):
        model = chat(server, deepseek)
        copy = sending_reasoning_back(model)
        copy.invoke([HumanMessage("Hi."), said, HumanMessage("Go on.")], tools=[tool])
    assert server.requests[0]["messages"][1]["reasoning_content"] == "Lyon, then."
    assert (type(model), copy.api_key, copy.lc_id()) == (deepseek, model.api_key, model.lc_id())


LOSSES = {
    "_get_request_payload": "neither earlier reasoning nor a cap",
    "_create_chat_result": "reasoning of a served model's unstreamed replies",
    "_convert_chunk_to_generation_chunk": "reasoning of a served model's streams",
}


def test_every_override_is_hidden_by_a_test_below():
    overrides = {name for name in dir(ServedOverrides) if not name.startswith("__")}
    assert overrides == {*LOSSES, "_get_ls_params"}


@pytest.mark.parametrize(("name", "loss"), LOSSES.items())
def test_an_override_that_is_no_longer_called_gives_a_warning(monkeypatch, name, loss):
    later = renamed(monkeypatch, OPENAI, name)
    monkeypatch.setattr("langchain_openai.ChatOpenAI", later.ChatOpenAI)
    with pytest.warns(RuntimeWarning, match=rf"langchain-openai \d+\.\d+.*{loss}") as caught:
        module = load(monkeypatch, "served_again", inspect.getsource(served))
    assert len(caught) == 1
    with OpenAIServer(["hello"]) as server:
        assert solve(chat(server, module.ServedChatModel))["passed"]


def test_a_served_model_that_would_count_as_openais_gives_a_warning(monkeypatch):
    for cls in (BaseChatOpenAI, BaseChatModel, BaseLanguageModel):
        monkeypatch.delattr(cls, "_get_ls_params")
    with pytest.warns(RuntimeWarning, match=r"langchain-openai \d+\.\d+.*priced as one of OpenAI"):
        load(monkeypatch, "served_again", inspect.getsource(served))


def test_a_cost_cap_that_cannot_name_its_model_is_an_error(monkeypatch):
    names = ScriptedModel([])._get_ls_params()
    for cls in (BaseChatModel, BaseLanguageModel):
        monkeypatch.delattr(cls, "_get_ls_params")
    monkeypatch.setattr(BaseChatModel, "_get_ls_params_with_defaults", lambda *a, **k: names)
    assert solve(ScriptedModel(["hello"]), budget=Budget(tokens=500))["passed"]
    model, prices = ScriptedModel(["hello"]), {"scripted": Price(input=1, output=1)}
    with pytest.raises(InputError, match=r"cost budget does not work with langchain-core \d+\."):
        solve(model, budget=Budget(cost=1), prices=prices)
    assert not model.requests


def test_a_seed_that_cannot_be_placed_gives_a_warning_and_the_rest_is_sent(monkeypatch):
    later = renamed(monkeypatch, OPENAI, "_use_responses_api")
    with (
        OpenAIServer(["no", "hello"]) as server,
        pytest.warns(RuntimeWarning, match=r"langchain-openai \d+\.\d+.*seed is not sent"),
    ):
        model = chat(server, later.ChatOpenAI)
        assert solve(model, strategy="resample", budget=Budget(tokens=500))["passed"]
    retry = server.requests[1]
    assert ("seed" in retry, retry["temperature"]) == (False, 0.7)
    assert retry["max_completion_tokens"] < 500


@pytest.mark.slow
@pytest.mark.parametrize("name", ["_client", "_async_client"])
def test_an_anthropic_client_out_of_reach_gives_a_warning_and_retries_by_itself(monkeypatch, name):
    pytest.importorskip("langchain_anthropic")
    later = renamed(monkeypatch, "langchain_anthropic.chat_models", name)
    with (
        ProviderServer([Fail(500, headers={"Retry-After-Ms": 1}), "hello"]) as server,
        pytest.warns(RuntimeWarning, match=r"langchain-anthropic \d+\.\d+.*does the retrying"),
    ):
        model = later.ChatAnthropic(model="claude-haiku-4-5", base_url=server.root, api_key="x")
        assert solve(model)["passed"]
    assert len(server.requests) == 2
