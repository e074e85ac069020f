"""A model is known by its settings, and everything else is marked as the user's own."""

import pytest
from langchain.agents import create_agent
from langchain_core.rate_limiters import InMemoryRateLimiter

from reflexion_graph import Command, Judge, from_agent
from reflexion_graph.bench.identity import describe
from reflexion_graph.evaluators import SQL, Chain
from reflexion_graph.models import resolve_model
from reflexion_graph.models.local import local_model
from reflexion_graph.models.served import ServedChatModel
from reflexion_graph.reflexicoder import ReflexiCoder
from reflexion_graph.strategies import STRATEGIES, TreeSearch


def served(**options):
    return ServedChatModel(**{"model": "m", "base_url": "http://127.0.0.1:1/v1", **options})


MAKERS = {
    "extra_body": lambda n: served(extra_body={"chat_template_kwargs": {"enable_thinking": n > 1}}),
    "penalty": lambda n: served(frequency_penalty=n / 10),
    "stop": lambda n: served(stop=["\n" * n]),
    "reasoning": lambda n: served(reasoning={"effort": str(n)}),
    "reflexicoder": lambda n: ReflexiCoder(served(seed=n)),
    "strategy": lambda n: TreeSearch(width=n),
    "rubric": lambda n: Chain(Judge(served(), [f"It has {n} parts."])),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_a_description_changes_with_a_setting_and_with_nothing_else(make):
    one, same, other = (describe(make(n)) for n in (1, 1, 2))
    assert one == same != other


def test_a_local_models_thinking_and_weights_count(tmp_path):
    pytest.importorskip("xllamacpp")
    file, found = tmp_path / "m.gguf", []
    for weights, thinking in ((b"1", False), (None, False), (None, True), (b"22", False)):
        if weights:
            file.write_bytes(b"GGUF" + weights)
        found.append(describe(local_model(str(file), thinking=thinking)))
    assert found[2] != found[0] == found[1] != found[3]
    assert not found[0]["own"]


def test_keys_and_addresses_may_change():
    moved = served(base_url="http://127.0.0.1:2/v1", api_key="made-up", timeout=5, max_retries=9)
    assert describe(served()) == describe(moved)
    assert describe(served()) == describe(served(rate_limiter=InMemoryRateLimiter()))


@pytest.mark.parametrize("name", ["x-api-key", "Authorization", "auth"])
def test_a_key_in_a_request_leaves_no_digest(name):
    one, other = (
        describe(served(extra_body={name: key}, default_headers={name: key})) for key in "ab"
    )
    assert one == other


def test_a_key_from_the_environment_leaves_no_digest_under_any_name(monkeypatch):
    found = []
    for key in ("made-up-31415", "made-up-27182"):
        monkeypatch.setenv("GATEWAY_API_KEY", key)
        found.append(describe(served(extra_body={"pass": key})))
    assert found[0] == found[1]


def test_a_models_digests_are_those_that_format_2_stored():
    options = {"extra_body": {"chat_template_kwargs": {"enable_thinking": False}}, "stop": ["x"]}
    assert describe(served(temperature=0.3, **options))["digests"] == {
        "extra_body": "0616963ee472",
        "model": "3a0d83ffcb61",
        "model_name": "3a0d83ffcb61",
        "stop": "34e8f7b22b02",
        "temperature": "59d720a1ab8d",
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("provider", "package"),
    [(name, name) for name in ("openai", "anthropic", "deepseek", "google_genai", "ollama")]
    + [("openrouter", "openrouter"), ("vllm", "openai"), ("bedrock_converse", "aws")],
)
def test_a_providers_model_is_not_the_users_own(provider, package, monkeypatch):
    pytest.importorskip(f"langchain_{package}")
    for name in ("OPENAI", "ANTHROPIC", "DEEPSEEK", "GOOGLE", "OPENROUTER"):
        monkeypatch.setenv(f"{name}_API_KEY", "made-up")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "made-up")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    about = describe(resolve_model(f"{provider}:anthropic.m"))  # It is built, and never called.
    assert (about["own"], None in about["digests"].values()) == (False, False)


def test_our_strategies_are_not_the_users_own():
    parts = [*STRATEGIES.values(), TreeSearch(width=2), ReflexiCoder(served())]
    assert not any(describe(part)["own"] for part in parts)


class Wrapped(ServedChatModel):
    pass


class LooksInstalled(ServedChatModel):
    __module__ = "langchain_helpers_of_mine"


class Provided(ServedChatModel):
    __module__ = "langchain_openai.chat_models"

    eos_token: str | None = None
    knowledge_base: str | None = None
    routing_key: str | None = None


@pytest.mark.parametrize("name", ["eos_token", "knowledge_base", "routing_key"])
def test_an_option_that_is_named_like_a_key_is_neither_stored_nor_trusted(name):
    assert not describe(Provided(model="m"))["own"]
    one, other = (describe(Provided(model="m", **{name: value})) for value in "ab")
    assert one == other and one["own"]


class Wider(TreeSearch):
    pass


OWN = {
    "agent": lambda: from_agent(create_agent(served())),
    "model": lambda: Wrapped(model="m"),
    "model in a module named like a provider": lambda: LooksInstalled(model="m"),
    "model inside our actor": lambda: ReflexiCoder(Wrapped(model="m")),
    "option that may be a key": lambda: served(extra_body={"stop_token": "x"}),
    "header": lambda: served(default_headers={"anthropic-beta": "thinking"}),
    "strategy": Wider,
}


@pytest.mark.parametrize("make", OWN.values(), ids=OWN)
def test_what_settings_do_not_describe_is_the_users_own(make):
    assert describe(make())["own"]


def test_a_command_runs_the_users_code(tmp_path):
    assert describe(Command("sh check.sh", tmp_path))["own"]


@pytest.mark.parametrize("kind", ["text", "object"])
def test_a_databases_password_is_no_part_of_its_evaluator(kind):
    sqlalchemy = pytest.importorskip("sqlalchemy")
    as_url = str if kind == "text" else sqlalchemy.make_url
    first, rotated, other = (
        SQL(as_url(f"postgresql://ann:{rest}"))
        for rest in ("hunter22@127.0.0.1/shop", "hunter23@127.0.0.1/shop", "hunter22@127.0.0.1/hr")
    )
    assert describe(first) == describe(rotated)
    assert kind == "object" or describe(first) != describe(other)
    assert "hunter" not in repr([vars(first), describe(first)])
