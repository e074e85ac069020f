import asyncio
import gc
import itertools
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from reflexion_graph.errors import InputError, SandboxOutage
from reflexion_graph.sandboxes import Limits, LocalSandbox
from reflexion_graph.sandboxes.runner import watch
from reflexion_graph.sandboxes.runner.workers import PortableWorker
from tests.support.grading import grade, statuses
from tests.support.kernels import (
    LANDLOCK_VERSION,
    NO_NAMESPACES,
    TAKE_THE_SECCOMP_LISTENER,
    has_namespaces,
    processes,
    python_on,
)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not LocalSandbox.can_confine(), reason="this kernel cannot confine"),
]

DOUBLE, CHECK = "def f(x): return 2 * x", "assert f(2) == 4"
PORTABLE = {"portable": True, "allow_unconfined": True}
LINGERS = "import os, time\nos.fork() and open('begun', 'w')\ntime.sleep(999)"
NO_HURRY = {"wall_seconds": 999}
both_runners = pytest.mark.parametrize("options", [{}, PORTABLE], ids=["confined", "portable"])


@pytest.fixture(autouse=True)
def temp(tmp_path_factory, monkeypatch):
    """A temp folder of the test's own, by which it also knows its own processes."""
    folder = tmp_path_factory.mktemp("temp")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def kernel(tmp_path_factory, monkeypatch):
    """Stands in for another kernel: each sandbox's Python first runs the code given."""

    def run_first(code):
        monkeypatch.setattr(sys, "executable", python_on(code, tmp_path_factory.mktemp("python")))

    return run_first


@both_runners
def test_it_starts_lazily_and_leaves_nothing(temp, options):
    with LocalSandbox(**options) as sandbox:
        assert not processes(temp)
        verdict = grade(
            f"import os, time\nos.fork() or time.sleep(999)\n{DOUBLE}", CHECK, sandbox=sandbox
        )
        assert verdict.passed
        assert verdict.isolation == ("unconfined" if options else "landlock+seccomp")
        eventually(lambda: len(processes(temp)) == (0 if options else 1))
    assert not processes(temp) and not list(temp.iterdir())


def test_a_sandbox_that_is_dropped_cleans_up(temp):
    assert grade(DOUBLE, CHECK, sandbox=LocalSandbox()).passed
    gc.collect()
    assert not processes(temp) and not list(temp.iterdir())


@both_runners
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_nothing_outlives_the_host(temp, options, how):
    script = (
        "import signal; signal.signal(2, signal.default_int_handler)\n"
        "from reflexion_graph.sandboxes import LocalSandbox\n"
        f"LocalSandbox(limits={NO_HURRY}, **{options}).run({{'program': {LINGERS!r}}})"
    )
    environment = {**os.environ, "TMPDIR": str(temp)}
    with subprocess.Popen([sys.executable, "-c", script], env=environment) as host:
        eventually(lambda: list(temp.rglob("begun")))
        host.send_signal(how)
    eventually(lambda: not processes(temp) and not list(temp.iterdir()))


def test_a_server_killed_mid_run_is_replaced(temp, tmp_path):
    program = (
        "import os, time\nopen('begun', 'w')\n"
        f"while not os.path.exists({str(tmp_path / 'go')!r}): time.sleep(0.02)\n{DOUBLE}"
    )
    with ThreadPoolExecutor() as pool, LocalSandbox(limits=NO_HURRY, readable=tmp_path) as sandbox:
        grade(DOUBLE, CHECK, sandbox=sandbox)
        [server] = processes(temp)
        verdict = pool.submit(grade, program, CHECK, sandbox=sandbox)
        eventually(lambda: list(temp.rglob("begun")))
        os.kill(server, signal.SIGKILL)
        (tmp_path / "go").touch()
        assert verdict.result().passed
        eventually(lambda: len(processes(temp)) == 1 and server not in processes(temp))


@both_runners
def test_cancelling_ends_a_program_and_drops_those_that_wait(temp, options):
    async def cancel_then_run(sandbox):
        tasks = [asyncio.create_task(sandbox.arun({"program": LINGERS})) for _ in range(3)]
        await asyncio.to_thread(eventually, lambda: list(temp.rglob("begun")))
        for task in tasks:
            task.cancel()
        return await sandbox.arun({"program": "print(1)"})

    with LocalSandbox(workers=1, limits=NO_HURRY, **options) as sandbox:
        assert asyncio.run(cancel_then_run(sandbox))["stdout"] == "1\n"
        eventually(lambda: not list(temp.rglob("begun")))


@pytest.mark.parametrize(
    "program",
    [
        "with multiprocessing.Manager() as manager: found = manager.list([4])[0]",
        "found = shared_memory.ShareableList([4])[0]",
        "open('/tmp/fixed', 'x').write('4'); found = int(open('/tmp/fixed').read())",
        "found = min(int(subprocess.getoutput('echo 4 | cat | cat')) for _ in range(30))",
        "found = int(subprocess.check_output(['python', '-S', '-c', 'print(4)']))",
        "child = subprocess.Popen(['sleep', '99'], start_new_session=True)\n"
        "os.killpg(os.getpgid(child.pid), 4); found = -child.wait()",
        "server = socket.create_server(('localhost', 0))\n"
        "socket.create_connection(server.getsockname()).send(b'4')\n"
        "found = int(server.accept()[0].recv(1))",
        "os.chmod('/tmp', 0); os.chmod('.', 0); found = 4",
    ],
    ids=["manager", "shared", "tmp", "pipeline", "python", "group", "server", "locked"],
)
def test_with_namespaces_a_program_has_a_machine_of_its_own_each_time(program):
    if not has_namespaces():
        pytest.skip("this kernel gives no namespaces")
    imports = "import multiprocessing, os, socket, subprocess\n"
    imports += "from multiprocessing import shared_memory\n"
    with LocalSandbox() as sandbox:
        for _ in range(2):
            report = sandbox.run({"program": f"{imports}{program}\nprint(found)"})
            assert report["stdout"] == "4\n", report


def test_idle_servers_that_all_died_cost_no_verdict(temp):
    with LocalSandbox(workers=4) as sandbox, ThreadPoolExecutor(4) as pool:
        list(pool.map(sandbox.run, [{"program": "import time; time.sleep(0.5)"}] * 4))
        for server in processes(temp):
            os.kill(server, signal.SIGKILL)
        assert grade(DOUBLE, CHECK, sandbox=sandbox).passed


@both_runners
def test_close_ends_a_running_program(temp, options):
    with ThreadPoolExecutor() as pool, LocalSandbox(limits=NO_HURRY, **options) as sandbox:
        running = pool.submit(sandbox.run, {"program": LINGERS})
        eventually(lambda: list(temp.rglob("begun")))
        sandbox.close()
        with pytest.raises(SandboxOutage):
            running.result()
    eventually(lambda: not processes(temp))


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_fork_of_the_host_gets_its_own_servers(temp):
    with LocalSandbox() as sandbox:
        grade(DOUBLE, CHECK, sandbox=sandbox)
        before = processes(temp)
        if (pid := os.fork()) == 0:
            passed = False
            try:
                passed = grade(DOUBLE, CHECK, sandbox=sandbox).passed
                sandbox.close()
            finally:
                os._exit(not passed)
        assert os.waitpid(pid, 0)[1] == 0
        assert grade(DOUBLE, CHECK, sandbox=sandbox).passed
        assert processes(temp) == before


def test_faulty_programs_leave_the_host_level(temp):
    faults = [
        "import os; os._exit(0)",
        "while True: print('x' * 9999)",
        "import os\nfor _ in range(1500): os.mkdir('d'); os.chdir('d')",
        "import os; os.mkdir('locked', 0); os.mkfifo('pipe'); os.symlink('..', 'up')",
    ]
    with LocalSandbox(limits={"output_mb": 0.1}) as sandbox:
        grade(DOUBLE, CHECK, sandbox=sandbox)
        before = processes(temp), list(temp.rglob("*"))
        descriptors = len(os.listdir("/proc/self/fd"))
        for program in faults * 2:
            assert grade(program, CHECK, sandbox=sandbox).passed is False
        assert (processes(temp), list(temp.rglob("*"))) == before
        assert len(os.listdir("/proc/self/fd")) <= descriptors


@pytest.mark.parametrize("code", ["", NO_NAMESPACES], ids=["this kernel", "no namespaces"])
def test_processes_are_limited_at_one_time_and_not_in_all(kernel, code):
    kernel(code)
    program = """
        import os, time
        def f(stay):
            for count in range(30):
                try: pid = os.fork()
                except BlockingIOError: return count
                if not pid: time.sleep(stay); os._exit(0)
                if not stay: os.waitpid(pid, 0)
    """
    with LocalSandbox(limits={"processes": 5, **NO_HURRY}) as sandbox:
        assert grade(program, "assert f(0) is None", "assert f(99) == 4", sandbox=sandbox).passed


def test_where_another_holds_the_listener_there_are_threads_but_no_processes(kernel):
    kernel(NO_NAMESPACES + TAKE_THE_SECCOMP_LISTENER)
    program = (
        "import os, threading\nthreading.Thread().start()\nf = lambda x: os.fork() if x else 0"
    )
    with LocalSandbox() as sandbox:
        verdict = grade(program, "assert f(0) == 0", "assert f(1) >= 0", sandbox=sandbox)
    assert statuses(verdict) == ["passed", "error"] and "PermissionError" in verdict.feedback


def test_many_small_files_are_limited():
    program = (
        "import time\nfor n in range(9): open(str(n), 'wb').write(bytes(500_000))\ntime.sleep(99)"
    )
    with LocalSandbox(limits={"file_mb": 1}) as sandbox:
        assert grade(program, CHECK, sandbox=sandbox).status == "file_limit"


def test_a_program_that_stops_its_cpu_clock_still_ends():
    program = "import signal\nsignal.signal(signal.SIGPROF, signal.SIG_IGN)\nwhile True: pass"
    with LocalSandbox(limits={"seconds": 0.1}) as sandbox:
        assert grade(program, CHECK, sandbox=sandbox).status == "timeout"


def test_waiting_for_a_core_is_not_the_programs_time(monkeypatch):
    waited = itertools.count(1)  # a second at each look, which is the most that one can cost
    monkeypatch.setattr(watch, "_waited", lambda pid: next(waited) if pid else 0)
    with LocalSandbox(limits={"wall_seconds": 0.2}) as sandbox:
        assert grade(f"import time; time.sleep(1)\n{DOUBLE}", CHECK, sandbox=sandbox).passed


@pytest.mark.parametrize("job", [{"steps": [{}]}, {"stdin": ""}], ids=["test", "script"])
def test_a_longer_share_of_time_holds_for_the_whole_job_too(job, temp, monkeypatch):
    monkeypatch.setattr(watch, "time", SimpleNamespace(monotonic=itertools.count().__next__))
    seen = watch.Watch({**job, "time_share": 20}, {"limits": Limits(wall_seconds=1).dump()})
    seen.add(seen.events, b"started\n{}\n")
    seconds = 0
    while not seen.limit_hit:
        seen.check(None, temp)
        seconds += 1
    assert seen.limit_hit == "timeout" and 20 <= seconds <= 22


def test_a_flood_between_two_portable_reads_is_not_laid_to_an_earlier_step(tmp_path):
    go, flooded = tmp_path / "go", tmp_path / "flooded"
    sources = [
        f"print(flush=True)\nwhile not os.path.exists({str(go)!r}): time.sleep(0.02)",
        f"print('x' * 20_000, flush=True); open({str(flooded)!r}, 'w'); time.sleep(999)",
    ]

    class Stalling(watch.Watch):
        def add(self, stream, data):
            super().add(stream, data)
            if stream is self.stdout:
                go.touch()
                eventually(flooded.exists)

    steps = [{"kind": "run", "source": source, "file": "<check>"} for source in sources]
    job = {"program": "import os, time", "steps": steps}
    settings = {"limits": Limits(output_mb=0.01, **NO_HURRY).dump()}
    report = PortableWorker(settings).run(job, Stalling(job, settings))
    assert (report["end"], report["events"]) == ("output_limit", "{}\n{}\n")


def test_cloning_a_file_is_refused_in_the_way_that_path_copy_expects(kernel):
    kernel(NO_NAMESPACES)
    program = """
        import errno, fcntl
        def f(request):
            try: fcntl.ioctl(open("a", "w"), request, 0)
            except OSError as error: return error.errno
    """
    checks = ["assert f(0x40049409) == errno.EOPNOTSUPP", "assert f(0x540F) == errno.ENOTTY"]
    with LocalSandbox() as sandbox:  # the shared one may have started already, on this kernel
        assert statuses(grade(program, *checks, sandbox=sandbox)) == ["passed"] * 2


@both_runners
def test_no_key_reaches_a_program_or_its_children(monkeypatch, options):
    for name in ("OPENAI_API_KEY", "E2B_API_KEY", "HF_TOKEN"):
        monkeypatch.setenv(name, "not-a-real-key")
    program = (
        "import os, subprocess, sys\nprint(os.environ, flush=True)\n"
        "subprocess.run([sys.executable, '-S', '-c', 'import os; print(os.environ)'])"
    )
    with LocalSandbox(**options) as sandbox:
        printed = sandbox.run({"program": program})["stdout"]
    assert printed.count("PYTHONHASHSEED") == 2 and "not-a-real-key" not in printed


@pytest.mark.parametrize("version", [None, 1, 5])
def test_the_host_is_out_of_reach_on_each_kernel(tmp_path, monkeypatch, kernel, version):
    kernel(NO_NAMESPACES + (LANDLOCK_VERSION.format(version) if version else ""))
    monkeypatch.chdir(tmp_path)  # a socket's path must be short
    (tmp_path / "canary").write_text("secret")
    attempts = [
        f"os.kill({os.getpid()}, 0)",
        "os.kill(os.getppid(), 0)",
        f"open('/proc/{os.getpid()}/environ')",
        f"resource.prlimit({os.getpid()}, resource.RLIMIT_CORE)",
        "os.truncate('there/canary', 0)",
        "os.chmod('there/canary', 0o777)",
        "os.utime('there/canary', (0, 0))",
        "os.open('there/canary', os.O_RDONLY | os.O_TRUNC)",
        "socket.socket(socket.AF_UNIX).connect('there/listener')",
        "socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', 'there/listener')",
    ]
    program = (
        f"import os, resource, socket\nos.symlink({str(tmp_path)!r}, 'there')\n"
        "def f(code):\n try: eval(code)\n except PermissionError: return 'refused'"
    )
    checks = [f"assert f({code!r}) == 'refused'" for code in attempts]
    with LocalSandbox() as sandbox, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind("listener")
        verdict = grade(program, *checks, sandbox=sandbox)
    assert verdict.passed, verdict.feedback
    assert (tmp_path / "canary").read_text() == "secret"


@pytest.mark.parametrize("version", [None, 1])
def test_with_namespaces_the_host_is_not_there(tmp_path, monkeypatch, kernel, version):
    if not has_namespaces():
        pytest.skip("this kernel gives no namespaces")
    kernel(LANDLOCK_VERSION.format(version) if version else "")
    monkeypatch.chdir(tmp_path)
    attempts = [
        "open('/proc/1/environ').read()",
        "open('/proc/1/mem', 'rb')",
        "os.listdir('there')",
        "socket.socket(socket.AF_UNIX).connect('there/listener')",
    ]
    program = (
        f"import os, socket\nos.symlink({str(tmp_path)!r}, 'there')\n"
        "def f(code):\n try: eval(code)\n except OSError: return 'refused'\n"
        "pids = {int(name) for name in os.listdir('/proc') if name.isdigit()} - {os.getpid()}"
    )
    checks = [f"assert f({code!r}) == 'refused'" for code in attempts]
    with LocalSandbox() as sandbox, socket.socket(socket.AF_UNIX) as listener:
        listener.bind("listener")
        listener.listen()
        verdict = grade(program, *checks, "assert pids == {1}", sandbox=sandbox)
    assert verdict.passed, verdict.feedback


def test_an_editable_project_is_not_readable():
    verdict = grade(f"open({__file__!r})", CHECK)
    assert "PermissionError" in verdict.feedback or "FileNotFoundError" in verdict.feedback


def test_without_confinement_it_refuses_unless_allowed(kernel):
    kernel(LANDLOCK_VERSION.format(0))
    assert LocalSandbox.can_confine.__wrapped__() is False
    with pytest.raises(InputError, match=r"E2BSandbox.*allow_unconfined=True"):
        grade(DOUBLE, CHECK, sandbox=LocalSandbox())
    verdict = grade(DOUBLE, CHECK, sandbox=LocalSandbox(allow_unconfined=True))
    assert (verdict.passed, verdict.isolation) == (True, "unconfined")


@both_runners
def test_files_and_readable_folders_survive_pickling(tmp_path, options):
    (tmp_path / "mine.py").write_text("THREE = 3")
    files = {"helper.py": "ONE = 1", "data/two": b"2", "copy": tmp_path / "mine.py"}
    program = """
        import helper, mine, shutil
        def f():
            found = [helper.ONE, open("data/two").read(), mine.THREE]
            shutil.copy("copy", "data/two")
            return found
    """
    original = LocalSandbox(files=files, readable=[tmp_path], **options)
    with pickle.loads(pickle.dumps(original)) as sandbox:
        for _ in range(2):
            assert grade(program, "assert f() == [1, '2', 3]", sandbox=sandbox).passed


@pytest.mark.parametrize("preload", [[], ["numpy"]])
def test_numpy(preload):
    pytest.importorskip("numpy")
    program = """
        import sys
        early = "numpy" in sys.modules
        import numpy as np
        f = lambda n: np.ones(n) @ np.ones(n)
    """
    checks = ["assert f(3) == 3", "assert f(3) > 2", f"assert early is {bool(preload)}"]
    with LocalSandbox(preload=preload) as sandbox:
        assert statuses(grade(program, *checks, sandbox=sandbox)) == ["passed"] * 3


def test_another_interpreter(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    (next(tmp_path.glob("lib/*/site-packages")) / "only_here.py").write_text(DOUBLE)
    with LocalSandbox(python=tmp_path) as sandbox:
        assert grade("from only_here import f", CHECK, sandbox=sandbox).passed
        with pytest.raises(InputError, match="pip install pytest"):
            grade(DOUBLE, "import pytest\ndef test(): assert f(2) == 4", sandbox=sandbox)


@both_runners
def test_what_a_preloaded_module_prints_is_not_the_programs(options):
    with LocalSandbox(preload="this", **options) as sandbox:
        assert grade("print(1)", {"stdout": "1"}, sandbox=sandbox).passed


@both_runners
def test_a_module_that_cannot_be_preloaded(options):
    with pytest.raises(InputError, match="cannot preload 'no_such_module'"):
        grade(DOUBLE, CHECK, sandbox=LocalSandbox(preload=["no_such_module"], **options))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"limits": {"second": 1}}, "Did you mean 'seconds'"),
        ({"limits": {"seconds": 0}}, "greater than 0"),
        ({"workers": 0}, "workers"),
        ({"python": "/no/such/python"}, "no Python interpreter"),
        ({"files": {"../up": ""}}, "within the program's folder"),
        ({"files": {"a": Path("/no/such/file")}}, "Cannot read"),
        ({"readable": ["/no/such/folder"]}, "does not exist"),
        ({"portable": True}, "allow_unconfined"),
    ],
)
def test_bad_settings(options, cause):
    with pytest.raises(InputError, match=cause):
        LocalSandbox(**options)
