import pytest

from reflexion_graph import InputError
from reflexion_graph.bench import bench
from reflexion_graph.datasets import score
from reflexion_graph.testing import ScriptedModel

pytestmark = pytest.mark.slow

TASKS = """
- prompt: Write a script that prints twice its argument.
  checks:
    - {command: "! ls hidden.sh && test $(sh twice.sh 2) = 4", write: twice.sh}
  hidden_checks:
    - {command: sh hidden.sh, write: twice.sh, files: [hidden.sh]}
- prompt: Do the same.
  hidden_checks:
    - {command: sh hidden.sh, write: twice.sh, files: [hidden.sh]}
"""
RIGHT = "echo $(($1 * 2))"


@pytest.fixture
def tasks(tmp_path):
    (tmp_path / "hidden.sh").write_text("test $(sh twice.sh 31337) = 62674\n")
    (path := tmp_path / "tasks.yaml").write_text(TASKS)
    return path


def test_score(tasks):
    samples = [
        {"task_id": 0, "solution": RIGHT},
        {"task_id": 0, "completion": "echo 4"},
        {"task_id": 1, "reply": f"Like so:\n```sh\n{RIGHT}\n```"},
        {"task_id": 1, "reply": ""},
    ]
    statuses = [grade.status for grade in score(tasks, samples).grades]
    assert statuses == ["passed", "failed", "passed", "no_code"]


def test_bench(tasks, tmp_path):
    model, out = ScriptedModel(lambda prompt: f"```sh\n{RIGHT}\n```"), tmp_path / "out"
    bench(tasks, model, out=out, strategies="self-debug")
    assert score(tasks, out / "samples/scripted_self-debug.jsonl").passed == 2
    assert all("twice.sh" in prompt and "31337" not in prompt for prompt in model.prompts)


def test_a_command_that_cannot_start_is_refused_before_any_token(tasks, tmp_path):
    tasks.write_text(TASKS.replace("sh hidden.sh", "no-such-compiler twice.sh"))
    model = ScriptedModel([])
    with pytest.raises(InputError, match=r"Task 0.*no-such-compiler"):
        bench(tasks, model, out=tmp_path / "out")
    assert not model.requests
