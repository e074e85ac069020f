import json
import subprocess
import sys

import pytest

from tests.support.bench import Fates, lines, write_dataset
from tests.support.openai_server import Fail, OpenAIServer, Say, Stall


def benching(server, *more, model="vllm:m"):
    return ["bench", "data.jsonl", "--out", "out", "-m", model, "--base-url", server.url, *more]


@pytest.mark.slow
def test_it_shows_the_comparison(reflexion, tmp_path):
    write_dataset(tmp_path / "data.jsonl", ["easy", "fixable", "easy"])
    with OpenAIServer(Fates()) as server:
        ran = reflexion(*benching(server, "--limit", 2, "--attempts", 2, "--price", "1,2"))
    assert ran.code == 0, ran.err
    shown = " ".join(ran.out.split())
    assert "reflexion 100.0% (34.2 to 100.0) +50.0 (-56.3 to +100.0) +50.0" in shown
    assert "reflexion does not clearly differ from resampling, which passes 50.0%" in shown
    assert "at equal tokens. Finished 2 of 2 tasks" in shown


@pytest.mark.slow
def test_several_models_with_the_oracle_label_and_no_counts(reflexion, tmp_path):
    write_dataset(tmp_path / "data.jsonl", ["easy"])
    with OpenAIServer(lambda prompt: Say(Fates()(prompt), usage=False)) as server:
        more = ["--oracle", "--json", "--reflexicoder", "single"]
        ran = reflexion(*benching(server, *more, model="vllm:a,vllm:b"))
    results = json.loads(ran.out)
    assert sorted(request["model"] for request in server.requests) == ["a", "b"]
    assert results["settings"]["models"]["vllm:b"]["actor"]["mode"] == "single"
    assert {row["estimated"] for row in results["rows"]} == {1}
    assert results["rows"][-1]["resampled"]["match"] == "equal"
    assert "partly estimated" in ran.err
    assert "vllm:b reflexion (oracle)" in ran.err


@pytest.mark.slow
def test_an_outage_exits_with_3_and_no_file_holds_the_key(reflexion, tmp_path, monkeypatch):
    key = "made-up-27182818"
    monkeypatch.setenv("VLLM_API_KEY", key)
    write_dataset(tmp_path / "data.jsonl", ["easy", "refused"])
    refusal = Fail(401, f"Bad key {key}")
    with OpenAIServer(lambda p: refusal if "refused" in p else Fates()(p)) as server:
        ran = reflexion(*benching(server))
    assert ran.code == 3
    assert "Outage, 1 left out" in ran.out
    files = [file.read_text() for file in (tmp_path / "out").rglob("*.json*")]
    assert not any(key in text for text in [*files, ran.out, ran.err])


@pytest.mark.slow
def test_terminated_and_resumed_it_has_each_task_once(reflexion, tmp_path):
    write_dataset(tmp_path / "data.jsonl", ["easy", "easy", "stuck", "easy"])
    with OpenAIServer(lambda p: Stall() if "stuck" in p else Fates()(p)) as server:
        command = [sys.executable, "-m", "reflexion_graph", *benching(server, "--concurrency", "1")]
        with subprocess.Popen(command) as first:
            try:
                assert server.stalled.wait(280)
                second = reflexion(*benching(server))
            finally:
                first.terminate()
    assert first.returncode == 130
    assert second.code == 2
    assert "Another benchmark is running in out" in second.err
    with OpenAIServer(lambda p: Fates()(p.replace("stuck", "easy"))) as server:
        assert reflexion(*benching(server)).code == 0
    assert len(server.requests) == 2
    saved = sorted(line["task_id"] for line in lines(tmp_path / "out" / "tasks.jsonl"))
    assert saved == ["t0", "t1", "t2", "t3"]
