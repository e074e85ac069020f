"""Which models are sent a move's temperature."""

import pytest
from langchain_openai import ChatOpenAI

from reflexion_graph import create_reflexion
from tests.support.openai_server import OpenAIServer


@pytest.mark.parametrize(
    ("name", "settings", "sent"),
    [
        ("gpt-4o", {}, True),
        ("gpt-oss-120b", {}, True),
        ("olmo-3", {}, True),
        ("gpt-5-chat-latest", {}, True),
        ("google/gemini-2.5-flash", {}, True),
        ("gpt-5.4", {"reasoning_effort": "none"}, True),
        ("gpt-5.4", {}, False),
        ("o3-mini", {}, False),
        ("google/gemini-3.5-flash", {}, False),
        ("mine", {"profile": {"temperature": False}}, False),
    ],
)
def test_the_profile_and_then_the_family_decide(name, settings, sent):
    with OpenAIServer(["no", "hello"]) as server:
        model = ChatOpenAI(model=name, base_url=server.url, api_key="made-up", **settings)
        graph = create_reflexion(model, lambda task, draft: draft == "hello", strategy="resample")
        graph.invoke({"task": "Hi."})
    assert server.requests[1].get("temperature") == (0.7 if sent else None)
