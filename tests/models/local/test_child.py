"""The machine's own llama-server: when it is chosen, and that it ends with us."""

import json
import os
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from reflexion_graph.errors import ModelOutage
from reflexion_graph.models.local import local_model, server
from tests.models.local.test_server import OK, alive, running

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

PROGRAM = """#!{python}
import json, os, sys, time
arguments = sys.argv[1:]
if arguments[arguments.index("--model") + 1] == os.devnull:
    sys.exit({report!r})
key = open(arguments[arguments.index("--api-key-file") + 1]).read()
with open({record!r}, "w") as record:
    json.dump(dict(pid=os.getpid(), key=key, arguments=arguments, env=dict(os.environ)), record)
print("main: server is listening on http://127.0.0.1:1", file=sys.stderr, flush=True)
time.sleep(120)
"""


@pytest.fixture
def on_path(tmp_path, monkeypatch):
    """Put a stand-in on PATH. Its report is made from that of the bundled server."""

    def put(report):
        import xllamacpp

        program, record = tmp_path / "bin" / "llama-server", tmp_path / "record.json"
        program.parent.mkdir()
        said = report.format(ours=xllamacpp.get_system_info())
        program.write_text(PROGRAM.format(python=sys.executable, report=said, record=str(record)))
        program.chmod(0o755)
        monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")
        monkeypatch.delenv("REFLEXION_LLAMA_SERVER")
        return record

    return put


def gone(pid):
    deadline = time.monotonic() + 30
    while alive(pid) and time.monotonic() < deadline:
        time.sleep(0.02)
    return not alive(pid)


@pytest.mark.parametrize(
    ("report", "used"),
    [
        ("system_info: n_threads = 1 | {ours}AVX1024 = 1 | ", True),
        ("system_info: n_threads = 2 | CUDA : ARCHS = 900 | {ours}", True),
        ("system_info: n_threads = 1 | {ours}", False),
        ("system_info: n_threads = 2 | CPU : SSE3 = 1 | LLAMAFILE = 1 | REPACK = 1 | ", False),
        ("error: invalid argument: --spec-type", False),
    ],
    ids=["more instructions", "a GPU", "the same", "no vector instructions", "too old"],
)
def test_it_is_used_only_if_built_for_more_of_the_hardware(tiny, on_path, report, used):
    record, model = on_path(report), local_model(str(tiny))
    model.start()
    assert record.exists() == used
    assert used or model.invoke("x", **OK).text == "ok"


@pytest.mark.parametrize("ending", ["stop", "kill", "crash"])
def test_it_keeps_the_key_private_and_ends_with_its_process(tiny, on_path, monkeypatch, ending):
    monkeypatch.setenv("LLAMA_ARG_TOOLS", "all")
    record, model = on_path("{ours}AVX1024 = 1 | "), local_model(str(tiny))
    model.start()
    seen, live = json.loads(record.read_text()), running(model)
    assert seen.pop("key") == live.key
    assert live.key not in str(seen)
    assert "LLAMA_ARG_TOOLS" not in seen["env"]
    assert not Path(seen["arguments"][-1]).exists()
    if ending == "stop":
        server.server_for(model._settings).stop()
    elif ending == "kill":
        live.process.kill()
    else:
        [child] = (
            Path(f"/proc/{live.process.pid}/task/{live.process.pid}/children").read_text().split()
        )
        os.kill(int(child), 9)
    assert gone(seen["pid"])
    assert live.process.wait(30) is not None


def test_a_named_program_that_is_missing_is_an_error(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("REFLEXION_LLAMA_SERVER", str(tmp_path / "no-such-server"))
    with pytest.raises(ModelOutage, match="no-such-server"):
        local_model(str(tiny)).start()


@pytest.mark.skipif("REFLEXION_TEST_LLAMA_SERVER" not in os.environ, reason="no llama-server named")
def test_a_real_one_answers_behind_its_key(tiny, monkeypatch):
    monkeypatch.setenv("REFLEXION_LLAMA_SERVER", os.environ["REFLEXION_TEST_LLAMA_SERVER"])
    model = local_model(str(tiny))
    reply = model.invoke("x", **OK)
    assert (reply.text, reply.response_metadata["model_name"]) == ("ok", "local:tiny")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError, match="401"):
        direct.open(f"{running(model).url}/chat/completions", b"{}")
