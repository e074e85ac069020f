import base64
import json

import pytest

from reflexion_graph import InputError, create_reflexion
from reflexion_graph.bench import bench
from reflexion_graph.testing import ScriptedModel
from reflexion_graph.training import export

PNG = b"\x89PNG\r\n\x1a\n"
CHAT = [["user", "I am Ada."], ["assistant", "Hello."], ["user", "Who am I?"]]


def names_ada(task, draft):
    return "Ada" in draft.text


def test_a_row_may_be_a_conversation_and_its_export_keeps_it(tmp_path):
    (data := tmp_path / "chats.jsonl").write_text(json.dumps({"id": "a", "messages": CHAT}))
    model = ScriptedModel(lambda prompt: "Ada" if "I am Ada" in prompt else "Nobody")
    assert bench(data, model, evaluator=names_ada, out=tmp_path / "out").row().pass_at_1.value == 1
    [row] = export(tmp_path / "out").rows
    assert [[m["role"], m["content"]] for m in row["prompt"]] == CHAT


def test_another_history_is_another_data_set(tmp_path):
    options = {"evaluator": names_ada, "out": tmp_path, "resume": True}
    bench([{"messages": CHAT}], lambda brief: "Ada", **options)
    with pytest.raises(InputError, match="other contents"):
        bench([{"messages": CHAT[2:]}], lambda brief: "Ada", **options)


def test_a_scan_alone_is_a_task(run):
    scan = {"type": "image", "mime_type": "image/png", "base64": base64.b64encode(PNG).decode()}
    model = ScriptedModel(["Ada"])
    assert run(create_reflexion(model, names_ada), {"messages": [("user", [scan])]})["passed"]
    assert model.requests[0][0].content[0] == scan
