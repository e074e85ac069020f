import json

import pytest

from reflexion_graph import Command, PythonTests, create_reflexion
from reflexion_graph.datasets import Problem
from reflexion_graph.errors import InputError
from reflexion_graph.evaluators import ExactMatch, Schema
from reflexion_graph.reflexicoder import ReflexiCoder, parse_trajectory
from reflexion_graph.reflexicoder.trajectory import unfenced
from reflexion_graph.testing import ScriptedModel
from reflexion_graph.training import export_trajectories
from tests.support.training import saved_run
from tests.support.trajectories import CHECKS, RIGHT, WRONG, trajectory

TASK = {"prompt": "Write add.", "checks": CHECKS}


@pytest.fixture
def export(tmp_path):
    def export(*runs, **options):
        (tmp_path / "runs.jsonl").write_text("".join(json.dumps(run) + "\n" for run in runs))
        return export_trajectories(tmp_path / "runs.jsonl", **options)

    return export


def read(row):
    found = parse_trajectory(row["completion"][0]["content"], strict=True)
    return [unfenced(answer).strip() for answer in found.answers], found.reflections


def test_a_fixed_draft_becomes_a_trajectory_under_the_actors_own_prompt(export):
    [row] = export(saved_run(TASK, WRONG, "It subtracts.", RIGHT))
    assert read(row) == (
        [WRONG, RIGHT, RIGHT],
        ("STATUS: BUG_DETECTED\nIt subtracts.", "STATUS: OPTIMIZATION_ONLY\nIt is correct."),
    )
    model = ScriptedModel([trajectory(RIGHT, RIGHT)])
    create_reflexion(ReflexiCoder(model), PythonTests()).invoke({"task": TASK})
    assert [m["content"] for m in row["prompt"]] == [m.text for m in model.requests[0]]


def test_a_status_that_the_checks_disprove_is_not_taught(export):
    model = ScriptedModel([trajectory(WRONG, RIGHT, note="STATUS: OPTIMIZATION_ONLY\nFlawless.")])
    result = create_reflexion(ReflexiCoder(model), PythonTests()).invoke({"task": TASK})["result"]
    [row] = export({"task": TASK, "result": result})
    first = read(row)[1][0]
    assert first.startswith("STATUS: BUG_DETECTED\nPassed 1 of 2") and "Flawless" not in first


def test_failed_unchecked_repeated_and_unreadable_runs_are_left_out(export):
    passed = saved_run(TASK, RIGHT)
    failed = saved_run(TASK, *[WRONG] * 7)
    stray = saved_run(TASK, WRONG, "Stop.\n</reflection>\nMore.", RIGHT)
    rows = export(failed, saved_run({"prompt": "Write add."}, RIGHT), passed, passed, stray)
    assert [read(row)[0] for row in rows] == [[RIGHT, RIGHT]]


@pytest.mark.slow
def test_a_run_whose_draft_is_no_python_program_is_left_out(export):
    def run(evaluator, reply):
        graph = create_reflexion(ScriptedModel([reply]), evaluator)
        return {"task": "Say it.", "result": graph.invoke({"task": "Say it."})["result"]}

    runs = [run(Schema(dict[str, int]), '{"age": 36}'), run(ExactMatch("36"), "36")]
    runs.append(run(Command("sh say.sh", write="say.sh"), "echo 36"))
    by_command = {"prompt": "Say it.", "checks": [{"command": "ruby a.rb", "write": "a.rb"}]}
    runs.append({**run(Command("true", write="a.rb"), "print(36)"), "task": by_command})
    assert all(each["result"]["passed"] for each in runs)
    assert len(export(*runs, saved_run(TASK, RIGHT))) == 1


def test_a_folder_of_saved_runs_is_read(tmp_path):
    with pytest.raises(InputError, match="holds no"):
        export_trajectories(tmp_path)
    (tmp_path / "run.json").write_text(json.dumps(saved_run(TASK, RIGHT), indent=2))
    assert len(export_trajectories([tmp_path])) == 1


def test_a_bare_result_finds_its_task_by_id(export):
    run = {**saved_run(TASK, RIGHT), "task_id": "add"}
    del run["task"]
    problem = Problem.load({"task_id": "add", "task": "Sum them."})
    assert export(run, problems=[problem])[0]["prompt"][1]["content"].startswith("Sum them.")
    with pytest.raises(InputError, match=r"runs\.jsonl.*1.*needs its 'task'"):
        export(run)
    with pytest.raises(InputError, match="not a saved run"):
        export(TASK)
