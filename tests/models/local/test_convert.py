# ruff: noqa: E402
import json
from pathlib import Path

import pytest

from reflexion_graph import dual
from reflexion_graph.errors import InputError
from reflexion_graph.models.local import local_model
from tests.support.tokenizer import load_tokenizer

gguf = pytest.importorskip("gguf", reason="the 'local' extra is not installed")

import numpy as np

from reflexion_graph.models.local import convert
from reflexion_graph.models.local.cache import gguf_for
from tests.support.tiny_model import (
    TEMPLATE,
    save_tensors,
    save_tiny_model,
    tiny_weights,
)

TEXTS = [
    Path(dual.__file__).read_text(),
    "x =   1\n    22\r\n\tI'LL don't 3.14159  \n\n  ",
    "naïve é 日本語 🙂👩‍👩‍👧 ½ ٣ Привет",
    "<|im_start|>user\nhi<|im_end|>",
]


def tensors(folder):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(gguf_for(folder)).tensors}


def values(tensor):
    return gguf.dequantize(tensor.data, tensor.tensor_type)


@pytest.mark.parametrize("dtype", ["F32", "F16", "BF16"])
def test_weights_keep_their_values_and_heads_are_interleaved(tiny, dtype):
    found, weights = tensors(save_tiny_model(tiny, dtype=dtype)), tiny_weights()
    embedding = weights["model.embed_tokens.weight"]
    np.testing.assert_allclose(values(found["token_embd.weight"]), embedding, atol=0.005)
    order = [head + half + i for head in (0, 32) for i in range(16) for half in (0, 16)]
    keys = weights["model.layers.0.self_attn.k_proj.weight"]
    np.testing.assert_allclose(values(found["blk.0.attn_k.weight"]), keys[order], atol=0.005)


@pytest.mark.parametrize("config", [{}, {"rope_parameters": None, "rope_theta": 12345}])
def test_settings_of_transformers_4_and_5_are_read(tiny, config):
    fields = gguf.GGUFReader(gguf_for(save_tiny_model(tiny, **config))).fields
    assert fields["llama.rope.freq_base"].contents() == 12345
    assert fields["tokenizer.chat_template"].contents() == TEMPLATE
    assert fields["tokenizer.ggml.eos_token_id"].contents() == 258


def test_llama3_rope_scaling_equals_that_of_transformers(tiny):
    rope = {"rope_type": "llama3", "rope_theta": 1e5, "original_max_position_embeddings": 256}
    rope |= {"factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
    found = tensors(save_tiny_model(tiny, rope_parameters=rope))["rope_freqs.weight"]
    np.testing.assert_allclose(found.data, [1] * 4 + [1.993639, 6.299001] + [8] * 10, rtol=1e-5)


def test_only_a_large_models_layers_get_four_bits(tiny, monkeypatch):
    assert {t.tensor_type.name for t in tensors(tiny).values()} == {"F32", "Q8_0"}
    monkeypatch.setattr(convert, "_FOUR_BITS_FROM", 1000)
    found = tensors(save_tiny_model(tiny, dtype="BF16"))
    assert found["blk.0.ffn_up.weight"].tensor_type.name == "Q4_0"
    assert found["token_embd.weight"].tensor_type.name == "Q8_0"


def test_shards_are_joined(tiny):
    (tiny / "model.safetensors").unlink()
    places = {}
    for i, (name, weight) in enumerate(tiny_weights().items()):
        places[name] = f"model-{i}.safetensors"
        save_tensors(tiny / places[name], {name: weight})
    (tiny / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    assert len(tensors(tiny)) == len(places)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"model_type": "gpt2"}, "family 'gpt2'"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "RoPE scaling of type 'yarn'"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"model_type": "smollm3", "no_rope_layers": [0]}, "no_rope_layers"),
        ({"vocab_size": 100}, "more tokens than the model"),
    ],
)
def test_what_would_come_out_wrong_is_refused(tiny, config, cause):
    with pytest.raises(InputError, match=cause):
        gguf_for(save_tiny_model(tiny, **config))


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("model.safetensors", lambda data: data[:-1], "is cut short"),
        ("model.safetensors", lambda data: b"version https://git-lfs", "is not a safetensors"),
        ("config.json", lambda data: data[:-1], "is not valid JSON: .* line 1"),
        ("tokenizer.json", None, "is missing"),
    ],
)
def test_a_damaged_file_is_named(tiny, name, damage, cause):
    path = tiny / name
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    with pytest.raises(InputError, match=f"{name} {cause}"):
        gguf_for(tiny)


@pytest.mark.slow
def test_tokens_equal_those_of_the_tokenizers_library(small, small_weights):
    reference = load_tokenizer(f"{small_weights}/tokenizer.json")
    small.start()
    url = str(small.root_client.base_url.copy_with(path="/tokenize"))
    for text in TEXTS:
        body = {"content": text, "add_special": True}
        answer = json.loads(small.root_client.post(url, body=body, cast_to=str))
        assert answer["tokens"] == list(reference.encode(text).ids)


@pytest.mark.parametrize(
    "change", [{"pre_tokenizer": {"type": "Metaspace"}}, {"normalizer": {"type": "NFC"}}]
)
def test_a_tokenizer_that_would_come_out_wrong_is_refused(tiny, change):
    path = tiny / "tokenizer.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=r"tokenizer is not .* use a GGUF"):
        local_model(str(tiny)).start()
