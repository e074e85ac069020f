import os
import socket
import time
from contextlib import closing

import pytest

from reflexion_graph import Budget, InputError, LocalSandbox, SandboxOutage, create_reflexion
from reflexion_graph.episodes import EpisodeOutcome, PythonSession, ReAct
from reflexion_graph.evaluators import ExactMatch
from reflexion_graph.sandboxes import Sandbox
from reflexion_graph.testing import ScriptedModel
from tests.support.episodes import observations
from tests.support.kernels import processes

pytestmark = pytest.mark.slow


def session_of(portable=False, **limits):
    if not (portable or LocalSandbox.can_confine()):
        pytest.skip("this kernel cannot confine programs")
    sandbox = LocalSandbox(limits=limits, portable=portable, allow_unconfined=portable)
    return closing(PythonSession(sandbox))


@pytest.fixture(params=[False, True], ids=["confined", "portable"])
def portable(request):
    return request.param


def test_state_lasts_and_nothing_is_run_twice(portable):
    with session_of(portable) as session:
        assert (
            session.step("import os\nsalt = os.urandom(8).hex()\nprint(1, file=open('f', 'a'))")
            == ""
        )
        assert session.step("salt") == session.step("salt") != ""
        assert session.step("print('é', end='')\nopen('f').read()") == "é'1\\n'"
        session.reset()
        assert "NameError" in session.step("salt")
        assert session.step("import os; os.listdir()") == "[]"


def test_errors_are_shown_and_cost_no_state():
    with session_of(memory_mb=200) as session:
        session.step("x = 7\ndef half(n):\n    return n / 0")
        shown = session.step("print('before')\nhalf(x)")
        assert shown.startswith('before\n  File "<step 2>", line 2')
        assert "return n / 0" in shown
        assert shown.endswith("ZeroDivisionError: division by zero")
        for code, error in [
            ("def (", "SyntaxError"),
            ("raise SystemExit(3)", "SystemExit: 3"),
            ("input()", "EOFError"),
            ("bytearray(1 << 30)", "MemoryError"),
            ("def f(): f()\nf()", "RecursionError"),
            ("import sys; print('warned', file=sys.stderr)", "warned"),
        ]:
            assert error in session.step(code)
        assert session.step("import os; os.mkdir('d'); os.chdir('d'); os.fork() and None") in "0"
        assert session.step("x").endswith("7")


def test_an_endless_loop_is_stopped_and_the_state_is_kept(portable):
    with session_of(portable, seconds=0.3, wall_seconds=60) as session:
        shown = session.step("x = 7\ntry:\n    while True: abs(1)\nexcept Exception: pass")
        assert shown.endswith("\nTimeLimit: the step was stopped after 0.3 s of CPU time")
        assert session.step("x") == "7"


# The loop is in a function: CPython can place a signal at a loop's jump outside the `try` round it.
SWALLOWS = """\
def spin():
    while True: abs(1)
try: spin()
except BaseException: spin()"""


@pytest.mark.parametrize(
    ("code", "limits", "cause"),
    [
        (SWALLOWS, {"seconds": 0.2, "wall_seconds": 60}, "ran out of time"),
        ("import time; time.sleep(600)", {"wall_seconds": 1}, "ran out of time"),
        ("import ctypes; ctypes.string_at(0)", {}, "crashed"),
        ("import os; os._exit(4)", {}, "exited with code 4"),
        ("while True: print('x' * 999)", {"output_mb": 0.1}, "printed too much"),
    ],
)
def test_a_step_that_ends_the_process_is_an_observation(code, limits, cause):
    with session_of(**limits) as session:
        shown = session.step(f"x = 7\nprint('began')\n{code}")
        assert shown.startswith("began\n")
        assert f"Python {cause}, and was restarted" in shown
        assert "NameError" in session.step("x")


def test_the_limits_are_for_each_step_and_waiting_is_free(portable):
    with session_of(portable, wall_seconds=1, output_mb=0.1) as session:
        session.step("x = 7")
        time.sleep(1.5)
        assert [len(session.step("print('x' * 60_000)")) for _ in range(3)] == [60_000] * 3
        assert session.step("x") == "7"


def test_it_is_confined(tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "secret")
    (tmp_path / "private").write_text("secret")
    with session_of() as session:
        read = session.step(f"open({str(tmp_path / 'private')!r}).read()")
        assert "PermissionError" in read or "FileNotFoundError" in read
        with socket.create_server(("127.0.0.1", 0)) as listener:
            sent = session.step(
                f"import socket; socket.create_connection({listener.getsockname()})"
            )
        assert "PermissionError" in sent or "ConnectionRefusedError" in sent
        assert session.step("import os; 'SOME_API_KEY' in os.environ") == "False"


def test_closing_leaves_no_process_or_folder(portable):
    with session_of(portable) as session:
        folder = session.step("import os; print(os.getcwd())")
        pids = processes(folder)
    assert pids and not os.path.exists(folder)
    for pid in pids:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def test_a_lost_sandbox_is_an_outage():
    with session_of() as session:
        server, _ = sorted(processes(session.step("import os; print(os.getcwd())")))
        os.kill(server, 9)
        with pytest.raises(SandboxOutage):
            session.step("1")
        assert session.step("1") == "1"


def test_each_trial_has_a_new_session_with_the_sandboxs_files(run):
    sandbox = LocalSandbox(files={"sales.txt": "3 4"}, allow_unconfined=True)
    read = "Action:\n```python\nsales = open('sales.txt').read().split()\nsales\n```"
    script = [read, "Answer: 34", "Add them.", "Action: sales", "Answer: 7"]
    actor = ReAct(ScriptedModel(script), lambda: PythonSession(sandbox))
    graph = create_reflexion(actor, EpisodeOutcome(ExactMatch(7)), budget=Budget(attempts=2))
    first, second = run(graph)["attempts"]
    assert observations(first)[0] == "['3', '4']"
    assert "NameError" in observations(second)[0]
    assert second["verdict"]["passed"]


def test_another_kind_of_sandbox_is_refused():
    class Remote(Sandbox):
        def run(self, job):
            raise AssertionError

    with pytest.raises(InputError, match="needs a LocalSandbox, not Remote"):
        PythonSession(Remote())
