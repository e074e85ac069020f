"""Whole trainings. All tests that need TRL are here, so that few workers import it."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from reflexion_graph import PythonTests, create_reflexion
from reflexion_graph.errors import InputError, MissingExtra, SandboxOutage
from reflexion_graph.reflexicoder import ReflexiCoder, RewardFunction
from reflexion_graph.training import train
from reflexion_graph.training.recipe import read_recipe
from tests.support.training import CPU, PROBLEMS, saved_run

RECIPES = Path(__file__).parents[2] / "examples" / "recipes"
SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"

pytestmark = [
    pytest.mark.filterwarnings("ignore:`gradient_checkpointing` is deprecated"),
    pytest.mark.timeout(900),
]


def logs(stage, key="loss"):
    entries = map(json.loads, Path("out/metrics.jsonl").read_text().splitlines())
    return [entry for entry in entries if entry["stage"] == stage and key in entry]


def weights(folder):
    from safetensors.torch import load_file

    return load_file(Path(folder, "model.safetensors"))


def differ(one, other):
    return any(not tensor.equal(other[name]) for name, tensor in one.items())


def save_runs(*problems):
    tasks = [{"prompt": each["prompt"], "checks": each["hidden_checks"]} for each in problems]
    runs = [saved_run(task, f"def f(x): return {task['prompt'][8:-1]}") for task in tasks]
    Path("runs.jsonl").write_text("".join(json.dumps(run) + "\n" for run in runs))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"modle": "x"}, r"recipe\.yaml.*Did you mean 'model'"),
        ({"data": "nowhere.jsonl"}, r"nowhere\.jsonl"),
        ({"data": []}, "data"),
        ({"reward": {"preset": "best"}}, "'published' or 'ordered'"),
        ({"reward": {"scoring": "some"}}, "Unknown scoring"),
        ({"reward": {"sandbox": "e2b"}}, "--sandbox"),
        ({"prompts": {"reflexicodr": ""}}, "Did you mean 'reflexicoder'"),
        ({"held_out": "train.jsonl"}, "not also held out"),
        ({"output": "."}, "holds other files"),
        ({"warm_start": {"runs": "train.jsonl"}}, "not a saved run"),
        ({"format": 2}, "format"),
    ],
)
def test_a_bad_recipe_is_refused_without_trl(recipe, changes, words):
    with pytest.raises(InputError, match=words):
        train(recipe(**changes))
    assert not Path("out").exists()


def test_a_task_that_could_earn_no_reward_is_refused(recipe):
    Path("bare.jsonl").write_text('{"task_id": "a", "prompt": "Write it.", "checks": []}\n')
    with pytest.raises(InputError, match="checks"):
        train(recipe(data="bare.jsonl"))


@pytest.mark.slow
def test_a_task_whose_library_is_missing_is_left_out(recipe, tiny, capsys):
    lacking = {"task_id": "x", "prompt": "def f(x):", "entry_point": "f"}
    lacking["test"] = "import no_such_library\ndef check(candidate): assert candidate(1) == 1"
    Path("lacking.jsonl").write_text(json.dumps(lacking))
    train(recipe(data=["lacking.jsonl", "train.jsonl"]), dry_run=True)
    said = capsys.readouterr().err
    assert "Tasks left out for lack of no_such_library: 1\nTraining tasks: 4\n" in said
    with pytest.raises(InputError, match="lacks: no_such_library"):
        train(recipe(data="lacking.jsonl"))


def test_runs_on_held_out_tasks_are_not_trained_on(recipe):
    save_runs(*PROBLEMS[4:])
    with pytest.raises(InputError, match="passed its checks on a training task"):
        train(recipe(held_out="held-out.jsonl", warm_start={"runs": "runs.jsonl"}))


def test_a_missing_extra_gets_the_install_command(recipe, monkeypatch):
    monkeypatch.setitem(sys.modules, "trl", None)
    with pytest.raises(MissingExtra, match=r"\[train\]"):
        train(recipe())


@pytest.mark.slow
def test_bad_settings_are_refused_before_any_weights_load(recipe, tiny):
    (tiny / "model.safetensors").unlink()
    save_runs(PROBLEMS[0])
    for changes, words in [
        ({"grpo": {"learning_rat": 1}}, "Did you mean 'learning_rate'"),
        ({"grpo": {"learning_rate": "fast"}}, "grpo.learning_rate.*'fast'"),
        ({"grpo": {"temperature": 0}}, "above 0"),
        ({"grpo": {"learning_rate": float("inf")}}, "finite"),
        ({"grpo": {"loss_type": "grp"}}, "Did you mean 'grpo'"),
        ({"grpo": {"lr_scheduler_type": "wavy"}}, "wavy"),
        ({"grpo": {"num_generations": 3}}, "divisible"),
        ({"grpo": {"output_dir": "x"}}, "is set by"),
        ({"grpo": {"eval_strategy": "steps"}}, "held_out"),
        ({"grpo": {"gradient_accumulation_steps": 5}}, "takes 5 tasks.*only 4"),
        ({"lora": {"rank": 4}}, r"lora\.rank"),
        ({"lora": {"init_lora_weights": "pissa_niter_2"}}, "pissa_niter_2 changes the base"),
        (
            {"lora": {"init_lora_weights": "loftq", "loftq_config": {"loftq_bits": 4}}},
            "Invalid lora",
        ),
        ({"lora": {"layer_replication": [[0, 1], [0, 1]]}}, "cannot be merged"),
        ({"max_prompt_tokens": 3}, "All 4 training tasks are longer"),
        ({"model": "./missing"}, "Cannot load the model"),
        ({"warm_start": {"runs": "runs.jsonl", "sft": CPU | {"max_length": 9}}}, "max_length"),
    ]:
        with pytest.raises(InputError, match=words):
            train(recipe(**changes))
    loose = {"learning_rate": "5e-6", "num_generations": "2", "scale_rewards": False}
    train(recipe(grpo=loose | {"loss_type": "dr_grpo"}, held_out="held-out.jsonl"), dry_run=True)
    assert not Path("out").exists()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning:peft")
def test_what_only_the_trainer_can_tell_is_refused_before_the_first_step(recipe, tiny):
    for changes, words in [
        ({"grpo": {"report_to": "nobody"}}, "cannot start: nobody is not supported"),
        ({"grpo": {"reward_weights": [1, 2]}}, "cannot start: Number of reward weights"),
        ({"lora": {"target_modules": ["nothing"]}}, "cannot start: Target modules.*nothing"),
        ({"lora": {"target_modules": ["v_proj", "lm_head"]}}, "lm_head"),
    ]:
        with pytest.raises(InputError, match=words):
            train(recipe(**changes))
        assert not Path("out/metrics.jsonl").exists()


@pytest.mark.slow
def test_the_recipes_load_into_trls_own_classes(trl, monkeypatch):
    """All that is stood in for is the GPU's bf16, and that vLLM is installed."""
    from accelerate.commands.config.config_args import load_config_from_file
    from peft import LoraConfig
    from trl import GRPOConfig, SFTConfig

    from reflexion_graph.training import configs

    published, lora, cpu = (
        read_recipe(RECIPES / f"{name}.yaml") for name in ("qwen3-8b", "lora-one-gpu", "cpu")
    )
    monkeypatch.setattr("transformers.training_args.is_torch_bf16_gpu_available", lambda: True)
    monkeypatch.setattr(configs, "find_spec", lambda name: None)
    with pytest.raises(MissingExtra, match=r"\[vllm\]"):
        configs.grpo_config(published)
    monkeypatch.setattr(configs, "find_spec", lambda name: True)

    config = configs.grpo_config(published)
    assert isinstance(config, GRPOConfig) and config.bf16 and config.use_vllm
    assert (config.num_generations, config.beta, config.learning_rate) == (8, 0.01, 5e-6)
    assert config.get_warmup_steps(config.max_steps) == 0.03 * 400
    assert isinstance(configs.grpo_config(lora), GRPOConfig)
    assert isinstance(configs.lora_config(lora), LoraConfig)
    assert configs.grpo_config(cpu).use_cpu and isinstance(configs.sft_config(cpu), SFTConfig)
    launch = load_config_from_file(str(RECIPES / "accelerate-zero2.yaml"))
    assert (launch.distributed_type, launch.deepspeed_config["zero_stage"]) == ("DEEPSPEED", 2)


@pytest.mark.slow
def test_two_real_steps_of_smollm2(recipe, trl):
    from huggingface_hub import snapshot_download

    try:
        model = snapshot_download(SMALL, allow_patterns=["*.json", "model.safetensors"])
    except Exception as error:
        pytest.skip(f"{SMALL} cannot be downloaded here: {type(error).__name__}")
    # Untrained, it never finds the format. The next test is the one with a gradient.
    lora = {"r": 4, "target_modules": ["v_proj"], "layers_to_transform": [29]}
    folder = train(recipe(model=model, lora=lora, grpo={"save_strategy": "no"}))
    assert [(entry["step"], entry["format_rate"]) for entry in logs("grpo")] == [(1, 0), (2, 0)]
    assert (folder / "model.safetensors").exists() and Path("out/adapter").is_dir()
    shutil.rmtree("out")


@pytest.mark.slow
def test_warm_start_outage_resume_and_use(recipe, tiny, monkeypatch, tmp_path, capsys):
    """The tiny model learns two answers by heart, and GRPO scores what it makes of four tasks."""
    save_runs(*PROBLEMS[:2])
    sft = CPU | {"max_steps": 80, "learning_rate": 5e-3, "save_strategy": "no"}
    steps = {"num_generations": 4, "per_device_train_batch_size": 16, "num_generations_eval": 1}
    steps |= {"max_completion_length": 8, "learning_rate": 1e-4, "temperature": 1.5}
    settings = {"held_out": "held-out.jsonl", "warm_start": {"runs": "runs.jsonl", "sft": sft}}
    path = recipe(grpo=steps | {"per_device_eval_batch_size": 2}, **settings)

    call = RewardFunction.__call__

    def down_at_the_second_step(self, **batch):
        if batch["trainer_state"].global_step == 1:
            raise SandboxOutage("It is down.")
        return call(self, **batch)

    with monkeypatch.context() as patch, pytest.raises(SandboxOutage):
        patch.setattr(RewardFunction, "__call__", down_at_the_second_step)
        train(path)
    before = json.loads(Path("out/held-out.json").read_text())["before"]
    assert [entry["step"] for entry in logs("grpo")] == [1] and not Path("out/model").exists()

    Path("runs.jsonl").unlink()
    folder = train(path)
    first, second = logs("grpo")
    assert (first["step"], second["step"]) == (1, 2)
    assert first["format_rate"] > 0 and 0 < first["score/last"] < 1 and first["grad_norm"] > 0
    assert {"reward/quality", "reflections", "score/first", "num_tokens"} < first.keys()
    assert differ(weights(folder), weights("out/warm-start"))
    report = json.loads(Path("out/held-out.json").read_text())
    assert report["before"] == before and report["after"]["step"] == 2
    assert "Change, task by task" in capsys.readouterr().err

    trained = weights(folder)
    shutil.rmtree(folder)
    assert not differ(weights(train(path)), trained) and len(logs("grpo")) == 2
    assert not (folder / "optimizer.pt").exists()

    pytest.importorskip("xllamacpp", reason="the 'local' extra is not installed")
    from reflexion_graph.models.local import local_model

    monkeypatch.setenv("REFLEXION_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    prompts = yaml.safe_load(Path(path).read_text())["prompts"] | {"code_checks": ""}
    model = local_model(str(folder), temperature=0, max_tokens=300, context_tokens=512, slots=1)
    graph = create_reflexion(ReflexiCoder(model), PythonTests(), strategy="once", prompts=prompts)
    task = {"prompt": PROBLEMS[0]["prompt"], "checks": ["assert f(0) in (1, 2)"]}
    result = graph.invoke({"task": task})["result"]
    assert result["passed"] and len(result["attempts"]) == 2


@pytest.mark.slow
def test_lora_leaves_an_adapter_and_a_merged_model(recipe, tiny):
    save_runs(*PROBLEMS[:2])
    warm = {"runs": "runs.jsonl", "sft": CPU | {"max_steps": 2, "learning_rate": 1e-2}}
    folder = train(recipe(lora={"r": 2}, warm_start=warm))
    adapter = json.loads(Path("out/adapter/adapter_config.json").read_text())
    assert Path(adapter["base_model_name_or_path"]).samefile("out/warm-start")
    assert weights(folder).keys() == weights(tiny).keys()
    assert differ(weights(folder), weights(tiny)) and (folder / "chat_template.jinja").exists()

    train(recipe(lora={"r": 2}, warm_start=warm, grpo={"max_steps": 3}))
    assert [entry["step"] for entry in logs("grpo")] == [1, 2, 3]


def logits(model):
    import torch

    with torch.no_grad():
        return model.eval()(torch.arange(40, 52)[None]).logits


def load(folder):
    from trl.trainer.utils import create_model_from_path

    return create_model_from_path(str(folder))


@pytest.fixture
def trained(trl, monkeypatch):
    """The logits of each stage's model as its trainer leaves it. Rewards differ, so it learns."""
    from transformers import Trainer

    found, fit, grade = [], Trainer.train, RewardFunction.__call__

    def watched(self, **options):
        fit(self, **options)
        found.append(logits(self.model))

    def rewards(self, **batch):
        return [reward + n % 2 for n, reward in enumerate(grade(self, **batch))]

    monkeypatch.setattr(Trainer, "train", watched)
    monkeypatch.setattr(RewardFunction, "__call__", rewards)
    return found


def same(one, other):
    return one.allclose(other, atol=1e-4)


FAST = {"max_steps": 1, "learning_rate": 1e-2}
WARM = {"runs": "runs.jsonl", "sft": CPU | FAST}


@pytest.mark.slow
def test_lora_on_qwen3_5_publishes_what_each_stage_trained(recipe, qwen, trained):
    """Its auto class has other names for the layers than the class that TRL trains."""
    from transformers import AutoProcessor

    save_runs(*PROBLEMS[:2])
    folder = train(recipe(model=str(qwen), lora={"r": 2}, warm_start=WARM, grpo=FAST))
    base, (warm, final) = logits(load(qwen)), trained
    assert not same(base, warm) and not same(warm, final)
    assert same(logits(load("out/warm-start")), warm) and same(logits(load(folder)), final)
    assert type(AutoProcessor.from_pretrained(folder)).__name__ == "TextProcessor"
    assert not list(folder.glob("adapter_*"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning:peft")
@pytest.mark.parametrize(
    "lora", [{"init_lora_weights": "pissa"}, {"init_lora_weights": "olora"}, {"bias": "all"}]
)
def test_an_adapter_that_vllm_refuses_is_merged_as_it_was_trained(recipe, tiny, trained, lora):
    save_runs(*PROBLEMS[:2])
    folder = train(recipe(lora={"r": 2, **lora}, warm_start=WARM, grpo=FAST))
    assert not same(logits(load(tiny)), trained[-1])
    assert same(logits(load(folder)), trained[-1])


@pytest.mark.slow
def test_a_model_whose_processor_cannot_load_is_refused(recipe, qwen):
    (qwen / "processor_config.json").write_text('{"processor_class": "Qwen3VLProcessor"}')
    with pytest.raises(InputError, match="The trainer cannot start"):
        train(recipe(model=str(qwen)))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning:peft")
def test_tied_embeddings_are_published_as_trained_or_refused(recipe, tiny, trained):
    model = load(tiny)
    model.config.tie_word_embeddings = True
    model.tie_weights()
    model.save_pretrained(tiny)
    with pytest.raises(InputError, match="tied to lm_head"):
        train(recipe(lora={"target_modules": ["embed_tokens", "v_proj"]}))
    folder = train(recipe(lora={"r": 2, "modules_to_save": ["embed_tokens"]}, grpo=FAST))
    assert same(logits(load(folder)), trained[0]) and not same(logits(load(tiny)), trained[0])


@pytest.mark.slow
def test_an_adapter_that_does_not_fit_its_base_is_never_published(recipe, tiny):
    from safetensors.torch import load_file, save_file

    path = recipe(lora={"r": 2}, grpo=FAST)
    shutil.rmtree(train(path))
    saved = "out/checkpoints/checkpoint-1/adapter_model.safetensors"
    save_file({k.replace("layers", "blocks"): v for k, v in load_file(saved).items()}, saved)
    with pytest.raises(RuntimeError, match="missing adapter keys"):
        train(path)
    assert not Path("out/model").exists()


@pytest.mark.slow
def test_a_base_model_is_published_with_its_end_of_turn(recipe, tiny):
    from transformers import AutoTokenizer, GenerationConfig

    tokenizer, model = AutoTokenizer.from_pretrained(tiny), load(tiny)
    end_of_turn, end_of_text = tokenizer.eos_token_id, tokenizer.bos_token_id
    tokenizer.add_special_tokens(
        {"eos_token": "<|im_start|>", "extra_special_tokens": ["<|im_end|>"]}
    )
    model.config.eos_token_id = model.generation_config.eos_token_id = end_of_text
    for part in (tokenizer, model):
        part.save_pretrained(tiny)
    path = recipe(lora={"r": 2}, grpo=FAST)
    for _ in ("after the training", "from its last checkpoint"):
        ends = GenerationConfig.from_pretrained(train(path)).eos_token_id
        assert ends == [end_of_text, end_of_turn]
        shutil.rmtree("out/model")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning:peft")
def test_tokens_that_a_warm_start_adds_are_published(recipe, tiny, trained):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(tiny)
    tokenizer.add_tokens(["<|new|>"])
    tokenizer.save_pretrained("template")
    save_runs(*PROBLEMS[:2])
    warm = WARM | {"sft": WARM["sft"] | {"chat_template_path": "./template"}}
    folder = train(recipe(lora={"r": 2}, warm_start=warm, grpo=FAST))
    assert same(logits(load("out/warm-start")), trained[0])
    assert same(logits(load(folder)), trained[1])


@pytest.mark.slow
def test_the_best_checkpoint_is_published_without_the_last_ones_figures(recipe, tiny, trained):
    best = {"load_best_model_at_end": True, "eval_strategy": "steps", "eval_steps": 1}
    best |= {"metric_for_best_model": "reward", "max_steps": 2}
    path = recipe(grpo=FAST | best, held_out="held-out.jsonl")
    for _ in ("after the training", "from its checkpoints"):
        assert not differ(weights(train(path)), weights("out/checkpoints/checkpoint-1"))
    assert differ(weights("out/model"), weights("out/checkpoints/checkpoint-2"))
    assert "after" not in json.loads(Path("out/held-out.json").read_text())


@pytest.mark.slow
def test_a_resume_applies_a_new_rate_schedule_and_intervals(recipe, tiny, trained):
    train(recipe(grpo={"max_steps": 2, "learning_rate": 1e-2, "save_steps": 2}))
    again = {"max_steps": 4, "learning_rate": 1e-4, "lr_scheduler_type": "constant"}
    train(recipe(grpo=again | {"save_steps": 1}))
    assert [entry["learning_rate"] for entry in logs("grpo")] == [1e-2, 5e-3, 1e-4, 1e-4]
    before, after = (weights(f"out/checkpoints/checkpoint-{step}") for step in (2, 3))
    # Adam moves a weight by about the learning rate at most.
    assert 1e-5 < max((after[name] - before[name]).abs().max() for name in before) < 2e-4

    train(recipe(grpo=again | {"max_steps": 6, "logging_steps": 2}))
    assert [entry["step"] for entry in logs("grpo")] == [1, 2, 3, 4, 6]


@pytest.mark.slow
def test_a_training_is_not_resumed_on_other_held_out_tasks(recipe, tiny):
    train(recipe(held_out="held-out.jsonl"))
    tasks, figures = Path("held-out.jsonl"), Path("out/held-out.json")
    first, saved = tasks.read_text(), figures.read_text()
    longer = recipe(held_out="held-out.jsonl", grpo={"max_steps": 3})
    tasks.write_text(first.replace("x+6", "x+9"))
    with pytest.raises(InputError, match="held-out tasks have changed"):
        train(longer)
    assert figures.read_text() == saved
    tasks.write_text(f"\n{first}")
    train(longer)
    assert json.loads(figures.read_text())["after"]["step"] == 3


@pytest.mark.slow
def test_a_change_that_no_step_is_left_to_use_is_refused(recipe, tiny):
    train(recipe())
    saved = Path("out/recipe.json").read_text()
    for name, value in (("learning_rate", 1e-3), ("max_steps", 1)):
        with pytest.raises(InputError, match=f"step 2, so the change to grpo.{name} would"):
            train(recipe(grpo={name: value}))
    assert Path("out/recipe.json").read_text() == saved
    shutil.rmtree("out/checkpoints/checkpoint-2")
    folder = train(recipe(grpo={"max_steps": 1}))
    assert not differ(weights(folder), weights("out/checkpoints/checkpoint-1"))
