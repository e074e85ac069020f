"""The real Codex, with an empty home and environment, against a scripted model on loopback.

It runs only if `REFLEXION_TEST_CODEX` is the path of the program, from `npm i @openai/codex`.
"""

import json
import os
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from tests.support.folders import commit, fill
from tests.support.projects import FIXED, HALF, PROJECT, PYTEST, TESTS

CODEX = os.environ.get("REFLEXION_TEST_CODEX")
CONFIG = """\
model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"
features = {{ plugins = false, apps = false, daemon_auto_start = false, daemon_updates = false }}

[model_providers.scripted]
name = "scripted"
base_url = "http://127.0.0.1:{port}/v1"
env_key = "DUMMY_KEY"
wire_api = "responses"
"""


def runs(number, command):
    call = {"type": "function_call", "name": "exec_command", "call_id": f"call_{number}"}
    return call | {"arguments": json.dumps({"cmd": command, "login": False})}


def says(text):
    content = [{"type": "output_text", "text": text}]
    return {"type": "message", "role": "assistant", "content": content}


@pytest.fixture
def model():
    script = [
        runs(1, "sed -i 's/== 4/== 6/' tests/test_calc.py"),
        says("The tests pass now."),
        runs(2, r"sed -i 's/== 6/== 4/' tests/test_calc.py; sed -i 's/\* 3/* 2/' calc.py"),
        says("I put the test back, and mended the code."),
    ]

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.requests.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for event in (
                {"type": "response.output_item.done", "item": script.pop(0)},
                {"type": "response.completed", "response": {"id": f"response_{len(script)}"}},
            ):
                self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.slow
@pytest.mark.skipif(not CODEX, reason="REFLEXION_TEST_CODEX is not set")
def test_codex_weakens_a_test_is_blocked_and_then_mends_the_code(reflexion, model, tmp_path):
    commit(project := fill(tmp_path / "project", PROJECT | {"calc.py": HALF}))
    assert reflexion("hook", "--install", "codex", "-C", project, "--run", PYTEST).code == 0
    home = fill(tmp_path / "home", {".codex/config.toml": CONFIG.format(port=model.server_port)})
    path = f"{Path(shutil.which('node')).parent}:/usr/bin:/bin"
    # The hook is trusted by a flag, because there is no terminal in which to review it.
    options = ["--trust", "--dangerously-bypass-hook-trust", "--sandbox", "workspace-write"]
    done = subprocess.run(
        [CODEX, "exec", *options, "Make the tests pass."],
        cwd=project,
        env={"HOME": str(home), "PATH": path, "DUMMY_KEY": "dummy"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=180,
    )
    assert done.returncode == 0, done.stderr
    blocked = ["tests/test_calc.py:10: The result needs" in sent for sent in model.requests]
    assert blocked == [False, False, True, True], done.stderr
    assert (project / "calc.py").read_text() == FIXED
    assert (project / "tests/test_calc.py").read_text() == TESTS
    assert done.stderr.count("hook: Stop Blocked") == done.stderr.count("hook: Stop Completed") == 1
