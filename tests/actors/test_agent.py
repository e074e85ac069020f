import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    ModelCallLimitMiddleware,
    ModelRetryMiddleware,
    PIIMiddleware,
    SummarizationMiddleware,
)
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.output_parsers import PydanticOutputParser
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from reflexion_graph import (
    Budget,
    ComponentError,
    InputError,
    ModelOutage,
    create_reflexion,
    from_agent,
)
from reflexion_graph.testing import ScriptedModel
from tests.support.agents import Outbox
from tests.support.parts import THREAD, calling, outputs, scoring


@tool
def look_up(word: str) -> str:
    """Look a word up."""
    return f"entry for {word}"


@pytest.mark.parametrize("wrap", [from_agent, lambda agent: agent])
@pytest.mark.parametrize("outer", [None, InMemorySaver])
def test_the_reflector_sees_the_tool_calls_and_each_attempt_starts_clean(run, wrap, outer):
    model = ScriptedModel([calling("look_up", word="cat"), "draft 1", "draft 2"])
    reflector = ScriptedModel(["look up dog"])
    agent = create_agent(model, [look_up], checkpointer=InMemorySaver())
    graph = create_reflexion(wrap(agent), scoring(0, 1), reflector, checkpointer=outer and outer())
    result = run(graph, "Write it.", THREAD if outer else None)
    assert outputs(result) == ["draft 1", "draft 2"]
    assert 'look_up({"word": "cat"})\n  observation: entry for cat' in reflector.prompts[0]
    (request,) = model.requests[2]
    assert "look up dog" in request.text
    assert "entry for cat" in request.text
    assert result["usage"]["by_role"]["actor"]["calls"] == 3


def test_a_structured_response_is_the_draft(run):
    class City(BaseModel):
        name: str

    model = ScriptedModel([calling("City", name="Oslo")])
    agent = create_agent(model, response_format=ToolStrategy(City))
    assert run(create_reflexion(from_agent(agent)))["output"] == {"name": "Oslo"}


class Poem(TypedDict):
    topic: str
    poem: str


def poet():
    graph = StateGraph(Poem)
    graph.add_node("write", lambda s, runtime: {"poem": f"{runtime.context} {s['topic']}"})
    return graph.add_edge(START, "write").compile()


def test_any_graph_works_with_its_own_input_output_and_context(run):
    actor = from_agent(
        poet(), input=lambda b: {"topic": b.task.prompt}, output=lambda s: s["poem"], context="O"
    )
    assert run(create_reflexion(actor), "rain")["output"] == "O rain"


def test_a_graph_that_cannot_be_called_or_read_says_what_is_missing(run):
    with pytest.raises(InputError, match="input=lambda"):
        from_agent(poet())
    with pytest.raises(InputError, match="Compile"):
        from_agent(StateGraph(Poem))
    with pytest.raises(ComponentError, match="output=lambda"):
        run(create_reflexion(from_agent(poet(), input=lambda brief: {"topic": "x"})))


def test_any_runnable_works(run):
    agent = RunnableLambda(lambda given: {"messages": [*given["messages"], ("ai", "draft 1")]})
    assert run(create_reflexion(from_agent(agent), scoring(1)))["output"] == "draft 1"


@pytest.mark.parametrize(("limit", "tokens"), [(6, None), (9999, 40)])
def test_an_agent_that_never_ends_is_a_failed_attempt(run, limit, tokens):
    model = ScriptedModel(lambda prompt: calling("look_up", word="cat"))
    agent = create_agent(model, [look_up]).with_config(recursion_limit=limit)
    budget = Budget(attempts=1, tokens=tokens)
    (attempt,) = run(create_reflexion(from_agent(agent), scoring(), budget=budget))["attempts"]
    assert attempt["verdict"]["status"] == "cut_off"
    assert 2 <= len(attempt["steps"]) == len(model.prompts) <= 6


def test_an_interrupt_inside_the_agent_pauses_the_run(run):
    @tool
    def ask(question: str) -> str:
        """Ask the user."""
        return interrupt(question)

    model = ScriptedModel([calling("ask", question="Which?"), "draft 1"])
    actor = from_agent(create_agent(model, [ask]))
    graph = create_reflexion(actor, scoring(1), checkpointer=InMemorySaver())
    assert run(graph, "Write it.", THREAD) is None
    result = run(graph, Command(resume="This."), THREAD)
    assert result["attempts"][0]["steps"][0]["observation"] == "This."
    assert result["usage"]["calls"] == 2


@pytest.mark.parametrize("strategy", ["reflexion", "resample", "vote"])
def test_every_attempt_is_told_of_the_calls_that_ran(run, strategy):
    outbox = Outbox()
    model = ScriptedModel(lambda p: "draft 9" if "receipt" in p else calling("send", to="bob"))
    result = run(create_reflexion(create_agent(model, [outbox.tool]), scoring(), strategy=strategy))
    assert (outbox.sent, len(result["attempts"])) == (["bob"], 4)


class Warm(ScriptedModel):
    """Answers with its own settings."""

    temperature: float = 0.0
    seed: int | None = None

    def _reply(self, messages):
        self.script = lambda prompt: f"{self.temperature} {self.seed}"
        return super()._reply(messages)


def test_a_moves_temperature_and_seed_reach_the_agents_model(run):
    model = Warm([])
    graph = create_reflexion(create_agent(model), lambda t, d: False, strategy="resample")
    assert outputs(run(graph)) == ["0.0 None", "0.7 2", "0.8 3", "0.9 4"]
    assert (model.temperature, model.seed) == (0.0, None)


def test_any_other_graph_gets_them_in_its_config(run):
    def write(state, config):
        return {"poem": str([config["configurable"].get(key) for key in ("temperature", "seed")])}

    graph = StateGraph(Poem).add_node(write).add_edge(START, "write").compile()
    actor = from_agent(graph, input=lambda brief: {"topic": ""}, output=lambda state: state["poem"])
    budget = Budget(attempts=2)
    result = run(create_reflexion(actor, lambda t, d: False, strategy="resample", budget=budget))
    assert outputs(result) == ["[None, None]", "[0.7, 2]"]


def test_the_evaluator_and_the_reflector_see_what_the_agents_model_saw(run):
    summary = SummarizationMiddleware(
        ScriptedModel(lambda prompt: "So far."), trigger=("messages", 4), keep=("messages", 2)
    )
    script = [*(calling("look_up", word=word) for word in "abc"), "draft 1", "draft 2"]
    agent = create_agent(
        ScriptedModel(script), [look_up], middleware=[PIIMiddleware("email"), summary]
    )
    seen, reflector = [], ScriptedModel(["why"])

    def evaluator(task, draft):
        seen.append(task)
        return draft == "draft 2"

    result = run(create_reflexion(agent, evaluator, reflector), "I am kim@example.com.")
    assert [task.prompt for task in seen] == ["I am [REDACTED_EMAIL]."] * 2
    assert "kim@" not in str(seen[0].messages) + reflector.prompts[0]
    entries = [f"entry for {word}" for word in "abc"]
    assert [step["observation"] for step in result["attempts"][0]["steps"]] == entries
    assert [message.text for message in seen[0].messages if message.type == "tool"] == entries


class Rating(BaseModel):
    stars: int = Field(le=5)


@pytest.mark.parametrize("kind", ["tool", "provider", "parser"])
def test_an_off_schema_reply_is_a_failed_attempt(run, kind):
    replies = [
        calling("Rating", stars=n) if kind == "tool" else f'{{"stars": {n}}}' for n in (9, 4)
    ]
    model = ScriptedModel(replies)
    actor = model | PydanticOutputParser(pydantic_object=Rating)
    if kind != "parser":
        strategy = ToolStrategy if kind == "tool" else ProviderStrategy
        actor = create_agent(model, response_format=strategy(Rating))
    result = run(create_reflexion(actor, lambda task, draft: True))
    assert [attempt["verdict"]["status"] for attempt in result["attempts"]] == ["invalid", None]
    assert result["output"] == {"stars": 4}
    assert "less than or equal to 5" in model.prompts[1]


def test_a_validation_error_in_the_actors_own_code_is_a_crash(run):
    with pytest.raises(ComponentError, match="ValidationError"):
        run(create_reflexion(lambda brief: Rating(stars=9), scoring()))


def test_a_notice_of_a_failed_call_is_an_outage_and_no_draft(run):
    model = ScriptedModel(["draft 1", ModelOutage("down")])
    agent = create_agent(model, middleware=[ModelRetryMiddleware(max_retries=0)])
    with pytest.raises(ModelOutage) as caught:
        run(create_reflexion(agent, scoring()))
    assert outputs(caught.value.result) == ["draft 1"]


def test_a_notice_of_a_call_limit_never_passes(run):
    model = ScriptedModel(lambda prompt: calling("look_up", word="cat"))
    agent = create_agent(model, [look_up], middleware=[ModelCallLimitMiddleware(run_limit=1)])
    result = run(create_reflexion(agent, lambda task, draft: True, strategy="once"))
    assert (result["passed"], result["output"]) == (False, "")
