import sys

import pytest

from reflexion_graph.errors import InputError
from reflexion_graph.models import resolve_model
from reflexion_graph.testing import ScriptedModel
from tests.support.openai_server import OpenAIServer, Say


@pytest.fixture(autouse=True)
def no_ambient_address(monkeypatch):
    for name in ("OPENAI_BASE_URL", "OPENAI_API_BASE", "AZURE_OPENAI_ENDPOINT"):
        monkeypatch.delenv(name, raising=False)


def test_a_model_is_returned_as_it_is():
    model = ScriptedModel([])
    assert resolve_model(model) is model


@pytest.mark.parametrize(("key", "sent"), [(None, "EMPTY"), ("for-vllm\n", "for-vllm")])
def test_vllm_gets_its_own_key_and_never_openais(monkeypatch, key, sent):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    if key:
        monkeypatch.setenv("VLLM_API_KEY", key)
    with OpenAIServer(["hello"]) as server:
        monkeypatch.setenv("REFLEXION_BASE_URL", server.url.removesuffix("v1"))
        assert resolve_model("vllm:org/name:v2").invoke("hi").text == "hello"
    assert server.requests[0]["model"] == "org/name:v2"
    assert server.headers[0]["authorization"] == f"Bearer {sent}"
    assert "for-openai" not in str(server.headers)


def test_vllms_address_is_the_argument_then_the_variable_then_its_default(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://openai.invalid/v1")
    assert resolve_model("vllm:m").root_client.base_url == "http://localhost:8000/v1/"
    monkeypatch.setenv("REFLEXION_BASE_URL", "http://a.invalid/v1")
    model = resolve_model("vllm:m", base_url="http://b.invalid/api/")
    assert model.root_client.base_url == "http://b.invalid/api/"


def test_openai_at_another_address_needs_no_key_and_keeps_reasoning():
    with OpenAIServer([Say("hello", reasoning="hm")]) as server:
        reply = resolve_model("openai:m", base_url=server.url).invoke("hi")
    assert reply.additional_kwargs["reasoning_content"] == "hm"


@pytest.mark.parametrize("name", ["openai:gpt-4o", "vllm:m", "azure_openai:gpt-4o"])
def test_every_request_has_a_time_out(monkeypatch, name):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://azure.invalid")
    monkeypatch.setenv("OPENAI_API_VERSION", "2024-10-21")
    assert resolve_model(name).root_client.timeout == 300
    assert resolve_model(name, timeout=5).root_async_client.timeout == 5


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        ("openai:gpt-4o", {}, "set OPENAI_API_KEY"),
        ("azure_openai:gpt-4o", {}, "Cannot use azure_openai:gpt-4o"),
        ("opnai:gpt-4o", {}, "Did you mean 'openai'.*local.*vllm"),
        ("groq:llama", {}, "pip install langchain-groq"),
        ("gpt-4o", {}, "openai:NAME"),
        ("vllm:", {}, "vllm:NAME"),
        ("", {}, "vllm:NAME"),
        ("vllm:m", {"base_url": "host:8000"}, "should look like http://"),
        ("vllm:m", {"base_url": "http://host:port"}, "should look like http://"),
        ("vllm:m", {"timeout": 0}, "more than 0"),
        ("local", {"base_url": "http://a.invalid"}, "use vllm:NAME"),
        (7, {}, "not int"),
    ],
)
def test_mistakes_are_refused_at_once(monkeypatch, model, options, words):
    monkeypatch.setitem(sys.modules, "langchain_groq", None)
    with pytest.raises(InputError, match=words):
        resolve_model(model, **options)


def test_a_damaged_key_is_refused_without_being_shown(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret\u200bkey")
    with pytest.raises(InputError, match="Copy the key again") as caught:
        resolve_model("openai:gpt-4o")
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("name", ["vllm:m", "openai:m"])
def test_the_time_out_holds_for_async_streams_too(monkeypatch, name):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    assert resolve_model(name, timeout=900).stream_chunk_timeout == 900


def test_local_starts_nothing():
    pytest.importorskip("xllamacpp")
    assert resolve_model("local").model_name.startswith("local:")
    assert "135M" in resolve_model("local:HuggingFaceTB/SmolLM2-135M-Instruct").model_name


@pytest.mark.parametrize(
    ("name", "package", "variable", "field"),
    [
        (
            "anthropic:claude-haiku-4-5",
            "langchain_anthropic",
            "ANTHROPIC_API_KEY",
            "default_request_timeout",
        ),
        ("google_genai:gemini-2.5-flash", "langchain_google_genai", "GOOGLE_API_KEY", "timeout"),
    ],
)
@pytest.mark.slow
def test_another_provider_gets_the_time_out(monkeypatch, name, package, variable, field):
    pytest.importorskip(package)
    monkeypatch.setenv(variable, "made-up")
    assert getattr(resolve_model(name, timeout=5), field) == 5


@pytest.mark.parametrize(
    ("provider", "settings"),
    [
        ("groq", {"timeout": 5}),
        ("ollama", {"client_kwargs": {"timeout": 5, "headers": {"Connection": "close"}}}),
        ("openrouter", {"timeout": 5000}),
        ("cohere", {}),
    ],
)
def test_a_model_is_built_once_with_its_providers_setting(monkeypatch, provider, settings):
    built = []
    monkeypatch.setattr(
        "langchain.chat_models.init_chat_model", lambda name, **given: built.append(given)
    )
    resolve_model(f"{provider}:m", timeout=5)
    assert built == [{"model_provider": provider, **settings}]
