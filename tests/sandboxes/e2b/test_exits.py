import signal
import subprocess
import sys

import pytest

from tests.support.e2b_server import until

pytestmark = pytest.mark.slow

START = """
import asyncio, os, signal
from reflexion_graph import E2BSandbox
signal.signal(signal.SIGINT, signal.default_int_handler)
sandbox = E2BSandbox(limits={"wall_seconds": 999})
asleep = {"program": "import time; time.sleep(999)"}
"""
FORK = """
sandbox.run({"program": ""})
if not os.fork():
    try:
        sandbox.run({"program": ""})
    except Exception as error:
        print(error)
    raise SystemExit
os.wait()
sandbox.run({"program": ""})
"""


def script(code):
    command = [sys.executable, "-c", START + code]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def test_an_error_kills_the_machines(server):
    with script("sandbox.run({'program': ''})\n1 / 0") as process:
        assert process.communicate()[0].endswith("ZeroDivisionError: division by zero\n")
    assert [box.ended for box in server.boxes] == ["killed"]


def test_an_exit_kills_them_but_a_forks_exit_does_not(server):
    with script(FORK) as process:
        assert "'spawn'" in process.communicate()[0]
    assert (process.returncode, [box.ended for box in server.boxes]) == (0, ["killed"])


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("SIGINT", "sandbox.run(asleep)"),
        ("SIGINT", "asyncio.run(sandbox.arun(asleep))"),
        ("SIGTERM", "sandbox.run(asleep)"),
        ("SIGKILL", "sandbox.run(asleep)"),
    ],
)
def test_a_signal_in_the_middle_of_a_job(server, name, code):
    number = signal.Signals[name]
    with script(code) as process:
        try:
            until(lambda: server.boxes and server.boxes[0].running)
            process.send_signal(number)
            said = process.communicate(timeout=120)[0]
        finally:
            process.kill()
    assert process.returncode == -number, said
    assert [box.ended for box in server.boxes] == ["killed" if name == "SIGINT" else None]
    assert server.alive(after=60) == []
