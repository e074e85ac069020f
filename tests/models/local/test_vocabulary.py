import json
from pathlib import Path

import pytest

from reflexion_graph import dual
from reflexion_graph.errors import InputError
from reflexion_graph.models.local import local_model
from tests.support.tokenizer import load_tokenizer

TEXTS = [
    Path(dual.__file__).read_text(),
    "x =   1\n    22\r\n\tI'LL don't 3.14159  \n\n  ",
    "naïve é 日本語 🙂👩‍👩‍👧 ½ ٣ Привет",
    "<|im_start|>user\nhi<|im_end|>",
]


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
