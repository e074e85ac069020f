import json

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command

from reflexion_graph import Draft, InputError, create_reflexion
from reflexion_graph.evaluators import Chain, Person, Schema
from tests.support.parts import THREAD, Recorder, numbered


def paused(run, actor=numbered, **options):
    graph = create_reflexion(actor, Person("Good?"), checkpointer=InMemorySaver(), **options)
    assert run(graph, "Write it.", THREAD) is None
    return graph


def request(graph):
    (pause,) = graph.get_state(THREAD).interrupts
    return json.loads(json.dumps(pause.value))


def test_a_person_fails_one_draft_and_passes_the_next(run):
    actor = Recorder()
    graph = paused(run, actor)
    asked = request(graph)
    assert (asked["question"], asked["task"], asked["draft"]) == ("Good?", "Write it.", "draft 1")
    assert run(graph, Command(resume={"passed": False, "feedback": "Warmer."}), THREAD) is None
    assert request(graph)["draft"] == "draft 2"
    result = run(graph, Command(resume="pass"), THREAD)
    assert (result["output"], result["passed"]) == ("draft 2", True)
    assert result["attempts"][1]["verdict"]["basis"] == "person"
    assert [brief.feedback for brief in actor.briefs] == ["", "Warmer."]


@pytest.mark.parametrize(
    ("answer", "passed", "output"),
    [
        (True, True, "draft 1"),
        (False, False, "draft 1"),
        (" No ", False, "draft 1"),
        ('{"passed": true}', True, "draft 1"),
        ({"passed": True, "feedback": "", "edited": ""}, True, "draft 1"),
        ({"edited": "42"}, True, "42"),
        ({"edited": "Half done.", "passed": False}, False, "Half done."),
    ],
)
def test_the_ways_to_answer(run, answer, passed, output):
    result = run(paused(run, strategy="once"), Command(resume=answer), THREAD)
    assert (result["passed"], result["output"]) == (passed, output)


def test_a_structured_draft_is_edited_as_data(run):
    graph = paused(run, lambda brief: Draft(output={"n": 1}))
    assert request(graph)["draft"] == {"n": 1}
    assert run(graph, Command(resume={"edited": '{"n": 2}'}), THREAD)["output"] == {"n": 2}


def test_a_malformed_answer_asks_again(run):
    graph = paused(run)
    for answer, hint in [
        ("looks fine?", '"pass" or "fail"'),
        ({"pased": True}, "Did you mean 'passed'?"),
        ({"passed": "maybe"}, "valid boolean"),
        ({"feedback": "Great!"}, "needs `passed`"),
        (7, '"pass" or "fail"'),
    ]:
        assert run(graph, Command(resume=answer), THREAD) is None
        assert hint in request(graph)["error"]
    result = run(graph, Command(resume=True), THREAD)
    assert (result["passed"], len(result["attempts"])) == (True, 1)


def test_without_a_checkpointer_it_fails_before_any_draft(run):
    actor = Recorder()
    with pytest.raises(InputError, match="checkpointer"):
        run(create_reflexion(actor, Person()))
    assert actor.briefs == []
    with pytest.raises(InputError, match="checkpointer"):
        Person()("Write.", "Text.")


def test_a_parent_graph_lends_its_checkpointer(run):
    from reflexion_graph.nodes import ReflexionInput, ReflexionOutput

    class State(ReflexionInput, ReflexionOutput):
        pass

    parent = StateGraph(State).add_node("write", create_reflexion(numbered, Person()))
    graph = parent.add_edge(START, "write").compile(checkpointer=InMemorySaver())
    assert run(graph, "Write it.", THREAD) is None
    assert run(graph, Command(resume=True), THREAD)["passed"]


def test_an_edit_is_checked_like_any_draft(run):
    seen = []

    def short(task, draft):
        seen.append(draft.output)
        return len(draft.output) < 3

    chain = Chain(Schema(list[int]), short, Person())
    graph = create_reflexion(lambda b: f"[{b.seed}]", chain, checkpointer=InMemorySaver())
    assert run(graph, "Write it.", THREAD) is None
    assert run(graph, Command(resume={"edited": "[1, 2, 3]"}), THREAD) is None
    result = run(graph, Command(resume={"edited": "Mine:\n```json\n[8, 9]\n```"}), THREAD)
    judged = [(a["output"], a["verdict"]["passed"]) for a in result["attempts"]]
    assert judged == [([1, 2, 3], False), ([8, 9], True)]
    assert seen == [[1], [1, 2, 3], [2], [8, 9]]
