"""`auto`: which move it makes after which failure, and what it learns."""

import itertools
import json

import pytest
from langgraph.store.memory import InMemoryStore

from benchmarks import retry_figures
from reflexion_graph import Attempt, Budget, PythonTests, Result, Verdict, create_reflexion
from reflexion_graph.strategies import Tree
from reflexion_graph.strategies.adaptive import MEASURED, auto, kind_of
from reflexion_graph.testing import ScriptedModel
from reflexion_graph.types import Draft, Step
from tests.support.parts import using

COSTS = {"Find the cause": 200, "Your previous attempt": 200, "set aside": 130}


def model(right=lambda prompt: False):
    """Its calls cost what they usually do, and no two drafts are the same."""
    numbers = itertools.count()

    def reply(prompt):
        tokens = next((cost for words, cost in COSTS.items() if words in prompt), 100)
        return using("right" if right(prompt) else f"draft {next(numbers)}", tokens)

    return ScriptedModel(reply)


def failing(**fields):
    def check(task, draft):
        verdict = {"basis": "checks", "feedback": f"{draft.text} is wrong", **fields}
        return Verdict(passed=draft.text == "right", **verdict)

    return check


def moves(actor, evaluator, *more, attempts=4, **options):
    graph = create_reflexion(actor, evaluator, *more, budget=Budget(attempts=attempts), **options)
    result = Result.load(graph.invoke({"task": "Write it."})["result"])
    return [kind_of(attempt) for attempt in result.attempts[1:]]


@pytest.mark.parametrize(
    ("verdict", "expected"),
    [
        ({"stated": True}, ["draft", "repair", "draft"]),
        ({"stated": True, "status": "syntax_error"}, ["repair", "told", "repair"]),
        ({"checks": [{"name": "same", "passed": False}]}, ["repair", "told", "repair"]),
        ({}, ["repair", "repair", "repair"]),  # each repair gets past its parent's failure
        ({"status": "no_code"}, ["told", "draft", "told"]),
        ({"feedback": ""}, ["draft", "reflect", "draft"]),
        ({"basis": "judge"}, ["repair", "told", "repair"]),
    ],
)
def test_the_moves_follow_the_kind_of_failure(verdict, expected):
    assert moves(model(), failing(**verdict), attempts=len(expected) + 1) == expected


@pytest.mark.parametrize("name", ["SmolLM3-3B", "gpt-4o"])
@pytest.mark.parametrize("basis", ["custom", "judge", "sources", "person"])
@pytest.mark.parametrize("reflector", [None, lambda task, attempt: "Hint."])
def test_a_move_that_gains_nothing_is_never_made_twice_in_a_row(name, basis, reflector):
    actor = model()
    actor.model_name = name
    made = moves(actor, failing(basis=basis), reflector, attempts=8)
    assert len(made) == 7
    assert all(one != next_ for one, next_ in itertools.pairwise(made))


def test_a_move_that_raises_the_score_is_made_again():
    scores = iter([0.2, 0.4, 0.6, 0.6, 0.6])
    made = moves(
        model(), lambda task, draft: Verdict(score=next(scores), feedback="More."), attempts=5
    )
    assert made == ["repair", "repair", "repair", "told"]


@pytest.mark.parametrize(
    ("name", "small"),
    [
        *((name, True) for name in ("local:SmolLM3-3B", "qwen2.5:1.5b", "SmolLM2-135M-Instruct")),
        *((name, False) for name in ("Llama-3.1-8B", "Qwen3-30B-A3B", "8x3B", "gpt-4o-mini")),
        *((name, False) for name in ("claude-sonnet-4-5[1m]", "gemini-pro-2M", "scout-10m")),
        *((name, True) for name in ("gemma3:270m", "Qwen2.5-3B-Instruct-1M")),
    ],
)
def test_a_small_model_starts_afresh_where_a_larger_one_repairs(name, small):
    actor = model()
    actor.model_name = name
    assert (moves(actor, failing(stated=True)) == ["draft", "told", "draft"]) is small
    assert moves(actor, failing(basis="custom"))[0] == ("told" if small else "repair")


@pytest.mark.parametrize(("basis", "move"), [("environment", "reflect"), ("judge", "repair")])
def test_it_reflects_on_steps_unless_the_feedback_says_what_to_change(basis, move):
    writer = model()

    def actor(brief):
        return Draft(output=writer.invoke("").text, steps=[Step(action="look")])

    assert moves(actor, failing(basis=basis))[0] == move


def test_a_small_model_builds_on_its_changes_to_files_before_it_starts_afresh():
    first = Attempt(id="1", output="", snapshot="half", verdict=Verdict(score=0.5, feedback="One."))
    [move] = auto(Tree([first], model="SmolLM3-3B"))
    assert move.parent == first
    assert not any(map(str.isdigit, move.why))


def test_a_told_draft_is_also_told_the_failures_that_led_to_the_last_one():
    actor = model()
    moves(actor, failing(basis="custom"), attempts=3)
    assert "draft 0 is wrong\n\ndraft 1 is wrong" in actor.prompts[2]


def test_a_reflector_of_ones_own_is_used_where_the_check_says_nothing():
    assert moves(model(), failing(feedback=""), lambda task, attempt: "Hint.")[0] == "reflect"


def test_a_told_draft_sees_the_failure_and_not_the_failed_draft():
    actor = model()
    moves(actor, failing(status="no_code", feedback="No code."), attempts=2)
    assert "No code." in actor.prompts[1] and "draft 0" not in actor.prompts[1]


def test_it_says_why_in_the_stream_and_the_result_and_no_model_sees_that():
    actor = model()
    graph = create_reflexion(actor, failing(stated=True), budget=Budget(attempts=2))
    chunks = list(graph.stream({"task": "Write it."}, stream_mode=["custom", "values"]))
    [why] = [data["why"] for _, data in chunks if "why" in data]
    assert why == chunks[-1][1]["result"]["attempts"][1]["move"]["why"]
    fixed, tried, _ = MEASURED["stated"]["draft"]
    assert f"Next is a new draft, which fixed {fixed} of {tried} failures in recorded runs" in why
    assert actor.prompts == ["Write it."] * 2


def test_it_gives_no_number_for_a_move_that_was_not_measured():
    graph = create_reflexion(model(), failing(basis="judge"), budget=Budget(attempts=3))
    why = graph.invoke({"task": "Write it."})["result"]["attempts"][2]["move"]["why"]
    assert why.endswith("that is told the failure. There was no gain from a repair.")


@pytest.mark.parametrize(("hidden", "first"), [(0, "draft"), (5, "repair")])
def test_a_check_that_the_request_did_not_show_is_news(hidden, first):
    checks = [f"assert f({n}) == {n}" for n in range(hidden)] + ["assert f(9) == 0"]
    graph = create_reflexion(ScriptedModel(["def f(x):\n    return x"] * 2), PythonTests())
    state = graph.invoke(
        {"task": {"prompt": "Write f.", "checks": checks}}, context={"attempts": 2}
    )
    assert kind_of(Result.load(state["result"]).attempts[1]) == first


@pytest.mark.parametrize(
    ("prompt", "check", "stated"),
    [
        ("Write greet(), which returns our greeting.", "assert greet() == 'Ahoy'", False),
        ("Write greet(), which returns Ahoy.", "assert greet() == 'Ahoy'", True),
        ("Print the sum.\nInput:\n1 3\nOutput:\n4", {"stdin": "1 3", "stdout": "4"}, True),
        ("Print the sum of 1 3.", {"stdin": "1 3", "stdout": "4"}, False),
    ],
)
def test_a_check_was_shown_only_if_its_expected_value_was(prompt, check, stated):
    verdict = PythonTests()({"prompt": prompt, "checks": [check]}, "def greet():\n    return 1")
    assert (verdict.passed, verdict.stated) == (False, stated)


@pytest.mark.parametrize("rules", [1, 2, 3])
@pytest.mark.parametrize("kind", ["judge", "custom", "checks", "environment"])
def test_where_only_feedback_helps_it_is_no_worse_than_reflexion(kind, rules):
    """Each check names one more rule, and a draft keeps those that its request mentions."""
    wanted = [f"rule{n}" for n in range(rules)]
    writer = ScriptedModel(lambda prompt: " ".join(r for r in wanted if r in prompt) or "none")

    def actor(brief):
        if kind != "environment":
            told = [brief.feedback, *brief.reflections, brief.previous or ""]
            return writer.invoke(" ".join(map(str, told))).text
        acts = writer.invoke(" ".join(brief.reflections)).text  # an episode starts afresh
        return Draft(output=acts, steps=[Step(action=acts)])

    def check(task, draft):
        broken = next((rule for rule in wanted if rule not in draft.text), None)
        return Verdict(passed=not broken, basis=kind, feedback=f"It breaks {broken}.")

    for strategy in ("auto", "reflexion"):
        assert len(moves(actor, check, strategy=strategy, attempts=9)) == rules


def test_with_a_store_it_learns_which_move_pays_for_this_model_and_evaluator(run):
    store, check = InMemoryStore(), failing(stated=True)
    repairs = model(lambda prompt: "Your previous attempt" in prompt)
    graph = create_reflexion(repairs, check, store=store)
    assert [len(run(graph, "A secret task.")["attempts"]) for _ in range(3)] == [3, 2, 2]
    [item] = store.search(("reflexion_moves",))
    assert item.value["counts"] == {"stated draft": [1, 0], "stated repair": [3, 3]}
    assert "secret" not in json.dumps(item.value)
    repairs.model_name = "another"
    assert len(run(graph)["attempts"]) == 3


def test_a_broken_store_ends_no_run(caplog):
    class Broken(InMemoryStore):
        def batch(self, ops):
            raise RuntimeError("read-only")

    assert moves(model(), failing(stated=True), store=Broken()) == ["draft", "repair", "draft"]
    assert "could not be saved. read-only" in caplog.text


@pytest.mark.parametrize(("format_", "first"), [(1, "repair"), (2, "draft")])
def test_stored_counts_of_format_1_are_read_and_later_ones_are_left_alone(caplog, format_, first):
    store = InMemoryStore()
    value = {"format": format_, "about": "", "counts": {"stated repair": [20.0, 18.0]}}
    store.put(("reflexion_moves",), "fb67f11ea75c0d067356dad7a5cfd1d8", value)
    assert moves(model(), failing(stated=True), store=store)[0] == first
    assert ("Upgrade" in caplog.text) is (format_ == 2)
    assert store.search(("reflexion_moves",))[0].value["format"] == format_


def test_the_figures_are_those_of_the_recordings(shared_data):
    small = retry_figures.small_families()
    larger = [*retry_figures.humaneval(shared_data / "outcomes" / "repair_and_fresh.csv.gz")]
    larger += retry_figures.typescript(shared_data / "outcomes" / "typescript.jsonl.gz")
    figures = retry_figures.figures_of([*itertools.chain(*small.values()), *larger])
    assert len(small) == 4
    assert figures | {"parts": retry_figures.mending_figures()} == MEASURED
