import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from reflexion_graph.errors import InputError
from reflexion_graph.training import metrics
from reflexion_graph.training.output import OutputFolder, last_saved, replacing
from reflexion_graph.training.recipe import Recipe

SAMPLES = Path(__file__).with_name("format-1")
SAVED = (SAMPLES / "recipe.json").read_text()


def output(folder, **changes):
    return OutputFolder(Recipe.load({"model": "m", "data": "d", "output": str(folder), **changes}))


def checkpoint(folder, step, text=None):
    (folder / f"checkpoint-{step}").mkdir(parents=True)
    state = f'{{"global_step": {step}}}' if text is None else text
    (folder / f"checkpoint-{step}" / "trainer_state.json").write_text(state)


def test_a_folder_of_other_files_is_never_used(tmp_path):
    (tmp_path / "model").mkdir()
    with pytest.raises(InputError, match="holds other files"):
        output(tmp_path).check()


def test_once_there_is_progress_only_grpo_may_change(tmp_path):
    (tmp_path / "recipe.json").write_text(SAVED)
    output(tmp_path, model="other").check()
    checkpoint(tmp_path / "checkpoints", 1)
    output(tmp_path, grpo={"max_steps": 9}).check()
    with pytest.raises(InputError, match="another model and lora"):
        output(tmp_path, model="other", lora=True).check()


PLATEAU, ADAPTIVE = {"lr_scheduler_type": "reduce_lr_on_plateau"}, {"use_adaptive_entropy": True}


@pytest.mark.parametrize(
    ("old", "change"),
    [
        ({}, {"weight_decay": 0.1}),
        ({"adam_beta2": 0.99}, {"adam_beta2": 0.9}),
        ({}, {"optim": "sgd"}),
        ({}, {"seed": 1}),
        ({}, {"model_init_kwargs": {"revision": "other"}}),
        ({}, PLATEAU),
        (PLATEAU, {"learning_rate": 1e-7}),
        ({"deepspeed": "zero.json"}, {"learning_rate": 1e-7}),
        (ADAPTIVE, {"entropy_coef": 0.1}),
        ({"auto_find_batch_size": True}, {"per_device_train_batch_size": 1}),
    ],
)
def test_a_setting_that_a_checkpoint_fixes_may_not_change(tmp_path, old, change):
    output(tmp_path, grpo=old).claim()
    output(tmp_path, grpo=old | change).check()
    checkpoint(tmp_path / "checkpoints", 1)
    free = {"beta": 0.1, "save_steps": 5, "model_init_kwargs": {"attn_implementation": "eager"}}
    output(tmp_path, grpo=old | free).check()
    with pytest.raises(InputError, match=f"another grpo.{next(iter(change))}, which cannot"):
        output(tmp_path, grpo=old | change).check()


def test_what_a_warm_start_has_used_may_not_change(tmp_path):
    warm = {"runs": "r"}
    output(tmp_path, warm_start=warm).claim()
    checkpoint(tmp_path / "warm-start-checkpoints", 1)
    output(tmp_path, warm_start=warm, grpo={"seed": 1, "optim": "sgd"}).check()
    with pytest.raises(InputError, match="another warm_start"):
        output(tmp_path, warm_start=warm | {"sft": {"learning_rate": 1}}).check()
    for name in ("model_init_kwargs", "chat_template_kwargs"):
        with pytest.raises(InputError, match=f"another grpo.{name}"):
            output(tmp_path, warm_start=warm, grpo={name: {"a": 1}}).check()


def test_a_half_written_checkpoint_is_passed_over(tmp_path):
    checkpoint(tmp_path, 9)
    checkpoint(tmp_path, 10)
    checkpoint(tmp_path, 11, '{"global_')
    (tmp_path / "checkpoint-12").mkdir()
    assert last_saved(tmp_path)[0].name == "checkpoint-10"


def test_a_failed_save_leaves_the_old_model(tmp_path):
    (tmp_path / "model" / "old").mkdir(parents=True)
    with pytest.raises(OSError, match="full"), replacing(tmp_path / "model") as draft:
        draft.mkdir()
        raise OSError("The disk is full.")
    assert (tmp_path / "model" / "old").exists() and os.listdir(tmp_path) == ["model"]


KILLED = """
import os, shutil, sys
from pathlib import Path
from reflexion_graph.training.output import replacing

def die(event, arguments):
    if event == sys.argv[2] and os.path.basename(arguments[0]) in ("a", "b"):
        if seen:
            os.kill(os.getpid(), 9)
        seen.append(event)

seen = []
sys.addaudithook(die)
with replacing(Path(sys.argv[1])) as draft:
    draft.mkdir()
    for name in "ab":
        open(str(draft / name), "w").write("new")
"""


@pytest.mark.parametrize(("event", "left"), [("open", "old"), ("os.remove", "new")])
@pytest.mark.slow
def test_a_kill_while_a_model_is_replaced_leaves_a_whole_one(tmp_path, event, left):
    """It dies between the two files of the new model, or between deleting those of the old."""
    model = tmp_path / "model"
    model.mkdir()
    for name in "ab":
        (model / name).write_text("old")
    assert subprocess.call([sys.executable, "-c", KILLED, model, event]) == -signal.SIGKILL
    assert [path.read_text() for path in model.iterdir()] == [left] * 2
    with replacing(model) as draft:
        draft.mkdir()
        for name in "ab":
            (draft / name).write_text("newer")
    assert os.listdir(tmp_path) == ["model"]
    assert [path.read_text() for path in model.iterdir()] == ["newer"] * 2


def test_what_the_user_added_to_a_model_outlives_its_replacement(tmp_path):
    model = tmp_path / "model"
    (model / "notes").mkdir(parents=True)
    for name in ("notes/eval.md", "model.gguf", "model-00001-of-00002.safetensors"):
        (model / name).write_text("old")
    with replacing(model) as draft:
        draft.mkdir()
        (draft / "model.safetensors").write_text("new")
    assert sorted(os.listdir(model)) == ["model.gguf", "model.safetensors", "notes"]
    assert (model / "notes" / "eval.md").read_text() == "old"


@pytest.mark.parametrize("text", ['{"model": "m", "data": "d", "output": "."}', "Soup", "[]"])
def test_a_recipe_json_of_the_users_does_not_make_the_folder_ours(tmp_path, text):
    (tmp_path / "recipe.json").write_text(text)
    with pytest.raises(InputError, match="holds other files"):
        output(tmp_path).check()
    with pytest.raises(InputError, match="holds other files"):
        output(tmp_path / "new" / "..").check()


@pytest.mark.parametrize("name", ["metrics.jsonl", "held-out.json", "model/a.py", "adapter/a.py"])
def test_a_file_of_the_users_in_our_folder_is_refused(tmp_path, name):
    shutil.copytree(SAMPLES, tmp_path, dirs_exist_ok=True)
    output(tmp_path).check()
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"mine": 1}\n')
    with pytest.raises(InputError, match="would overwrite"):
        output(tmp_path).check()


def test_held_out_prompts_may_be_larger_than_a_config_file(tmp_path):
    rows = [{"task": '{"prompt": "' + "x" * 2**20 + '"}'}] * 17
    output(tmp_path).claim(rows)
    checkpoint(tmp_path / "checkpoints", 1)
    output(tmp_path).claim(rows)
    with pytest.raises(InputError, match="held-out tasks have changed"):
        output(tmp_path).claim(rows[1:])


def test_the_figures_of_a_start_that_saved_nothing_are_not_kept(tmp_path):
    shutil.copytree(SAMPLES, tmp_path, dirs_exist_ok=True)
    checkpoint(tmp_path / "checkpoints", 1)
    output(tmp_path).claim()
    assert (tmp_path / "held-out.json").exists() and (tmp_path / "metrics.jsonl").exists()
    shutil.rmtree(tmp_path / "checkpoints")
    output(tmp_path, model="other").claim()
    assert os.listdir(tmp_path) == ["recipe.json"]


@pytest.mark.parametrize("cut", [1, 9], ids=["line end", "line"])
def test_a_half_written_line_of_metrics_spoils_no_other(tmp_path, cut):
    path = tmp_path / "metrics.jsonl"
    path.write_text((SAMPLES / "metrics.jsonl").read_text()[:-cut])
    metrics.rewind(path, "grpo", 2)
    metrics.append(path, "grpo", 3, {})
    steps = [json.loads(line)["step"] for line in path.read_text().splitlines()]
    assert steps == ([8, 1, 2, 3] if cut == 1 else [8, 1, 3])


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "recipe.json").write_text(SAVED.replace('"format": 1', '"format": 2'))
    checkpoint(tmp_path / "checkpoints", 1)
    with pytest.raises(InputError, match=r"recipe\.json.*format"):
        output(tmp_path).check()


def test_format_1_is_still_what_is_written_and_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    written = output("o", grpo={"max_steps": 2})
    written.claim()
    metrics.append(written.metrics, "warm_start", 8, {"loss": 1.5})
    for step, reward in ((1, 1.0), (2, 2.5)):
        metrics.append(written.metrics, "grpo", step, {"loss": 0.0, "reward/total": reward})
    for step, reward in ((0, 1.0), (2, 2.5)):
        metrics.record_held_out(
            written.held_out, step, [(n, {"reward/total": reward}) for n in (0, 1)]
        )
    assert {path.name: path.read_text() for path in written.folder.iterdir()} == {
        path.name: path.read_text() for path in SAMPLES.iterdir()
    }
    change = metrics.held_out_summary(SAMPLES / "held-out.json")[-1]
    assert change == "Change, task by task: +1.50 (95% interval +1.50 to +1.50)"
