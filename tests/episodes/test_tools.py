import asyncio
import urllib.error

import pytest
from langchain_core.tools import Tool, ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from reflexion_graph import Brief, Outage, SandboxOutage, Task, create_reflexion
from reflexion_graph.episodes import EpisodeOutcome, ReAct
from reflexion_graph.testing import ScriptedModel
from tests.support.episodes import calls, observations
from tests.support.parts import THREAD


def echo(text: str):
    """Say it back."""
    return f"<{text}>"


def repeat(text: str, times: int = 1):
    return text * times


def total(numbers: list[int]):
    return sum(numbers)


def now():
    return "noon"


TOOLS = [echo, repeat, total, now, Tool("shout", str.upper, "Louder.")]


def play(action):
    """The observation after one action in plain text, and the request that asked for it."""
    model = ScriptedModel([f"Action: {action}"])
    [draft] = ReAct(model, TOOLS, max_steps=1, tool_calls=False)(Brief(task=Task(prompt="Go.")))
    return draft.steps[0].observation, model.prompts[0]


@pytest.mark.parametrize(
    ("action", "observation"),
    [
        ("echo[Paris, France]", "<Paris, France>"),
        ("Echo[1, 2]", "<1, 2>"),
        ("echo[1984]", "<1984>"),
        ('echo("a]b")', "<a]b>"),
        ('echo[{"text": "a"}]', "<a>"),
        ('echo[{"other": 1}]', '<{"other": 1}>'),
        ("echo[x=1]", "<x=1>"),
        ("echo hello there", "<hello there>"),
        ('repeat[{"text": "a", "times": 3}]', "aaa"),
        ("total[[1, 2]]", "3"),
        ("now", "noon"),
        ("shout[a]", "A"),
    ],
)
def test_an_input_in_plain_text_is_read(action, observation):
    assert play(action)[0] == observation


@pytest.mark.parametrize(
    ("action", "observation"),
    [
        ("ecko[a]", "Did you mean 'echo'?"),
        ("echo[]", "text: Field required"),
        ('repeat[{"text": "a", "times": "many"}]', "times: Input should be a valid integer"),
        ('repeat["a", 3]', "a JSON object with the keys: text, times"),
        ("repeat(text='a', times=2)", "a JSON object with the keys: text, times"),
        ("total[1, 2]", "numbers: Input should be a valid list"),
    ],
)
def test_a_wrong_call_is_explained(action, observation):
    assert observation in play(action)[0]


def test_the_tools_are_listed_for_plain_text():
    listing = play("now")[1]
    assert "echo[text]: Say it back." in listing
    assert '"times": {"default": 1, "type": "integer"}' in listing


def graph_with(function, **options):
    model = ScriptedModel(lambda p: "Done." if "\n\n\n" in p else calls(("work", {})))
    return create_reflexion(ReAct(model, [function]), EpisodeOutcome(), **options), model


def raising(error):
    def work():
        raise error

    return work


def http(status):
    return urllib.error.HTTPError("page", status, "Refused", {}, None)


@pytest.mark.parametrize("error", [KeyError("k"), ToolException("no such city"), http(404)])
def test_an_error_is_shown_to_the_model(run, error):
    graph, model = graph_with(raising(error))
    assert run(graph)["output"] == "Done."
    assert model.requests[1][-1].text == f"{type(error).__name__}: {error}"


@pytest.mark.parametrize("error", [ConnectionError(), http(503), http(401), SandboxOutage("lost")])
def test_an_outage_is_raised_and_never_shown(run, error):
    graph, model = graph_with(raising(error))
    with pytest.raises(Outage) as raised:
        run(graph)
    assert (raised.value.attempts, len(model.requests)) == ([], 1)


def test_a_key_in_an_error_is_hidden(run, monkeypatch):
    monkeypatch.setenv("WEATHER_API_KEY", "open-sesame")
    result = run(graph_with(raising(ValueError("bad open-sesame")))[0])
    assert observations(result["attempts"][0])[0] == "ValueError: bad [hidden]"


def test_a_coroutine_is_a_tool(run):
    async def work():
        await asyncio.sleep(0)
        return {"ok": True}

    assert observations(run(graph_with(work)[0])["attempts"][0])[0] == '{"ok": true}'


def test_a_tool_that_returns_directly_gives_the_answer(run):
    @tool(return_direct=True)
    def work():
        """Ends it."""
        return "final"

    assert run(graph_with(work)[0])["output"] == "final"


def test_a_tool_can_ask_a_person(run):
    def work():
        return interrupt("May I?")

    graph, _ = graph_with(work, checkpointer=InMemorySaver())
    assert run(graph, config=THREAD) is None
    assert observations(run(graph, Command(resume="yes"), THREAD)["attempts"][0])[0] == "yes"
