import json
from importlib.util import find_spec

import pytest
import yaml

from tests.support.training import CPU, PROBLEMS

# With these as single tokens, a tiny model learns a trajectory in a moment.
_OPEN, _CLOSE = "<answer>\n```python\ndef f(x): return x+", "\n```\n</answer>"
_REFLECTION = "<reflection>\nSTATUS: OPTIMIZATION_ONLY\nIt is correct.\n</reflection>"
PHRASES = [f"<think></think>\n{_OPEN}", f"{_CLOSE}\n{_REFLECTION}\n{_OPEN}", _CLOSE]


@pytest.fixture(scope="session")
def trl():
    if not all(map(find_spec, ("trl", "peft", "torch"))):
        pytest.skip("the 'train' extra is not installed")
    import torch

    torch.set_num_threads(1)


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    """Writes a recipe and its data into the working folder, which is empty until then."""
    monkeypatch.chdir(tmp_path)
    for name, rows in (("train", PROBLEMS[:4]), ("held-out", PROBLEMS[4:])):
        (tmp_path / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    def write(grpo=None, **changes):
        steps = {"max_steps": 2, "num_generations": 2, "per_device_train_batch_size": 2}
        steps |= {"max_completion_length": 4, "logging_steps": 1, "save_steps": 1}
        document = {"model": "./tiny", "data": "train.jsonl", "output": "out"}
        document |= {"prompts": {"reflexicoder": "Reflect.", "code_format": "", "code_names": ""}}
        document |= {"grpo": CPU | steps | (grpo or {}), **changes}
        (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(document))
        return "recipe.yaml"

    return write


@pytest.fixture
def tiny(trl, tmp_path):
    """A one-layer Llama with random weights and a tokenizer of bytes and phrases, in ./tiny."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast, set_seed

    from tests.support.tiny_model import TEMPLATE

    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "ab"]
    core = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, [("a", "b")]))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<|im_start|>", eos_token="<|im_end|>"
    )
    tokenizer.add_tokens(PHRASES)
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(tmp_path / "tiny")
    set_seed(0)
    size = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2}
    ends = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    layout = LlamaConfig(vocab_size=len(tokenizer), num_hidden_layers=1, **size, **ends)
    LlamaForCausalLM(layout).save_pretrained(tmp_path / "tiny")
    return tmp_path / "tiny"


@pytest.fixture
def qwen(tiny, tmp_path, monkeypatch):
    """A Qwen3.5 with random weights: both kinds of layer, a vision tower, `tiny`'s tokenizer."""
    import transformers

    folder, tokenizer = tmp_path / "qwen", transformers.AutoTokenizer.from_pretrained(tiny)
    # Read from this folder, the tokenizer gains Qwen's own special tokens.
    text = {"vocab_size": len(tokenizer) + 16, "eos_token_id": tokenizer.eos_token_id}
    text |= {"hidden_size": 32, "intermediate_size": 32, "head_dim": 32}
    text |= {"num_attention_heads": 2, "num_key_value_heads": 1}
    text |= {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]}
    text |= {"linear_key_head_dim": 8, "linear_num_key_heads": 1}
    text |= {"linear_value_head_dim": 8, "linear_num_value_heads": 2}
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
    vision |= {"out_hidden_size": 32, "num_position_embeddings": 4}
    layout = transformers.Qwen3_5Config(text_config=text, vision_config=vision)
    transformers.Qwen3_5ForConditionalGeneration(layout).save_pretrained(folder)

    class TextProcessor(transformers.ProcessorMixin):
        """Stands in for Qwen's own processor, which needs torchvision."""

        def __init__(self, tokenizer, chat_template=None):
            super().__init__(tokenizer, chat_template=chat_template)

        def __call__(self, text, **options):
            return super().__call__(text=[text] if isinstance(text, str) else text, **options)

    registry = transformers.PROCESSOR_MAPPING._extra_content
    monkeypatch.setitem(registry, transformers.PreTrainedConfig, TextProcessor)
    TextProcessor(tokenizer, tokenizer.chat_template).save_pretrained(folder)
    return folder
