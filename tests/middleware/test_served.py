"""What can leave `for_clients(agent)` under the real `langgraph dev`."""

import json
import random
from pathlib import Path

import pytest

from tests.support.random_agents import MARKER, answer_to

pytest.importorskip("langgraph_api", reason="needs the 'studio' extra")
from tests.support.studio import serving

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("served")]

SEEDS, FRESH = range(100, 110), range(110, 114)
MODES = ["values", "updates", "messages-tuple", "custom", "tasks", "checkpoints", "debug"]
CHANNELS = [
    "values",
    "updates",
    "messages",
    "tools",
    "lifecycle",
    "input",
    "checkpoints",
    "tasks",
    "custom",
]
GRAPHS = f"""
from reflexion_graph.middleware import for_clients
from tests.support.random_agents import RandomAgent

for seed in {[*SEEDS, *FRESH]}:
    globals()[f"agent{{seed}}"] = for_clients(RandomAgent(seed).build())
unfiltered = RandomAgent({SEEDS[0]}).build()
"""


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    names = ["unfiltered", *(f"agent{seed}" for seed in [*SEEDS, *FRESH])]
    (folder / "graphs.py").write_text(GRAPHS)
    settings = {"dependencies": ["."], "graphs": {name: f"./graphs.py:{name}" for name in names}}
    (folder / "langgraph.json").write_text(json.dumps(settings))
    with serving(folder, len(names), {"PYTHONPATH": str(Path(__file__).parents[2])}) as (up, _):
        yield up


def play(client, graph, rng):
    """One turn, resumed until it ends. Returns the reply, and all that any route has given."""
    thread, seen = client.threads.create()["thread_id"], []
    given = {"input": {"messages": "Hello."}}
    for _ in range(30):
        modes = rng.choice([MODES, ["events", "values"], ["messages", "debug"]])
        seen += client.runs.stream(thread, graph, **given, stream_mode=modes, stream_subgraphs=True)
        state = client.threads.get_state(thread, subgraphs=True)
        seen += [state, client.threads.get(thread)]
        if not (state["next"] or state["interrupts"]):
            break
        answers = {pause["id"]: answer_to(pause["value"]) for pause in state["interrupts"]}
        given = {"command": {"resume": answers}} if answers else {}
    seen += [client.threads.get_history(thread, limit=200), client.runs.list(thread)]
    seen += client.threads.search(ids=[thread])
    return state["values"]["messages"][-1], json.dumps(seen)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_rejected_text_leaves_a_random_agent(client, seed):
    """A tool that runs without its guard's pass puts the marker in its result."""
    reply, seen = play(client, f"agent{seed}", random.Random(seed))
    place = seen.find(MARKER)
    assert place < 0, seen[max(0, place - 600) : place + 100]
    assert "stop_reason" in reply["response_metadata"]["reflexion"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("graph", ["unfiltered", *(f"agent{seed}" for seed in FRESH)])
def test_the_protocol_of_events_v3_shows_no_more(client, graph):
    seen = ""
    for _ in range(20):  # At a pause, the SDK may end a subscription before its events have come.
        with client.threads.stream(assistant_id=graph) as thread:
            thread.run.start(input={"messages": "Hello."})
            seen += json.dumps(list(thread.subscribe(CHANNELS)))
        if "Hello." in seen:
            break
    assert ("Hello." in seen, MARKER in seen) == (True, graph == "unfiltered")


def test_without_for_clients_the_marker_is_served(client):
    assert MARKER in play(client, "unfiltered", random.Random(0))[1]
