import asyncio
import json
import operator
import threading
from dataclasses import dataclass
from typing import Annotated

import numpy
import pytest
from langchain_core.messages import AIMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, StateGraph
from langgraph.managed import RemainingSteps
from pydantic import BaseModel, TypeAdapter
from typing_extensions import TypedDict

from reflexion_graph import (
    Budget,
    ComponentError,
    Draft,
    EvaluatorError,
    InputError,
    Result,
    Verdict,
    create_reflexion,
    nodes,
)
from reflexion_graph.events import Event
from reflexion_graph.testing import ScriptedModel
from tests.support.parts import THREAD, Recorder, numbered, outputs, scoring

REFLECTION = "What failed: no header.\nWhy: I forgot it.\nNext: add one."


def test_a_failure_is_reflected_on_and_fixed(run, build):
    model = ScriptedModel(["body", REFLECTION, "header body"])

    def has_header(task, draft):
        return "header" in draft.output or Verdict(passed=False, feedback="missing header")

    result = run(build(model, has_header, strategy="reflexion"), "Write a page.")

    assert (result["output"], result["passed"], result["score"]) == ("header body", True, 1.0)
    assert result["stop_reason"] == "passed"
    assert [a["reflection"] for a in result["attempts"]] == [REFLECTION, None]
    first, to_reflector, second = model.prompts
    assert first == "Write a page."
    assert all(part in to_reflector for part in ("Write a page.", "body", "missing header"))
    assert all(part in second for part in ("Write a page.", "body", "missing header", REFLECTION))
    assert Result.load(json.loads(json.dumps(result))).best.parent == "1"


def test_the_best_attempt_is_returned_and_the_last_is_not_reflected_on(run, build):
    graph = build(numbered, scoring(0.7, 0.3, 0.0), budget=Budget(attempts=3))
    result = run(graph)
    assert (result["output"], result["score"], result["passed"]) == ("draft 1", 0.7, False)
    assert result["stop_reason"] == "attempts"
    reflections = [attempt["reflection"] for attempt in result["attempts"]]
    assert reflections == ["fault in draft 1", "fault in draft 2", None]


def test_a_second_task_on_a_thread_starts_clean(run, build):
    actor = Recorder(lambda brief: f"{brief.task.prompt} {brief.seed}")
    graph = build(actor, scoring(0, 1), checkpointer=InMemorySaver())
    run(graph, "first", THREAD, context={"strategy": "resample", "attempts": 9})
    result = run(graph, "second", THREAD)
    assert outputs(result) == ["second 1", "second 2"]
    assert (actor.briefs[2].previous, actor.briefs[2].reflections) == (None, [])
    assert actor.briefs[3].reflections == ["fault in second 1"]
    assert len(graph.get_state(THREAD).values["attempts"]) == 2


def test_a_graph_keeps_nothing_between_runs(run, build):
    graph = build(numbered, scoring())
    assert [len(run(graph)["attempts"]) for _ in range(3)] == [4, 4, 4]


@dataclass
class ParentContext:
    attempts: int = 1
    strategy: str = "not ours"


class ParentState(TypedDict):
    task: str
    result: dict
    attempts: Annotated[list, operator.add]
    lessons: Annotated[list, operator.add]
    remaining_steps: RemainingSteps


@pytest.mark.parametrize("context", [ParentContext(), {"attempts": 1}, None])
def test_as_a_node_it_clashes_with_nothing_in_its_parent(context):
    parent = StateGraph(ParentState, type(context) if context else None)
    parent.add_node("solve", create_reflexion(numbered, scoring(0, 0, 1)))
    parent.add_edge(START, "solve")
    graph = parent.compile(checkpointer=InMemorySaver())
    given = {"task": "Write it.", "attempts": ["a"], "lessons": ["a"]}
    state = graph.invoke(given, THREAD, context=context)
    assert (state["task"], state["attempts"], state["lessons"]) == ("Write it.", ["a"], ["a"])
    assert state["result"]["output"] == "draft 3"


@pytest.mark.parametrize("context", [None, {}, nodes.RunSettings(), {"seed": 0}])
def test_an_empty_context_keeps_the_builders_budget(run, build, context):
    graph = build(numbered, scoring(), budget=Budget(attempts=7))
    assert len(run(graph, context=context)["attempts"]) == 7


@pytest.mark.parametrize(("context", "expected"), [(None, 7), ({"attempts": 2}, 2)])
def test_a_resumed_run_keeps_its_budget(run, build, context, expected):
    graph = build(numbered, scoring(), budget=Budget(attempts=7), checkpointer=InMemorySaver())
    assert run(graph, "Write it.", THREAD, context=context, interrupt_before=["reflect"]) is None
    assert len(run(graph, None, THREAD)["attempts"]) == expected


def test_braces_and_percent_signs_stay_text(run, build):
    odd = "{prompt} {feedback} {0} {{x}} %s %(a)s ${y} \\1 \\g<0> }{"
    model = ScriptedModel([f"draft {odd}", f"note {odd}", "done"])
    graph = build(
        model, lambda t, d: Verdict(passed=d.output == "done", feedback=odd), strategy="reflexion"
    )
    result = run(graph, f"task {odd}")
    assert result["attempts"][0]["output"] == f"draft {odd}"
    assert [prompt.count(odd) for prompt in model.prompts] == [1, 3, 4]


@pytest.mark.parametrize("value", [7, -0.1, float("nan"), None, "yes", {"passed": True}])
def test_an_unusable_verdict_names_the_evaluator_and_the_value(run, build, value):
    def my_check(task, draft):
        return value

    with pytest.raises(EvaluatorError) as caught:
        run(build(numbered, my_check))
    assert "my_check" in str(caught.value)
    assert repr(value) in str(caught.value)
    assert [attempt["output"] for attempt in caught.value.attempts] == ["draft 1"]


@pytest.mark.parametrize(
    ("value", "passed", "score"),
    [
        (True, True, 1),
        (False, False, 0),
        (1, True, 1),
        (0.999, False, 0.999),
        (numpy.bool_(True), True, 1),
        (numpy.float32(0.5), False, 0.5),
        (Verdict(passed=True, score=0.8), True, 0.8),
        (Verdict(passed=None, score=0.5), None, 0.5),
        (Verdict(passed=None, score=1), None, 1),
        (Verdict(score=1), True, 1),
        ({"key": "correct", "score": True, "comment": None}, True, 1),
        ([{"key": "a", "score": 0.5, "comment": "Vague."}, {"key": "b", "score": 1}], False, 0.75),
    ],
)
def test_what_an_evaluator_may_return(value, passed, score):
    graph = create_reflexion(numbered, lambda task, draft: value, strategy="once")
    result = graph.invoke({"task": "Write it."})["result"]
    assert (result["passed"], result["score"]) == (passed, score)


def test_with_no_evaluator_nothing_passes(run, build):
    result = run(build(numbered))
    assert (result["passed"], result["score"], result["stop_reason"]) == (None, None, "unchecked")
    assert outputs(result) == ["draft 1"]


def test_components_may_be_coroutines_or_runnables(run, build):
    async def actor(brief):
        await asyncio.sleep(0)
        return f"{brief.reflections} {brief.seed}"

    evaluator = RunnableLambda(lambda given: "hint" in given["draft"].output)
    reflector = RunnableLambda(lambda given: AIMessage(f"hint {given['attempt'].id}"))
    assert run(build(actor, evaluator, reflector))["output"] == "['hint 1'] 2"


def test_a_chain_around_a_model_is_shown_the_request_and_is_counted(run, build):
    model = ScriptedModel(["a", "b"])
    template = ChatPromptTemplate([("system", "Be brief."), ("human", "{request}")])
    for actor in (model.bind(stop=["x"]), template | model):
        assert run(build(actor), "Say it.")["usage"]["calls"] == 1
    assert model.prompts == ["Say it.", "Be brief.\n\nSay it."]


def test_a_structured_output_is_a_draft(run, build):
    class City(BaseModel):
        name: str

    actor = Recorder(lambda brief: City(name="Oslo" if brief.previous else "Bergen"))
    result = run(build(actor, lambda task, draft: draft.output["name"] == "Oslo"))
    assert outputs(result) == [{"name": "Bergen"}, {"name": "Oslo"}]


def test_each_draft_of_a_chain_is_judged_and_the_loop_goes_on_from_the_best(run, build):
    chain = [Draft(output="draft 1", reflection="hm"), Draft(output="draft 2"), Draft(output="3")]
    actor = Recorder(lambda brief: "draft 4" if brief.previous else chain)
    result = run(build(actor, scoring(0.1, 0.6, 0.2, 1)))
    places = [(attempt["id"], attempt["parent"]) for attempt in result["attempts"]]
    assert places == [("1", None), ("1.1", "1"), ("1.2", "1.1"), ("2", "1.1")]
    assert result["attempts"][0]["reflection"] == "hm"


def test_an_unchecked_chain_ends_on_its_last_draft_within_the_budget(run, build):
    chain = [Draft(output=text) for text in "abcde"]
    result = run(build(lambda brief: chain, budget=Budget(attempts=3)))
    assert (outputs(result), result["output"]) == (["a", "b", "e"], "e")


def test_a_cut_off_reply_is_named_and_not_judged_when_empty(run, build):
    cut = AIMessage("", response_metadata={"finish_reason": "length"})
    model = ScriptedModel([cut, "done"])
    judged = []
    graph = build(model, lambda t, d: not judged.append(d.output), strategy="self-debug")
    first = run(graph)["attempts"][0]
    assert (first["cut_off"], first["verdict"]["status"], judged) == (True, "cut_off", ["done"])
    assert "cut off" in model.prompts[1]


def test_actors_escalate_and_each_models_cost_is_kept_apart(run, build):
    cheap = ScriptedModel(["draft 1", "why", "why"], model_name="cheap")
    strong = ScriptedModel(["draft 2", "draft 3"], model_name="strong")
    prices = {"cheap": {"input": 0, "output": 1e6}, "strong": {"input": 0, "output": 1e7}}
    result = run(build([cheap, strong], scoring(0, 0, 1), prices=prices, strategy="reflexion"))
    assert [attempt["actor"] for attempt in result["attempts"]] == [0, 1, 1]
    costs = {name: used["cost"] for name, used in result["usage"]["by_model"].items()}
    assert costs == {"cheap": pytest.approx(4), "strong": pytest.approx(40)}


def test_one_graph_serves_many_callers_at_once():
    together = threading.Barrier(8, timeout=60)

    def actor(brief):
        together.wait()
        return f"{brief.task.prompt} {brief.seed}"

    graph = create_reflexion(actor, scoring(0, 1))
    tasks = [{"task": f"task{n}"} for n in range(8)]
    expected = [[f"task{n} 1", f"task{n} 2"] for n in range(8)]
    for states in (graph.batch(tasks, {"max_concurrency": 8}), asyncio.run(graph.abatch(tasks))):
        assert [outputs(state["result"]) for state in states] == expected


def test_progress_streams_as_typed_events():
    graph = create_reflexion(numbered, scoring(0, 1))
    events = list(graph.stream({"task": "Write it."}, stream_mode="custom"))

    async def collect():
        return [event async for event in graph.astream({"task": "Write it."}, stream_mode="custom")]

    assert asyncio.run(collect()) == events
    assert TypeAdapter(list[Event]).validate_json(json.dumps(events)) == events
    trial = ["drafting", "drafted", "evaluated"]
    assert [e["type"] for e in events] == [*trial, "reflecting", "reflected", *trial, "stopped"]


def test_prompts_are_replaced_by_the_builder_and_then_by_the_run(run):
    model = ScriptedModel(["draft 1", "why", "draft 2"])
    prompts = {"task": 'As {"json": 1}: {prompt}', "reflect": "builder"}
    graph = create_reflexion(model, scoring(0, 1), prompts=prompts, strategy="reflexion")
    run(graph, "go", context={"prompts": {"reflect": "Explain: {feedback}"}})
    assert model.prompts[:2] == ['As {"json": 1}: go', "Explain: fault in draft 1"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"strategy": "reflection"}, "Did you mean 'reflexion'"),
        ({"prompts": {"reflct": "x"}}, "Did you mean 'reflect'"),
        ({"prompts": {"reflect": "{feedbak}"}}, "Did you mean 'feedback'"),
        ({"actor": []}, "empty"),
        ({"actor": 3}, "not int"),
        ({"evaluator": lambda draft: True}, r"function of \(task, draft\)"),
        ({"evaluator": Verdict}, "pass an instance"),
        ({"evaluator": ScriptedModel([])}, "Judge"),
        ({"budget": {"attempts": 0}}, "attempts"),
        ({"window": 0}, "1 or more"),
        ({"memory": "file.db"}, "recall"),
    ],
)
def test_mistakes_fail_when_the_graph_is_built(arguments, message):
    with pytest.raises(InputError, match=message):
        create_reflexion(**{"actor": numbered, "evaluator": scoring(), **arguments})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"prompt": "Write it."}, "no task"),
        ({"task": "  "}, "prompt: it is empty"),
        ({"task": {"prompt": "x", "check": []}}, "Did you mean 'checks'"),
        ({"task": {"prompt": "x", "hidden_checks": []}}, "Unknown key 'hidden_checks'"),
        ({"task": 3}, "Invalid task"),
    ],
)
def test_a_bad_task_is_refused_before_any_call(given, message):
    with pytest.raises(InputError, match=message):
        create_reflexion(ScriptedModel([]), scoring()).invoke(given)


@pytest.mark.parametrize("value", [None, object()])
def test_an_actor_that_returns_no_draft_is_named(value):
    with pytest.raises(ComponentError, match="The actor '<lambda>' returned"):
        create_reflexion(lambda brief: value, scoring()).invoke({"task": "Write it."})


def test_the_nodes_wired_by_hand_give_the_same_result():
    class State(nodes.ReflexionState):
        published: str

    evaluator = scoring(0, 1)
    graph = StateGraph(State)
    graph.add_node("prepare", nodes.prepare_node(evaluator))
    graph.add_node("plan", nodes.plan_node())
    graph.add_node("reflect", nodes.reflect_node())
    graph.add_node("act", nodes.act_node(numbered))
    graph.add_node("evaluate", nodes.evaluate_node(evaluator))
    graph.add_node("publish", lambda state: {"published": state["result"]["output"]})
    graph.add_edge(START, "prepare").add_edge("prepare", "plan").add_edge("evaluate", "plan")
    graph.add_conditional_edges("plan", nodes.after_plan("publish"))
    graph.add_conditional_edges("reflect", nodes.after_reflect())
    graph.add_conditional_edges("act", nodes.after_act())
    graph.add_edge("publish", END)
    state = graph.compile().invoke({"task": "Write it."})
    built = create_reflexion(numbered, evaluator).invoke({"task": "Write it."})
    assert state["published"] == "draft 2"
    assert state["result"]["attempts"] == built["result"]["attempts"]


def test_memory_is_recalled_before_and_told_after(run, build):
    class Notes:
        def recall(self, task):
            return [f"about {task.prompt}"]

        async def remember(self, task, result):
            self.told = (task.prompt, result.output, [lesson.text for lesson in result.lessons])

    notes, model = Notes(), ScriptedModel(["draft 1"])
    run(build(model, scoring(1), memory=notes), "cats")
    assert "- about cats" in model.prompts[0]
    assert notes.told == ("cats", "draft 1", ["about cats"])


def test_the_graphs_drawing():
    class Notes:
        recall = remember = print

    edges = create_reflexion(numbered, memory=Notes()).get_graph().edges
    assert sorted(f"{edge.source}>{edge.target}" for edge in edges) == [
        "__start__>prepare",
        "act>evaluate",
        "evaluate>plan",
        "plan>act",
        "plan>evaluate",
        "plan>reflect",
        "plan>remember",
        "prepare>recall",
        "recall>plan",
        "reflect>act",
        "reflect>plan",
        "remember>__end__",
    ]
