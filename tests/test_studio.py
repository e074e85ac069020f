"""The graphs of langgraph.json, served by the real `langgraph dev`."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.support.openai_server import Fail, OpenAIServer, Say
from tests.support.parts import outputs

pytest.importorskip("langgraph_api", reason="needs the 'studio' extra")
from tests.support.studio import serving

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("studio")]

ROOT = Path(__file__).parents[1]
TASK = {
    "prompt": "Write first(items), which gives the first of a list of items, or None.",
    "checks": ["assert first([4]) == 4", "assert first([]) is None"],
}
HINT = "What failed: the empty list.\nWhy: it has no item 0.\nNext: test for no items first."


def reply(prompt):
    if "support agent" in prompt and "T-204" not in prompt:
        return Say("", tool_calls=[("look_up", {"order": "A17"})])
    if "support agent" in prompt:
        return "Your ticket is T-204." if "did not pass" in prompt else "A rough text."
    if "Grade this response" in prompt:
        verdict = "pass" if "polished" in prompt.rpartition("The response:")[2] else "fail"
        numbers = re.findall(r"^(\d+)\. ", prompt, re.M)
        return json.dumps({n: {"reason": "It reads so.", "verdict": verdict} for n in numbers})
    if "What failed: how" in prompt:
        return HINT
    if "first(items)" in prompt and "items else None" in prompt:  # the request for a lesson
        return "Always test for no items first."
    if "first(items)" in prompt:
        told = "no items first" in prompt or "IndexError" in prompt
        body = "items[0] if items else None" if told else "items[0]"
        return f"```python\ndef first(items):\n    return {body}\n```"
    return "A polished text." if "did not pass" in prompt else "A rough text."


@pytest.fixture(scope="module")
def model():
    with OpenAIServer(reply) as server:
        yield server


@pytest.fixture(scope="module")
def server(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("studio")
    shutil.copy(ROOT / "langgraph.json", folder)
    shutil.copytree(ROOT / "examples", folder / "examples")
    with serving(
        folder, 5, {"REFLEXION_MODEL": "vllm:test", "REFLEXION_BASE_URL": model.url}
    ) as up:
        yield up


@pytest.fixture
def client(server):
    client, log = server
    yield client
    trouble = re.compile(r"blocking call|BlockingError|serializ|will be blocked", re.I)
    assert [line for line in log.read_text().splitlines() if trouble.search(line)] == []


def thread(client):
    return client.threads.create()["thread_id"]


def test_the_forms_offer_the_task_and_the_settings_and_no_secret(client):
    for assistant in client.assistants.search():
        if assistant["graph_id"] == "support":  # its clients get no result and no settings
            continue
        schemas = client.assistants.get_schemas(assistant["assistant_id"])
        assert "result" in schemas["output_schema"]["properties"]
        assert schemas["state_schema"]["properties"]
        inputs, settings = (
            schemas[key]["properties"] for key in ("input_schema", "context_schema")
        )
        assert {"strategy", "attempts", "tokens", "seconds", "cost", "prompts"} <= settings.keys()
        assert not [name for name in settings if re.search("key|url|path|model", name)]
        if assistant["graph_id"] == "chat":
            assert list(inputs) == ["messages", "rubric"]
            continue
        assert list(inputs) == ["task"]
        assert list(inputs["task"]["properties"]) == ["prompt", "checks", "forbid"]
        editor = settings["reflect_prompt"]
        assert (editor["langgraph_type"], editor["langgraph_nodes"]) == ("prompt", ["reflect"])
        assert "{feedback}" in editor["default"]
        drawn = client.assistants.get_graph(assistant["assistant_id"])["nodes"]
        assert {"plan", "act", "evaluate", "reflect"} <= {node["id"] for node in drawn}


def test_a_run_streams_and_its_lesson_serves_a_second_thread(client):
    options = {"input": {"task": TASK}, "context": {"user_id": "ann@example.com"}}
    modes = ["custom", "values", "updates", "messages-tuple"]
    parts = list(client.runs.stream(thread(client), "coder", stream_mode=modes, **options))
    events = [part.data for part in parts if part.event == "custom"]
    wrong, right = (event["verdict"] for event in events if event["type"] == "evaluated")
    assert (wrong["score"], right["passed"], right["basis"]) == (0.5, True, "checks")
    assert "IndexError" in wrong["feedback"]

    again = client.runs.wait(thread(client), "coder", **options)["result"]
    assert (len(again["attempts"]), again["passed"]) == (1, True)
    assert "no items first" in again["lessons"][0]["text"]
    stranger = client.runs.wait(thread(client), "coder", input={"task": TASK})["result"]
    assert (len(stranger["attempts"]), stranger["lessons"]) == (2, [])


def test_settings_and_prompts_are_edited_for_an_assistant(client, model):
    context = {"strategy": "once", "task_prompt": "In Welsh: {prompt}"}
    assistant = client.assistants.create("writer", context=context)["assistant_id"]
    result = client.runs.wait(None, assistant, input={"task": "A note."})["result"]
    client.assistants.delete(assistant)
    assert (outputs(result), result["passed"]) == (["A rough text."], False)
    assert model.prompts[-2].startswith("In Welsh: A note.")


def test_a_run_is_interrupted_resumed_and_forked(client):
    id_ = thread(client)
    paused = client.runs.wait(id_, "reviewed", input={"task": "A note."})
    assert paused["__interrupt__"][0]["value"]["draft"] == "A rough text."
    client.runs.wait(id_, "reviewed", command={"resume": {"passed": False, "feedback": "Rough."}})
    result = client.runs.wait(id_, "reviewed", command={"resume": "pass"})["result"]
    assert (outputs(result), result["passed"]) == (["A rough text.", "A polished text."], True)

    history = client.threads.get_history(id_, limit=50)
    second = next(state for state in history if state["next"] == ["act"])
    edit = {"attempts": [{"id": "1", "reflection": "Edited by hand."}]}
    fork = client.threads.update_state(id_, edit, checkpoint=second["checkpoint"])
    client.runs.wait(id_, "reviewed", checkpoint=fork["checkpoint"])
    forked = client.runs.wait(id_, "reviewed", command={"resume": {"edited": "Mine."}})["result"]
    assert outputs(forked) == ["A rough text.", "Mine."]
    assert forked["attempts"][0]["reflection"] == "Edited by hand."
    assert forked["usage"]["calls"] == result["usage"]["calls"] == 2


def test_the_writer_refines_until_its_judge_agrees(client):
    result = client.runs.wait(thread(client), "writer", input={"task": "A note."})["result"]
    assert (outputs(result), result["passed"]) == (["A rough text.", "A polished text."], True)


def test_the_chat_ends_on_the_corrected_answer(client):
    said = {"messages": [{"role": "user", "content": "A note."}]}
    state = client.runs.wait(thread(client), "chat", input=said)
    assert [message["content"] for message in state["messages"]] == ["A note.", "A polished text."]
    assert state["result"]["passed"]


def test_an_outage_is_named_to_the_client(server, model, monkeypatch):
    client, log = server
    monkeypatch.setattr(model, "script", lambda prompt: Fail(401))
    with pytest.raises(Exception, match=r"ModelOutage: .* refused the key"):
        client.runs.wait(thread(client), "reviewed", input={"task": "A note."})
    assert "serializ" not in log.read_text().lower()


def test_a_client_of_the_support_agent_sees_only_the_accepted_answer(client):
    id_, modes = thread(client), ["messages-tuple", "updates", "values", "custom"]
    asked = {"messages": [{"role": "user", "content": "Where is order A17?"}]}
    parts = list(
        client.runs.stream(id_, "support", input=asked, stream_mode=modes, stream_subgraphs=True)
    )
    said = [part.data[0] for part in parts if part.event == "messages"]
    answers = [message["content"] for message in said if message["type"] == "ai"]
    assert list(filter(None, answers)) == ["Your ticket is T-204."]
    progress = [part.data["type"] for part in parts if part.event == "custom"]
    assert progress.count("evaluated") == 2
    everything = str([parts, client.threads.get_state(id_), client.threads.get_history(id_)])
    assert [
        text for text in ("rough", "Give the ticket", "What failed") if text in everything
    ] == []
