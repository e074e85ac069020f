"""The command as a process of its own: signals, and a real terminal."""

import json
import os
import select
import signal
import subprocess
import sys

import pytest

from tests.cli.scripts import HALF_RIGHT, fenced, solving
from tests.support.openai_server import OpenAIServer, Say, Stall

pty = pytest.importorskip("pty")

COMMAND = [sys.executable, "-m", "reflexion_graph"]
REFLECTING = ["--strategy", "reflexion"]


def accept_ctrl_c():
    """A shell starts background jobs, and so perhaps these tests, with SIGINT ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_a_model_call_shows_and_saves_the_best(tmp_path, number):
    with OpenAIServer([fenced(HALF_RIGHT), Stall()]) as server:
        process = subprocess.Popen(
            [*COMMAND, *solving(server, *REFLECTING, "--out", str(tmp_path / "run.json"))],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=accept_ctrl_c,
        )
        try:
            assert server.stalled.wait(120)
            process.send_signal(number)
            out, err = process.communicate(timeout=60)  # the server never answers
        finally:
            process.kill()
    saved = json.loads((tmp_path / "run.json").read_text())
    assert (process.returncode, err) == (130, "")
    assert f"\n{HALF_RIGHT}\n" in out
    assert out.splitlines()[-1].startswith("1 attempt, about ")
    assert (saved["stop_reason"], saved["score"]) == ("interrupted", 0.5)
    roles = saved["usage"]["by_role"]
    assert roles["actor"]["total_tokens"] > 0
    assert (roles["reflector"]["calls"], roles["reflector"]["total_tokens"]) == (1, None)


@pytest.mark.slow
def test_a_terminal_shows_tokens_as_they_come_and_obeys_none_of_them():
    tricks = "\x1b]0;title\x07 \x1b[2J \x9b31m [bold red]x[/] [/oops] :smile:"
    script = [fenced(f"{HALF_RIGHT}  # {tricks}"), Say(f"{tricks} so-far", then="stall")]
    ours, theirs = pty.openpty()
    with OpenAIServer(script) as server:
        process = subprocess.Popen(
            [*COMMAND, *solving(server, *REFLECTING)],
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            env={**os.environ, "TERM": "xterm-256color", "COLUMNS": "120", "LINES": "40"},
            preexec_fn=accept_ctrl_c,
        )
        try:
            seen = read_until(ours, b"so-far")
            process.send_signal(signal.SIGINT)
            seen += read_until(ours, b"Stop reason: interrupted")
            assert process.wait(60) == 130
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
    screen = seen.decode(errors="replace")
    assert "Reflecting on attempt 1" in screen
    assert r"\x1b]0;title\x07 \x1b[2J \x9b31m [bold red]x[/] [/oops] :smile:" in screen
    assert not [code for code in ("\x1b]", "\x07", "\x1b[2J", "\x9b") if code in screen]
    assert screen.rindex("\x1b[?25h") > screen.rindex("\x1b[?25l")  # the cursor is back


def read_until(terminal, wanted):
    seen = b""
    while wanted not in seen:
        assert select.select([terminal], [], [], 120)[0], seen
        seen += os.read(terminal, 65536)
    return seen
