import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from reflexion_graph.errors import ModelOutage
from reflexion_graph.models.local import local_model, server

linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
OK = {"extra_body": {"grammar": 'root ::= "ok"'}}

# Like SmolLM3's: it asks for calls in tags, and prints only each message's text.
ASK = "{% if tools %}Call {{ tools | tojson }} within <tool_call></tool_call>.{% endif %}"
CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "Lyon"}}\n</tool_call>'
CITY = {"type": "object", "properties": {"city": {"enum": ["Lyon"]}}, "required": ["city"]}
WEATHER = {"name": "weather", "description": "The weather.", "parameters": CITY}


def running(model):
    return server.server_for(model._settings).running()


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_threads_and_model_objects_share_one_server(tiny, monkeypatch):
    launches, launch = [], server._launch
    monkeypatch.setattr(server, "_launch", lambda *args: launches.append(1) or launch(*args))
    models = [local_model(str(tiny), temperature=i / 10) for i in range(6)]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda model: model.invoke("x", **OK).text, models)) == ["ok"] * 6
    assert len(launches) == 1


def test_the_event_loop_runs_while_the_server_starts(tiny, monkeypatch):
    starting, looped, launch = threading.Event(), threading.Event(), server._launch

    def launch_once_the_loop_has_run(*args):
        starting.set()
        assert looped.wait(60)
        return launch(*args)

    async def main():
        call = asyncio.ensure_future(local_model(str(tiny)).ainvoke("x", **OK))
        while not starting.is_set():
            await asyncio.sleep(0.01)
        looped.set()
        return await call

    monkeypatch.setattr(server, "_launch", launch_once_the_loop_has_run)
    assert asyncio.run(main()).text == "ok"


def test_a_dead_server_is_started_again(tiny):
    model = local_model(str(tiny))
    model.start()
    process = running(model).process
    process.kill()
    process.wait()
    assert model.invoke("x", **OK).text == "ok"


def test_changed_weights_replace_the_server(tiny):
    from tests.support.tiny_model import save_tiny_model

    before = local_model(str(tiny))
    before.start()
    old = running(before)
    save_tiny_model(tiny, seed=1, dtype="BF16")
    assert local_model(str(tiny)).invoke("x", **OK).text == before.invoke("x", **OK).text == "ok"
    assert old.process.poll() is not None
    assert running(before).gguf != old.gguf


@linux
def test_it_is_on_loopback_and_needs_a_key_that_shows_nowhere(tiny):
    model = local_model(str(tiny))
    model.invoke("x", **OK)
    live = running(model)
    assert live.url.startswith("http://127.0.0.1:")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError, match="401"):
        direct.open(f"{live.url}/chat/completions", b"{}")
    for place in ("cmdline", "environ", "fd/2"):
        assert live.key.encode() not in Path(f"/proc/{live.process.pid}/{place}").read_bytes()
    assert live.key not in f"{live!r} {model!r} {model.to_json()}"


def test_a_failed_start_names_the_cause(tmp_path):
    broken = tmp_path / "broken.gguf"
    broken.write_bytes(b"GGUF" + b"\xff" * 100)
    with pytest.raises(ModelOutage, match=r"(?s)broken\.gguf: exit status 1.*failed to read"):
        local_model(str(broken)).invoke("x")


PARENT = """
import os, signal, sys
from reflexion_graph.models.local import server, source
signal.signal(signal.SIGINT, signal.default_int_handler)
running = server.server_for(server.ServerSettings(source.parse(sys.argv[1]), 256, 1, False)).start()
pid = running.process.pid
if sys.argv[2] == "kill" and os.fork() == 0:  # a worker that inherits the server's pipe
    sys.stdin.read()
    os._exit(0)
try:
    print(pid, flush=True)
    sys.stdin.readline()
except KeyboardInterrupt:
    print("ok" if os.getpgid(pid) != os.getpgid(0) and running.process.poll() is None else "hit")
    sys.exit(130)
raise RuntimeError("the parent failed")
"""


@linux
@pytest.mark.parametrize("ending", ["error", "ctrl-c", "kill"])
@pytest.mark.slow
def test_the_server_ends_with_its_parent(tiny, ending):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-c", PARENT, str(tiny), ending]
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as parent:
        pid = int(parent.stdout.readline())
        assert alive(pid)
        if ending == "kill":
            parent.kill()
            deadline = time.monotonic() + 60
            while alive(pid) and time.monotonic() < deadline:
                time.sleep(0.05)
        elif ending == "ctrl-c":
            os.killpg(parent.pid, signal.SIGINT)  # as a terminal does
            assert parent.wait(120) == 130
            assert parent.stdout.read() == "ok\n"
            assert "Traceback" not in parent.stderr.read()
        else:
            assert "the parent failed" in parent.communicate("\n", 120)[1]
        assert not alive(pid)


@pytest.fixture
def model(tiny):
    template = tiny / "chat_template.jinja"
    template.write_text(ASK + template.read_text())
    return local_model(str(tiny), temperature=0, max_tokens=200)


def test_a_call_comes_back_parsed(model, tiny):
    # Random weights can write a call if it is one token (261); <|im_end|> (258) follows.
    tokenizer = json.loads((tiny / "tokenizer.json").read_text())
    tokenizer["added_tokens"].append({"id": 261, "content": CALL, "special": False})
    (tiny / "tokenizer.json").write_text(json.dumps(tokenizer))
    eager = {"logit_bias": [[261, 20], [258, 40]]}
    reply = model.bind_tools([WEATHER], tool_choice="required").invoke("x", extra_body=eager)
    assert [(c["name"], c["args"]) for c in reply.tool_calls] == [("weather", {"city": "Lyon"})]
    assert "<tool_call>" not in reply.text


def test_earlier_calls_stay_in_the_prompt(model):
    call = {"name": "weather", "args": {"city": "Lyon"}, "id": "1"}
    history = [
        HumanMessage("x"),
        AIMessage("I will look.", tool_calls=[call]),
        ToolMessage("fog", tool_call_id="1"),
    ]
    model.start()
    url = str(model.root_client.base_url.copy_with(path="/apply-template"))
    body = model._get_request_payload(history)
    prompt = json.loads(model.root_client.post(url, body=body, cast_to=str))["prompt"]
    assert f"assistant\nI will look.\n{CALL}<|im_end|>" in prompt
