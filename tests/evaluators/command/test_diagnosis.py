"""Telling a failure that the sandbox causes from one of the code."""

import asyncio
import socket
import sys
import time
import warnings

import pytest

from reflexion_graph import Command, InputError, Task, Workspace
from reflexion_graph.dual import run_sync
from reflexion_graph.sandboxes import LocalSandbox
from tests.support.folders import commit, fill
from tests.support.kernels import NO_NAMESPACES, has_namespaces, processes, python_on
from tests.support.projects import PYTEST, PYTHON

pytestmark = pytest.mark.slow

ORDINARY = "def test_sum():\n    assert 1 + 1 == 3\n"


@pytest.fixture(autouse=True)
def namespaces(confined):
    if not has_namespaces():
        pytest.skip("this kernel gives no namespaces")


@pytest.fixture
def start(folder):
    """Runs the command on the start, and gives whether it passed and the hints."""

    def start(tests="", command=PYTEST, **options):
        fill(folder, {"test_it.py": f"import os, socket, pytest\n{tests}"})
        check = Command(command, folder, **options)
        with warnings.catch_warnings(record=True) as shown:
            warnings.simplefilter("always", UserWarning)
            verdict = check.baseline(run_sync(check.prepare(Task(prompt="Fix it."))))
        hints = " ".join(verdict.data.get("hints", []))
        assert [str(w.message) for w in shown if w.category is UserWarning] == [hints] * bool(hints)
        return verdict.passed, hints

    return start


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


def test_a_hidden_path_is_named_with_the_option_that_shows_it(start, tmp_path):
    data = fill(tmp_path, {"data/rows.csv": ""}) / "data/rows.csv"
    reads = "def test_rows():\n    open('../data/rows.csv').close()\n"
    with pytest.raises(InputError, match=f"--readable {data}"):
        start(reads)
    assert start(reads, readable=data) == (True, "")
    passed, hints = start(reads + ORDINARY)
    assert not passed and f"--readable {data}" in hints


def test_a_hidden_editable_install_is_named(start, folder, tmp_path):
    fill(tmp_path, {"lib/mylib.py": ""})
    fill(folder, {".venv/lib/python3.12/site-packages/mylib.pth": f"{tmp_path}/lib\n"})
    with pytest.raises(InputError, match=f"--readable {tmp_path}/lib,"):
        start("import mylib")


def test_a_blocked_port_is_named_and_can_be_opened(start, port):
    connects = f"def test_db():\n    socket.create_connection(('127.0.0.1', {port})).close()\n"
    with pytest.raises(InputError, match=f"--port {port}"):
        start(connects)
    assert start(connects, ports=[port]) == (True, "")


def test_a_dropped_variable_is_named_without_its_value(start, monkeypatch):
    monkeypatch.setenv("SHOP_DB", "hunter2")
    with pytest.raises(InputError, match="--env SHOP_DB") as caught:
        start("URL = os.environ['SHOP_DB']")
    assert "hunter2" not in str(caught.value)
    skips = f"@pytest.mark.skipif('SHOP_DB' not in os.environ, reason='no')\n{ORDINARY}"
    skips += "def test_other(): pass"
    passed, hints = start(skips)
    assert passed and "skipped (1)" in hints and "--env SHOP_DB" in hints
    assert start(skips, env={"SHOP_DB": "x"}) == (False, "")


def test_a_tool_that_cannot_download_is_refused_and_a_test_that_goes_online_gets_a_hint(start):
    with pytest.raises(InputError, match="--setup"):
        start(command="echo 'npm error code ENOTCACHED'; exit 1")
    passed, hints = start("def test_api():\n    raise OSError(101, 'Network is unreachable')")
    assert not passed and "no network" in hints


@pytest.mark.parametrize(
    "needs", ["socket.socket().close()", "__import__('multiprocessing').Lock()"]
)
def test_a_kernel_without_namespaces_is_named(start, monkeypatch, tmp_path, needs):
    monkeypatch.setattr(sys, "executable", python_on(NO_NAMESPACES, tmp_path))
    with LocalSandbox() as sandbox:
        with pytest.raises(InputError, match="no namespaces"):
            start(f"def test_it():\n    {needs}", sandbox=sandbox)
        assert start(ORDINARY, sandbox=sandbox) == (False, "")


def test_only_the_default_time_limit_refuses_the_task(start, folder):
    check = Command("sleep 60", folder)
    object.__setattr__(check._runner, "job", check._runner.job.replace(seconds=0.2))
    with pytest.raises(InputError, match="--run-timeout"):
        run_sync(check.prepare(Task(prompt="Fix it.")))
    assert start(command="sleep 60", timeout=0.2) == (False, "")


@pytest.mark.parametrize(
    "body",
    [
        "open('/no/such/file')",
        "open('missing.csv')",
        "raise ValueError('word not found in /etc/passwd')",
        "import nowhere",
        "dict()['SHOP_DB']",
        "os.environ['SET_NOWHERE']",
        "assert os.environ.get('SHOP_DB', 'a') == 'b'",
        "assert 'localhost:{port}' == 'localhost'",
        "with pytest.raises(ConnectionRefusedError): print('localhost:{port}')",
        "raise PermissionError(13, 'Permission denied')",
        "assert '{tmp_path}' == 'elsewhere'",
    ],
)
def test_an_ordinary_failure_is_left_alone(start, monkeypatch, port, tmp_path, body):
    monkeypatch.setenv("SHOP_DB", "x")
    skipped = "@pytest.mark.skip\ndef test_later(): pass\n" * ("SHOP_DB" not in body)
    test = f"{skipped}def test_it():\n    {body.format(port=port, tmp_path=tmp_path)}"
    assert start(test) == (False, "")


def test_a_warning_before_an_ordinary_failure_is_only_a_hint(start, tmp_path):
    fill(tmp_path, {"optional.cfg": ""})
    passed, hints = start(command=f"cat {tmp_path}/optional.cfg; seq 9; exit 1")
    assert not passed and "optional.cfg" in hints


def test_a_server_that_the_tests_fail_to_start_is_not_refused(start):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = unused.getsockname()
        assert start(f"def test_it():\n    socket.create_connection({address})")[0] is False


def test_the_setup_runs_once_online_and_confined_and_its_writes_stay(
    folder, tmp_path, port, monkeypatch
):
    monkeypatch.setenv("SHOP_KEY", "hunter2")
    fill(tmp_path, {"secret": "hunter2"})
    connect = f"{PYTHON} -c 'import socket; socket.create_connection((\"127.0.0.1\", {port}))'"
    setup = f"{connect} && echo built$SHOP_KEY$(cat ../secret) >> out"
    check = Command(f"grep built out && ! {connect}", folder, setup=setup)
    task = run_sync(check.prepare(run_sync(check.prepare(Task(prompt="Fix it.")))))
    assert check.baseline(task).passed and (folder / "out").read_text() == "built\n"


def test_tests_are_known_when_pytests_settings_lie_above_the_folder(folder, tmp_path):
    fill(
        tmp_path,
        {"pytest.ini": "[pytest]\npython_files = want_*.py", "project/want_a.py": ORDINARY},
    )
    commit(tmp_path)
    check = Command(PYTEST, folder)
    run_sync(check.prepare(Task(prompt="Fix it.")))
    assert check.protects("want_a.py")


def test_a_setup_that_fails_refuses_the_task(start):
    with pytest.raises(InputError, match=r"(?s)set-up command .* failed.\nno compiler"):
        start(setup="echo no compiler; exit 1")


def test_a_cancel_leaves_the_users_new_ignored_file_alone(folder):
    workspace = Workspace(fill(folder, {".gitignore": "*.local\n"}))

    async def main():
        run = asyncio.ensure_future(Command("sleep 600", workspace).prepare(Task(prompt="Go.")))
        while not processes(folder):
            await asyncio.to_thread(time.sleep, 0.02)
        fill(folder, {"notes.local": "mine"})
        run.cancel()
        await asyncio.wait([run])

    asyncio.run(main())
    assert (folder / "notes.local").read_text() == "mine"
