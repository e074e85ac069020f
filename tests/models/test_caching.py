"""A retry reuses the prompt: real clients' requests, against each provider's rules for caching.

Anthropic, and OpenAI from GPT-5.6 on, read a cached prefix only if an earlier request marked the
same blocks. Both allow four marks, one of which OpenAI uses itself. Other servers match any prefix.
"""

import json

import pytest
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage, SystemMessage

from reflexion_graph import Budget, Judge, ReflexionMiddleware, Verdict, create_reflexion
from reflexion_graph.evaluators import Evaluator, Grounded
from reflexion_graph.models import resolve_model
from reflexion_graph.strategies import STRATEGIES
from reflexion_graph.testing import ScriptedModel
from tests.support.parts import calling
from tests.support.provider_server import ProviderServer

pytestmark = pytest.mark.usefixtures("made_up_keys")

DOCUMENT = " ".join(f"Clause {n} binds the buyer." for n in range(700))
SCHEMA = " ".join(f"Column {n} is a number." for n in range(300))
DRAFT = "The buyer is bound by all of the clauses in it. It is free."
MARKS = {
    "anthropic:claude-haiku-4-5": ("cache_control", {"type": "ephemeral"}),
    "openrouter:anthropic/claude-haiku-4.5": ("cache_control", {"type": "ephemeral"}),
    "openai:gpt-5.6-sol": ("prompt_cache_breakpoint", {"mode": "explicit"}),
    "responses:gpt-6": ("prompt_cache_breakpoint", {"mode": "explicit"}),
}


class Guides(Evaluator):
    def __init__(self, faults=()):
        self.faults = list(faults)

    def guidance(self, task):
        return SCHEMA

    async def evaluate(self, task, draft):
        return Verdict(feedback="It is not free.", faults=self.faults)


def model_on(server, name):
    provider, _, model = name.partition(":")
    pytest.importorskip(
        f"langchain_{provider.replace('responses', 'openai').replace('vllm', 'openai')}"
    )
    url = server.root if provider == "anthropic" else server.url
    if provider != "responses":
        return resolve_model(name, base_url=url)
    return resolve_model(f"openai:{model}", base_url=url).model_copy(
        update={"use_responses_api": True}
    )


def blocks(request):
    """The blocks of a request, in the order in which a provider reads them."""
    found = []
    for message in [
        {"content": request.get("system", [])},
        *request.get("messages", request.get("input")),
    ]:
        content = message["content"]
        found += [{"text": content}] if isinstance(content, str) else content
    return found


def cached_share(requests, key):
    """For each request but the first, the share of its text that an earlier one had marked."""
    stored, shares = set(), []
    for request in requests:
        texts = [block["text"] for block in blocks(request)]
        ends = [n + 1 for n, block in enumerate(blocks(request)) if key in block]
        assert len(ends) <= 3
        assert all(text.strip() for text in texts)
        prefixes = {tuple(texts[:end]) for end in ends}
        read = max((len("".join(prefix)) for prefix in prefixes & stored), default=0)
        shares.append(read / len("".join(texts)))
        stored |= prefixes
    return shares[1:]


@pytest.mark.parametrize("strategy", sorted(STRATEGIES.keys() - {"once"}))
def test_every_request_of_an_actor_starts_with_its_first(strategy):
    model = ScriptedModel(lambda prompt: f"draft {len(model.prompts)}")
    graph = create_reflexion(model, Guides(), lambda task, attempt: "Hint.", strategy=strategy)
    graph.invoke({"task": DOCUMENT})
    assert len(model.prompts) > 1
    assert all(prompt.startswith(f"{DOCUMENT}\n\n{SCHEMA}") for prompt in model.prompts)
    assert all(prompt.count(SCHEMA) == 1 for prompt in model.prompts)


def test_an_agents_retry_starts_with_all_that_it_has_read():
    def look_up() -> str:
        """Find the contract."""
        return DOCUMENT

    model = ScriptedModel([calling("look_up"), DRAFT, "Another."])
    middleware = ReflexionMiddleware(Guides(), budget=Budget(attempts=2))
    create_agent(model, [look_up], middleware=[middleware]).invoke({"messages": "Is it free?"})
    _, first, retry = ([message.text for message in request] for request in model.requests)
    assert retry[:3] == first == [f"Is it free?\n\n{SCHEMA}", "", DOCUMENT]


@pytest.mark.slow
@pytest.mark.parametrize("name", MARKS)
@pytest.mark.parametrize("move", ["auto", "reflexion", "mend"])
def test_the_actor_and_the_reflector_read_what_the_first_request_marked(name, move):
    faults = [{"quote": "It is free.", "feedback": "No."}] * (move == "mend")
    with ProviderServer([DRAFT]) as server:
        strategy = move.replace("mend", "auto")
        graph = create_reflexion(model_on(server, name), Guides(faults), strategy=strategy)
        graph.invoke({"task": DOCUMENT})
    key, mark = MARKS[name]
    assert min(cached_share(server.requests, key)) > 0.95
    assert all(block.get(key, mark) == mark for block in blocks(server.requests[0]))
    assert (
        "".join(block["text"] for block in blocks(server.requests[0])) == f"{DOCUMENT}\n\n{SCHEMA}"
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", MARKS)
@pytest.mark.parametrize("kind", ["judge", "sources"])
def test_a_judge_reads_the_task_and_the_sources_from_the_cache(name, kind):
    grade = (
        {"reason": "No.", "verdict": "fail"}
        if kind == "judge"
        else {"quotes": [], "verdict": "unsupported"}
    )
    with ProviderServer([json.dumps({"1": grade})]) as server:
        model = model_on(server, name)
        evaluator = Judge(model, "It is right.") if kind == "judge" else Grounded(model, DOCUMENT)
        graph = create_reflexion(lambda brief: f"The buyer pays fee {brief.seed}.", evaluator)
        graph.invoke({"task": DOCUMENT if kind == "judge" else "Who pays?"})
    assert min(cached_share(server.requests, MARKS[name][0])) > 0.95


OWN = SystemMessage([{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "task", "attempts", "marks"),
    [
        ("openai:gpt-4o-mini", DOCUMENT, 2, 0),
        ("openai:gpt-5.5", DOCUMENT, 2, 0),
        ("vllm:Qwen/Qwen3-8B", DOCUMENT, 2, 0),
        ("anthropic:claude-haiku-4-5", "A short task.", 2, 0),
        ("anthropic:claude-haiku-4-5", DOCUMENT, 1, 0),
        ("anthropic:claude-haiku-4-5", {"messages": [OWN, HumanMessage(DOCUMENT)]}, 2, 1),
    ],
    ids=["gpt-4o", "gpt-5.5", "vLLM", "too short to cache", "no retry", "the user's own mark"],
)
def test_no_mark_is_added_where_it_would_be_refused_or_wasted(name, task, attempts, marks):
    with ProviderServer([DRAFT]) as server:
        model, budget = model_on(server, name), Budget(attempts=attempts)
        create_reflexion(model, lambda task, draft: False, budget=budget).invoke({"task": task})
    assert [json.dumps(request).count("cache_") for request in server.requests] == [
        marks
    ] * attempts
