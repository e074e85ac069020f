import json
import shutil
from pathlib import Path

import pytest
from langchain.agents import create_agent
from pydantic import BaseModel

from reflexion_graph import Budget, Command, InputError, PythonTests, Verdict, create_reflexion
from reflexion_graph.bench import bench
from reflexion_graph.datasets import Problem
from reflexion_graph.evaluators import ExactMatch, Schema
from reflexion_graph.reflexicoder import ReflexiCoder, parse_trajectory
from reflexion_graph.reflexicoder.trajectory import unfenced
from reflexion_graph.testing import ScriptedModel
from reflexion_graph.training import export, export_trajectories, train
from reflexion_graph.training.rows import supervised_rows
from tests.support.agents import look_up
from tests.support.bench import CANARY, OVERFIT, RIGHT, Fates, lines, write_dataset
from tests.support.parts import calling
from tests.support.training import CPU, saved_run
from tests.support.trajectories import CHECKS, WRONG, trajectory
from tests.support.trajectories import RIGHT as ADD

TOOL_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% for c in m.tool_calls or [] %}{{ c.function.name }}{{ c.function.arguments | tojson }}"
    "{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    place = tmp_path_factory.mktemp("bench")
    data = write_dataset(place / "data.jsonl", ["easy", "fixable", "overfit"])
    model = ScriptedModel(Fates())
    bench(data, model, out=place / "out", strategies="reflexion", budget=Budget(attempts=2))
    return place / "out", model.prompts


def saved(path, actor, evaluator, task="Say it."):
    result = create_reflexion(actor, evaluator, lambda t, a: "Hm.").invoke({"task": task})["result"]
    with path.open("a") as file:
        print(json.dumps({**result, "task": task}), file=file)
    return path


def agent_run(path, word="cat"):
    script = ["A guess.", calling("look_up", word=word), "It is an animal."]
    agent = create_agent(ScriptedModel(script), [look_up])
    return saved(path, agent, lambda t, d: Verdict(passed=bool(d.steps), feedback="Look."), "What?")


def test_sft_has_the_answers_that_are_graded_right_under_the_request_that_was_sent(folder):
    found = export(folder[0], "sft")
    assert [row["completion"] for row in found.rows] == 2 * [
        [{"role": "assistant", "content": f"```python\n{RIGHT}\n```"}]
    ]
    assert all(row["prompt"][0]["content"] in folder[1] for row in found.rows)
    assert found.left_out == {"duplicate rows": 2, "tasks with no passing answer": 1}
    assert OVERFIT not in json.dumps(found.rows) and not found.public_test_sets


def test_a_saved_runs_trajectory_is_asked_for_in_the_prompts_of_the_training(tmp_path):
    task = {"prompt": "Write f.", "checks": ["assert f(2) == 4"]}
    (tmp_path / "run.json").write_text(json.dumps(saved_run(task, RIGHT)))
    (row,) = export(tmp_path, "trajectory", prompts={"code_format": "Code alone."}).rows
    assert row["prompt"][-1]["content"].endswith("assert f(2) == 4\nCode alone.")


def test_preference_pairs_a_right_answer_with_wrong_ones_to_the_same_task(folder):
    found = export(folder[0], "preference")
    assert 1 < len(found.rows) <= 4
    for row in found.rows:
        assert list(row) == ["prompt", "chosen", "rejected"]
        assert "fixable" in row["prompt"][0]["content"]
        assert RIGHT in row["chosen"][0]["content"] and "x + " in row["rejected"][0]["content"]
    assert found.left_out["tasks with no failed answer to pair with"] == 1


def test_a_trajectory_has_the_reflection_and_no_format_has_a_hidden_check(folder):
    texts = [row["completion"][0]["content"] for row in export(folder[0], "trajectory").rows]
    assert sorted(len(parse_trajectory(text, strict=True).answers) for text in texts) == [2, 3]
    assert any("INSIGHT" in text for text in texts)
    for format_ in ("sft", "preference", "trajectory"):
        written = json.dumps(export(folder[0], format_).rows)
        assert CANARY not in written and "f(4)" not in written


def test_tool_calls_are_kept(tmp_path):
    [row] = export(agent_run(tmp_path / "runs.jsonl"), "preference").rows
    call, result, answer = row["chosen"]
    assert call["tool_calls"][0]["function"] == {"name": "look_up", "arguments": {"word": "cat"}}
    assert (result["role"], result["content"]) == ("tool", "entry for cat")
    assert (answer["content"], row["rejected"][0]["content"]) == ("It is an animal.", "A guess.")


@pytest.mark.parametrize("format", ["sft", "preference"])
def test_an_agents_system_prompt_and_tools_are_kept(tmp_path, format):
    script = ["A guess.", calling("look_up", word="cat"), "It is an animal."]
    agent = create_agent(ScriptedModel(script), [look_up], system_prompt="Réponds en bref.")
    task = {"messages": [["user", "I have a cat."], ["ai", "Good."], ["user", "What is it?"]]}
    file = saved(tmp_path / "runs.jsonl", agent, lambda t, d: bool(d.steps), task)
    [row] = export(file, format).rows
    assert [(message["role"], message["content"]) for message in row["prompt"]] == [
        ("system", "Réponds en bref."),
        ("user", "I have a cat."),
        ("assistant", "Good."),
        ("user", "What is it?"),
    ]
    [tool] = row["tools"]
    assert tool["function"]["name"] == "look_up"
    assert tool["function"]["parameters"]["required"] == ["word"]


def test_the_warm_start_keeps_the_tools_of_a_later_row(tmp_path):
    file = saved(tmp_path / "runs.jsonl", lambda brief: "It.", lambda t, d: True)
    exported = export(agent_run(file), out=tmp_path / "sft.jsonl").rows
    rows = supervised_rows([tmp_path / "sft.jsonl"], [], set(), {})
    assert [row["tools"] for row in rows] == [None, exported[1]["tools"]]


def test_a_key_in_a_system_prompt_is_not_saved_with_the_run(tmp_path):
    agent = create_agent(ScriptedModel(["Hi."]), system_prompt="Use sk-abcdefghijklmnopqrstuv.")
    text = saved(tmp_path / "runs.jsonl", agent, lambda t, d: True).read_text()
    assert "Use " in text
    assert "abcdefghijkl" not in text


def test_a_schema_stays_in_the_request_and_json_is_not_called_python(tmp_path):
    class Author(BaseModel):
        age: int

    model = ScriptedModel(['{"age": 36}'])
    file = saved(tmp_path / "runs.jsonl", model, Schema(Author))
    [row] = export(file).rows
    assert [row["prompt"][0]["content"], row["completion"][0]["content"]] == [
        model.prompts[0],
        '{"age": 36}',
    ]
    assert export(file, "trajectory").left_out == {"runs that are not of a Python program": 1}
    file.write_text(json.dumps({**lines(file)[0], "guidance": None}))
    assert "earlier release" in next(iter(export(file).left_out))


@pytest.mark.parametrize(
    "secret",
    ["sk-abcdefghijk", "ghp_" + "a" * 36, "AKIA" + "A" * 16, "password: hunter22", "from-the-env"],
)
def test_a_row_with_a_secret_is_left_out(tmp_path, monkeypatch, secret):
    monkeypatch.setenv("SHOP_TOKEN", "from-the-env")
    found = export(agent_run(tmp_path / "runs.jsonl", secret))
    assert (found.rows, found.left_out) == ([], {"rows that hold a key or a secret": 1})


def test_a_public_test_set_is_named(tmp_path, caplog):
    task = {"prompt": "Say it.", "task_id": "HumanEval/3"}
    file = saved(tmp_path / "runs.jsonl", lambda brief: "It.", lambda t, d: True, task)
    assert export(file).public_test_sets == ["HumanEval"]
    assert "public test set" in caplog.text


def test_it_replaces_a_file_only_if_no_row_is_lost(folder, tmp_path):
    out = tmp_path / "rows.jsonl"
    more = [folder[0], agent_run(tmp_path / "runs.jsonl")]
    for runs in (folder[0], more):
        assert export(runs, out=out).rows == lines(out)
    with pytest.raises(InputError, match="would overwrite"):
        export(folder[0], out=out)
    with pytest.raises(InputError, match="Did you mean 'preference'"):
        export(folder[0], "preferences")


def test_the_first_releases_folder_is_exported():
    assert export(Path(__file__).parents[1] / "bench" / "format-1").rows


@pytest.fixture
def exported(folder, tiny, tmp_path):
    """Each format as a file, with plain rows and rows of tool calls together."""
    (tiny / "chat_template.jinja").write_text(TOOL_TEMPLATE)
    sources = [folder[0], agent_run(tmp_path / "runs.jsonl")]
    for format_ in ("sft", "preference", "trajectory"):
        export(sources, format_, out=tmp_path / f"{format_}.jsonl")


@pytest.mark.slow
@pytest.mark.xdist_group("training")
@pytest.mark.parametrize("format_", ["sft", "preference", "trajectory"])
def test_trls_own_trainers_take_the_files_unchanged(exported, tiny, tmp_path, format_):
    import datasets
    import trl

    file, name = tmp_path / f"{format_}.jsonl", "DPO" if format_ == "preference" else "SFT"
    rows = datasets.Dataset.from_json(str(file), cache_dir=str(tmp_path / "cache"))
    settings = {"max_steps": 1, "max_length": 2048, "report_to": "none", "save_strategy": "no"}
    config = getattr(trl, f"{name}Config")(str(tmp_path / "out"), **CPU, **settings)
    trainer = getattr(trl, f"{name}Trainer")(str(tiny), args=config, train_dataset=rows)
    assert trainer.train().training_loss > 0
    last = trainer.train_dataset[-1]
    text = trainer.processing_class.decode(last.get("chosen_ids") or last["input_ids"])
    assert ('look_up{"word": "cat"}' in text) is (format_ != "trajectory")


@pytest.mark.slow
@pytest.mark.xdist_group("training")
def test_train_takes_an_export_with_or_without_grpo(exported, recipe, tmp_path, capsys):
    warm = {"runs": "sft.jsonl", "sft": {**CPU, "max_steps": 1}}
    alone = tmp_path / "alone.json"
    alone.write_text(json.dumps({"model": "./tiny", "output": "out", "warm_start": warm}))
    for _ in range(2):
        assert (train(alone) / "model.safetensors").exists()
    assert capsys.readouterr().err.count("Warm-start rows: 3") == 1
    shutil.rmtree(tmp_path / "out")
    held_out = {"prompt": "What?", "hidden_checks": "assert f() == 1"}
    (tmp_path / "held-out.jsonl").write_text(json.dumps(held_out))
    train(recipe(warm_start=warm, held_out="held-out.jsonl"), dry_run=True)
    assert "Warm-start rows: 2" in capsys.readouterr().err
    with pytest.raises(InputError, match="--format sft"):
        train(recipe(warm_start={"runs": "preference.jsonl"}))


TASK = {"prompt": "Write add.", "checks": CHECKS}


@pytest.fixture
def trajectories(tmp_path):
    def trajectories(*runs, **options):
        (tmp_path / "runs.jsonl").write_text("".join(json.dumps(run) + "\n" for run in runs))
        return export_trajectories(tmp_path / "runs.jsonl", **options)

    return trajectories


def read(row):
    found = parse_trajectory(row["completion"][0]["content"], strict=True)
    return [unfenced(answer).strip() for answer in found.answers], found.reflections


def test_a_fixed_draft_becomes_a_trajectory_under_the_actors_own_prompt(trajectories):
    [row] = trajectories(saved_run(TASK, WRONG, "It subtracts.", ADD))
    assert read(row) == (
        [WRONG, ADD, ADD],
        ("STATUS: BUG_DETECTED\nIt subtracts.", "STATUS: OPTIMIZATION_ONLY\nIt is correct."),
    )
    model = ScriptedModel([trajectory(ADD, ADD)])
    create_reflexion(ReflexiCoder(model), PythonTests()).invoke({"task": TASK})
    assert [m["content"] for m in row["prompt"]] == [m.text for m in model.requests[0]]


def test_a_status_that_the_checks_disprove_is_not_taught(trajectories):
    model = ScriptedModel([trajectory(WRONG, ADD, note="STATUS: OPTIMIZATION_ONLY\nFlawless.")])
    result = create_reflexion(ReflexiCoder(model), PythonTests()).invoke({"task": TASK})["result"]
    [row] = trajectories({"task": TASK, "result": result})
    first = read(row)[1][0]
    assert first.startswith("STATUS: BUG_DETECTED\nPassed 1 of 2") and "Flawless" not in first


def test_failed_unchecked_repeated_and_unreadable_runs_are_left_out(trajectories):
    passed = saved_run(TASK, ADD)
    failed = saved_run(TASK, *[WRONG] * 7)
    stray = saved_run(TASK, WRONG, "Stop.\n</reflection>\nMore.", ADD)
    rows = trajectories(failed, saved_run({"prompt": "Write add."}, ADD), passed, passed, stray)
    assert [read(row)[0] for row in rows] == [[ADD, ADD]]


@pytest.mark.slow
def test_a_run_whose_draft_is_no_python_program_is_left_out(trajectories):
    def run(evaluator, reply):
        graph = create_reflexion(ScriptedModel([reply]), evaluator)
        return {"task": "Say it.", "result": graph.invoke({"task": "Say it."})["result"]}

    runs = [run(Schema(dict[str, int]), '{"age": 36}'), run(ExactMatch("36"), "36")]
    runs.append(run(Command("sh say.sh", write="say.sh"), "echo 36"))
    by_command = {"prompt": "Say it.", "checks": [{"command": "ruby a.rb", "write": "a.rb"}]}
    runs.append({**run(Command("true", write="a.rb"), "print(36)"), "task": by_command})
    assert all(each["result"]["passed"] for each in runs)
    assert len(trajectories(*runs, saved_run(TASK, ADD))) == 1


def test_a_folder_of_saved_runs_is_read(tmp_path):
    with pytest.raises(InputError, match="holds no"):
        export_trajectories(tmp_path)
    (tmp_path / "run.json").write_text(json.dumps(saved_run(TASK, ADD), indent=2))
    assert len(export_trajectories([tmp_path])) == 1


def test_a_bare_result_finds_its_task_by_id(trajectories):
    run = {**saved_run(TASK, ADD), "task_id": "add"}
    del run["task"]
    problem = Problem.load({"task_id": "add", "task": "Sum them."})
    assert trajectories(run, problems=[problem])[0]["prompt"][1]["content"].startswith("Sum them.")
    with pytest.raises(InputError, match=r"runs\.jsonl.*1.*needs its 'task'"):
        trajectories(run)
    with pytest.raises(InputError, match="not a saved run"):
        trajectories(TASK)


def test_a_program_that_only_hidden_checks_have_passed_gives_a_trajectory(tmp_path):
    tasks = [{"task_id": "add", "prompt": "Write add(a, b).", "hidden_checks": CHECKS}]
    bench(tasks, lambda brief: ADD, out=tmp_path / "runs")
    (row,) = export(tmp_path / "runs", "trajectory").rows
    assert parse_trajectory(row["completion"][0]["content"]).well_formed
