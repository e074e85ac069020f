"""`bench` on an agent, an evaluator, a grader and a memory of the caller's own."""

import itertools
import json
import runpy
import sqlite3
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langgraph.store.memory import InMemoryStore

from reflexion_graph import Budget, Command, InputError, Lessons, ModelRefusal, Verdict
from reflexion_graph.bench import bench, compare, load_results
from reflexion_graph.testing import ScriptedModel
from reflexion_graph.training.exporting import export
from tests.support.agents import Outbox
from tests.support.bench import (
    CANARY,
    RIGHT,
    TASKS,
    Fates,
    exact,
    lines,
    polite,
    says,
    write_dataset,
)
from tests.support.folders import fill
from tests.support.parts import calling


@pytest.fixture
def own(tmp_path):
    def own(agent=says, tasks=TASKS, out="out", **options):
        options = {"evaluator": polite, "grader": exact, "budget": Budget(attempts=2), **options}
        return bench(tasks, agent, out=tmp_path / out, **options)

    return own


def test_only_the_grader_sees_what_is_expected(own, tmp_path):
    seen = []

    def agent(brief):
        seen.append(brief.model_dump_json())
        return says(brief)

    def evaluator(task, draft):
        seen.append(task.model_dump_json() + draft.model_dump_json())
        return polite(task, draft)

    def grader(task, draft, expected):
        return Verdict(passed=expected == {CANARY} and "please" in draft, feedback=CANARY)

    tasks = [{"prompt": "Say it.", "expected": {CANARY}}]
    results = own(agent, tasks, evaluator=evaluator, grader=grader)
    assert [row.pass_at_1.value for row in results.rows] == [0, 0, 1]
    stored = [file.read_text() for file in (tmp_path / "out").rglob("*.json*")]
    assert seen and not any(CANARY in text for text in seen + stored)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "My tasks\n\nQuestion;Expected\nSay 7.;7\n"),
        ("t.jsonl", '{"input": "Say 7.", "expected": 7}\n'),
        ("t.yaml", "- prompt: Say 7.\n  expected: 7\n"),
        ("t.csv", "question,answer\nSay 7.,7\n"),
    ],
)
def test_tasks_come_from_any_file(own, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert own(tasks=tmp_path / name).row().pass_at_1.value == 1


def test_with_no_grader_the_evaluator_grades_and_the_results_say_so(own):
    results = own(tasks=["Say it."], grader=None)
    assert (results.row().pass_at_1.value, results.self_graded) == (1, 1)


def test_an_evaluator_of_ones_own_goes_with_a_data_sets_hidden_checks(own, tmp_path):
    data = write_dataset(tmp_path / "data.jsonl", ["easy", "overfit"])
    results = own(ScriptedModel(Fates()), data, evaluator=lambda task, draft: True, grader=None)
    assert (results.row().pass_at_1.value, results.row().passed_visible_only) == (0.5, 1)


def test_an_agent_with_effects_makes_its_own_first_draft_for_each_strategy(own):
    outbox = Outbox()
    model = ScriptedModel(lambda p: "please 0" if "receipt" in p else calling("send", to="ada"))
    results = own(create_agent(model, [outbox.tool]), TASKS[:1])
    assert (len(outbox.sent), list(results.settings.models)) == (3, ["agent"])


@pytest.mark.slow
def test_each_run_finds_the_workspace_as_it_was_and_the_grader_sees_each_attempt(own, tmp_path):
    folder = fill(tmp_path / "project", {"a.txt": "old"})

    def agent(brief):
        fill(folder, {"a.txt": (folder / "a.txt").read_text() + "+"})
        return "Done."

    def grader(task, draft, expected):
        return (folder / "a.txt").read_text() == "old++"

    results = own(agent, TASKS[:2], evaluator=Command("grep -q ++ a.txt", folder), grader=grader)
    assert [row.by_trial for row in results.rows] == [[0, 0], [0, 0], [0, 1]]
    assert (folder / "a.txt").read_text() == "old"


def test_one_at_a_time_it_stays_on_the_callers_thread(own):
    connection = sqlite3.connect(":memory:")
    results = own(grader=lambda *_: bool(connection.execute("SELECT 1")), concurrency=1)
    assert (results.outages, results.finished) == ({}, 4)


@pytest.mark.parametrize(
    ("part", "error", "message"),
    [("grader", KeyError("x"), "The grader"), ("evaluator", ModelRefusal("No."), "No.")],
)
def test_a_crash_or_a_judges_refusal_is_no_failure_and_may_be_mended(own, part, error, message):
    def broken(*arguments):
        raise error

    results = own(**{part: broken})
    assert (results.rows, results.stopped) == ([], "outage")
    assert message in next(iter(results.outages))
    assert own().finished == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grader": None}, "Give a grader"),
        ({"grader": polite}, r"function of \(task, draft, expected\)"),
        ({"oracle": True}, "oracle does not go"),
        ({"tasks": [{"prompt": "A", "expectd": 1}]}, "Did you mean 'expected'"),
        ({"tasks": [{"expected": 1}]}, "Task 1.*'prompt' is missing"),
        ({"tasks": TASKS[0]}, "list of tasks"),
        ({"learn": 2}, "Give a memory"),
        ({"memory": Lessons()}, "no store"),
        ({"memory": Lessons(InMemoryStore()), "learn": 4}, "4 of 4"),
    ],
)
def test_bad_input_is_named_and_leaves_no_folder(own, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        own(**options)
    assert not (tmp_path / "out").exists()


def test_a_memory_learns_on_some_tasks_and_is_measured_frozen_on_the_others(own, tmp_path):
    tasks = [{"prompt": f"Say word {n}.", "expected": f"word {n}"} for n in range(16)]
    memory = Lessons(InMemoryStore())
    own(tasks=tasks, memory=memory, limit=10, learn=4, concurrency=1)
    [lesson] = memory.list()
    assert (lesson.text, lesson.recalled) == ("Always say please.", 3)
    results = own(tasks=tasks, memory=memory, resume=True)
    assert memory.list() == [lesson]
    assert list(results.settings.strategies)[3:] == ["once+lessons", "auto+lessons"]
    row = results.row("once+lessons")
    assert (row.tasks, row.over_no_lessons.value) == (12, 1)
    assert "The memory helps: first attempts solve 100.0% with lessons and 0.0%" in results.answer
    assert not any("marks" in line for line in lines(tmp_path / "out" / "learning.jsonl"))


def test_the_tasks_that_taught_a_memory_are_neither_unfinished_nor_exported(own, tmp_path):
    own(memory=Lessons(InMemoryStore()), learn=2, grader=lambda *_: False)
    assert compare(tmp_path / "out", tmp_path / "out").unfinished == 0
    assert export([tmp_path / "out"], "sft").rows == []


def test_a_task_is_unfinished_until_it_has_all_its_samples(own, tmp_path):
    own(samples=2)
    log = tmp_path / "out" / "tasks.jsonl"
    log.write_text("".join(f"{json.dumps(line)}\n" for line in lines(log) if not line["sample"]))
    assert compare(tmp_path / "out", tmp_path / "out").unfinished == len(TASKS)


def test_a_false_pass_teaches_as_a_pass_since_no_grade_reaches_the_memory(own):
    memory = Lessons(InMemoryStore())
    own(memory=memory, grader=lambda *_: False)
    assert len(memory.list()) == 1


def test_a_strategy_is_added_to_a_folder_and_only_it_runs(go, tmp_path):
    fates = ["easy", "lucky2", "hopeless"]
    before = go(fates, strategies="resample")
    model = ScriptedModel(lambda prompt: RIGHT)
    after = go(fates, model, strategies="auto")
    assert ["previous attempt" in prompt for prompt in model.prompts] == [False] * 3
    assert after.rows[:2] == before.rows
    assert [round(share * 3) for share in after.row("auto").by_trial] == [3, 3, 3, 3]
    assert load_results(tmp_path / "out") == after == go(fates, ScriptedModel([]), strategies=None)
    assert len(lines(tmp_path / "out" / "samples" / "scripted_auto.jsonl")) == 3


@pytest.mark.parametrize(
    ("tasks", "agent", "evaluator", "answer"),
    [
        (
            12,
            says,
            polite,
            "Retrying pays: auto solves 100.0%, 100.0 points more than one shot. Use auto to retry",
        ),
        (2, says, polite, "These 2 tasks are too few to tell whether retrying pays: auto does"),
        (3, says, lambda task, draft: True, "No strategy got to retry, so nothing can be said"),
        (
            12,
            lambda b: f"please {b.task.prompt[4:-1]}" if b.seed == 1 else "no",
            lambda task, draft: draft == "no",
            "Use once: ",
        ),
    ],
)
def test_the_answer(own, tasks, agent, evaluator, answer):
    given = [{"prompt": f"Say {n}.", "expected": n} for n in range(tasks)]
    assert own(agent, given, evaluator=evaluator).answer.startswith(answer)


@pytest.mark.parametrize(
    ("budget", "evaluator", "said"),
    [
        (1, polite, "failed 4 first drafts, and one shot solves 0.0%. The budget left no room"),
        (1, lambda task, draft: "0." not in task, "failed 1 first draft, and"),
        (1, lambda task, draft: True, "failed no first draft"),
        (2, lambda task, draft: True, "failed no first draft"),
    ],
)
def test_with_no_retry_the_answer_counts_the_failed_first_drafts(own, budget, evaluator, said):
    assert said in own(evaluator=evaluator, budget=Budget(attempts=budget)).answer


def test_the_recorded_headline_run_gives_the_table_in_the_docs():
    root = Path(__file__).parents[2]
    script = runpy.run_path(str(root / "benchmarks" / "outcomes.py"))
    results = script["results_in"](root / "benchmarks" / "outcomes" / "humaneval.jsonl")
    assert script["table"](results) in (root / "docs" / "measurements.md").read_text("utf-8")
    assert results.answer.startswith("Retrying pays: resample solves 68.9%")
    assert "Either way to retry will do: at equal tokens, auto is +0.0" in results.answer


def test_two_folders_are_compared_task_by_task(own, tmp_path):
    own(out="old", grader=lambda task, draft, expected: expected in (0, 1))
    own(out="new", tasks=[*TASKS, "Say more."], grader=lambda task, draft, n: n in (1, 2, 3))
    found = compare(tmp_path / "old", tmp_path / "new")
    assert (found.fixed, found.broken, found.left_out) == (["2", "3"], ["0"], 1)
    assert found.difference.value == 0.25
    assert "does not clearly differ: it solves 75.0% against 50.0%" in found.answer
    own(out="other", tasks=[{"prompt": "Another.", "expected": 0}])
    with pytest.raises(InputError, match="no task with the same id and prompt"):
        compare(tmp_path / "old", tmp_path / "other")


def test_the_example(tmp_path, monkeypatch, capsys):
    ids = itertools.count()

    def reply(prompt):
        if "Find the cause" in prompt or "our address" in prompt:
            return "There are 12. Write to help@shop.example."
        return calling("in_stock", item="kettle") if next(ids) == 0 else "There are twelve."

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("reflexion_graph.models.resolve_model", lambda name: ScriptedModel(reply))
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "bench_agent.py"))
    assert "auto does best, at +33.3 points" in capsys.readouterr().out
    assert "in_stock" in json.dumps(lines(tmp_path / "runs" / "stock" / "tasks.jsonl"))
