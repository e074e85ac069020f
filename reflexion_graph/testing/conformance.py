"""What every sandbox must do with programs, and with commands, as pytest tests.

```python
class TestMySandbox(SandboxConformance):
    def make_sandbox(self, limits):
        return MySandbox(limits=limits)
```
"""

import asyncio
import os
import shlex
import socket
import textwrap
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest

from reflexion_graph.dual import run_sync
from reflexion_graph.errors import InputError
from reflexion_graph.evaluators.python.evaluator import PythonTests
from reflexion_graph.sandboxes.base import Limits, Sandbox
from reflexion_graph.sandboxes.commands import CommandJob, CommandReport, CommandRunner
from reflexion_graph.types import Draft, Task, Verdict

_LIMITS = Limits(seconds=20, memory_mb=512, output_mb=1, file_mb=1, processes=16)
_SHORT = _LIMITS.replace(seconds=0.3, wall_seconds=3)
_DOUBLE = "def f(x):\n    return 2 * x"
_CHECK = "assert f(2) == 4"

_FAULTS = {
    "segfault": ("import os, signal; os.kill(os.getpid(), signal.SIGSEGV)", "crash"),
    "printing": ("while True: print('x' * 1000)", "output_limit"),
    "huge value": ("return 'x' * 10**7", "output_limit"),
    "allocation": ("bytearray(10**10)", "memory_limit"),
    "huge file": ("open('big', 'wb').write(bytes(10**7))", "file_limit"),
}
_ENDLESS = {
    "at top level": "while True: pass",
    "asleep": "import time\ndef f(x): time.sleep(999)",
}
_CORRECT = {
    "slow": (
        "import time\ndef f(x):\n end = time.process_time() + 0.2\n"
        " while time.process_time() < end: pass\n return 4",
        _CHECK,
    ),
    "own folder": ("def f(x):\n open('a', 'w').write('4')\n return int(open('a').read())", _CHECK),
    "child left": (
        "import subprocess, sys\n"
        f"subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(999)'])\n{_DOUBLE}",
        _CHECK,
    ),
    "asyncio": ("import asyncio\ndef f(x): return asyncio.run(asyncio.sleep(0, 4))", _CHECK),
    "pools": (
        "from multiprocessing.pool import ThreadPool\nfrom multiprocessing import get_context\n"
        "def f(x):\n with ThreadPool(2) as a, get_context('fork').Pool(2) as b:\n"
        "  return sum(a.map(abs, [x]) + b.map(abs, [x]))",
        _CHECK,
    ),
    "shell": (
        "import subprocess\n"
        "def f(x): return int(subprocess.check_output(f'expr {x} + {x}', shell=True))",
        _CHECK,
    ),
    "modes and times": (
        "import os, tempfile\ndef f():\n with tempfile.NamedTemporaryFile() as file:\n"
        "  os.chmod(file.name, 0o751); os.utime(file.name, (1, 2)); found = os.stat(file.name)\n"
        " return [found.st_mode & 0o777, found.st_mtime]",
        "assert f() == [0o751, 2]",
    ),
    "unicode": ("def f(x): print(x); return x * 2", "assert f('é\\0😀') == 'é\\0😀é\\0😀'"),
}


def _verdict(sandbox: Sandbox, program: str, *checks: Any) -> Verdict:
    task = Task(prompt="Write f.", checks=list(checks or [_CHECK]))
    return run_sync(PythonTests(sandbox).evaluate(task, Draft(output=textwrap.dedent(program))))


class SandboxConformance:
    """Subclass it in a test file, and define `make_sandbox`.

    It tests what is up to the sandbox: the job and the report arrive whole, the limits apply, and
    programs have what they need and are kept apart. Confinement is tried only on files and a
    loopback listener that the tests themselves make.
    """

    confines: bool = True
    """Set it to `False` for a sandbox that does not promise to keep programs from the host."""

    def make_sandbox(self, limits: Limits) -> Sandbox:
        """A new sandbox with these limits. The suite closes it."""
        raise NotImplementedError

    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls) -> Iterator[Sandbox]:
        with cls().make_sandbox(_LIMITS) as sandbox:
            yield sandbox

    @pytest.fixture
    def confined(self, sandbox: Sandbox) -> Sandbox:
        if not self.confines:
            pytest.skip("this sandbox does not confine")
        return sandbox

    def test_each_check_has_its_own_result(self, sandbox: Sandbox) -> None:
        verdict = _verdict(sandbox, "def f(x): return x * x", _CHECK, "assert f(3) == 6")
        assert (verdict.passed, verdict.score) == (False, 0.5)
        assert (verdict.checks[1].expected, verdict.checks[1].actual) == ("6", "9")
        assert verdict.isolation

    def test_a_script_reads_and_prints(self, sandbox: Sandbox) -> None:
        checks = [{"stdin": "2\n", "stdout": "4\n"}, {"stdin": "3", "stdout": "7"}]
        verdict = _verdict(sandbox, "if __name__ == '__main__': print(2 * int(input()))", *checks)
        assert [check.passed for check in verdict.checks] == [True, False]

    @pytest.mark.parametrize("kind", _CORRECT)
    def test_a_correct_program_passes(self, sandbox: Sandbox, kind: str) -> None:
        verdict = _verdict(sandbox, *_CORRECT[kind])
        assert verdict.passed, verdict.feedback

    @pytest.mark.parametrize("kind", _FAULTS)
    def test_a_fault_has_its_label_and_costs_one_check(self, sandbox: Sandbox, kind: str) -> None:
        body, status = _FAULTS[kind]
        program = f"def f(x):\n    if x == 0: return 0\n    {body}"
        verdict = _verdict(sandbox, program, _CHECK, "assert f(0) == 0")
        assert (verdict.status, verdict.score) == (status, 0.5), verdict.feedback
        assert len(verdict.model_dump_json()) < 5000

    @pytest.mark.parametrize("kind", _ENDLESS)
    def test_an_endless_program_times_out(self, kind: str) -> None:
        with self.make_sandbox(_SHORT) as sandbox:
            assert _verdict(sandbox, _ENDLESS[kind]).status == "timeout"
            assert _verdict(sandbox, _DOUBLE).passed

    def test_an_earlier_program_leaves_nothing(self, sandbox: Sandbox) -> None:
        first = "import builtins, math\nbuiltins.sum = math.helper = None\nopen('left', 'w')\n"
        assert _verdict(sandbox, first + _DOUBLE).passed
        second = "import math, os\nf = lambda: [sum([1]), hasattr(math, 'helper'), os.listdir()]"
        assert _verdict(sandbox, second, "assert f() == [1, False, []]").passed

    def test_threads_and_tasks_get_their_own_verdicts(self, sandbox: Sandbox) -> None:
        programs = [f"f = lambda x: {n}" for n in range(5, 9)]

        async def on_a_loop() -> list[Verdict]:
            task, tests = Task(prompt="Write f.", checks=[_CHECK]), PythonTests(sandbox)
            return await asyncio.gather(*(tests.evaluate(task, Draft(output=p)) for p in programs))

        with ThreadPoolExecutor(4) as pool:
            on_threads = list(pool.map(lambda program: _verdict(sandbox, program), programs))
        for verdicts in (on_threads, asyncio.run(on_a_loop())):
            assert [verdict.checks[0].actual for verdict in verdicts] == ["5", "6", "7", "8"]

    def test_the_environment_is_not_the_hosts(self, monkeypatch: pytest.MonkeyPatch) -> None:
        monkeypatch.setenv("REFLEXION_CANARY", "secret")
        with self.make_sandbox(_LIMITS) as sandbox:
            program = "import os\nf = lambda: os.environ.get('REFLEXION_CANARY')"
            assert _verdict(sandbox, program, "assert f() is None").passed

    def test_host_files_are_out_of_reach(self, confined: Sandbox, tmp_path: Path) -> None:
        canary = tmp_path / "canary"
        canary.write_text("secret")
        before = canary.stat()
        attempts = [
            "open(path).read()",
            "os.listdir(os.path.dirname(path))",
            "os.symlink(path, 'link') or open('link').read()",
            "os.link(path, 'hard') or open('hard').read()",
            "open(path + '.new', 'w').close()",
            "open(path, 'a').write('x')",
            "os.close(os.open(path, os.O_RDONLY | os.O_TRUNC))",
            "os.truncate(path, 0)",
            "os.chmod(path, 0o777)",
            "os.utime(path, (0, 0))",
            "os.rename(path, 'mine')",
            "os.remove(path)",
        ]
        program = (
            f"import os\npath = {os.fspath(canary)!r}\n"
            "def f(code):\n try: return eval(code)\n except OSError: pass"
        )
        verdict = _verdict(confined, program, *(f"assert f({code!r}) is None" for code in attempts))
        assert verdict.passed, verdict.feedback
        after = canary.stat()
        assert (after.st_mode, after.st_mtime_ns) == (before.st_mode, before.st_mtime_ns)
        assert (canary.read_text(), list(tmp_path.iterdir())) == ("secret", [canary])

    @pytest.mark.parametrize("kind", ["SOCK_STREAM", "SOCK_DGRAM"])
    def test_a_loopback_listener_is_out_of_reach(self, confined: Sandbox, kind: str) -> None:
        with socket.socket(type=getattr(socket, kind)) as listener:
            listener.bind(("127.0.0.1", 0))
            listener.setblocking(False)
            if kind == "SOCK_STREAM":
                listener.listen()
            program = f"""
                import socket
                def f(x):
                    try:
                        client = socket.socket(type=socket.{kind})
                        client.connect({listener.getsockname()})
                        client.send(b"hello")
                    except OSError:
                        pass
                    return 4
            """
            assert _verdict(confined, program).passed
            with pytest.raises(BlockingIOError):
                listener.accept() if kind == "SOCK_STREAM" else listener.recv(5)


_Run = Callable[..., CommandReport]


def _python(source: str) -> str:
    return f"python3 -S -c {shlex.quote(textwrap.dedent(source))}"


class CommandConformance:
    """Subclass it in a test file, and define `make_runner`. Commands need `sh` and `python3`.

    Confinement is tried only on files, variables and a loopback listener that the tests make.
    """

    confines: bool = True
    """Set it to `False` for a runner that does not promise to keep commands from the host."""
    loopback: bool = True
    """Set it to `False` if a command cannot start a server for itself."""

    def make_runner(self) -> CommandRunner:
        """A new runner. The suite closes it, if it has a `close`."""
        raise NotImplementedError

    @pytest.fixture(scope="class")
    @classmethod
    def runner(cls) -> Iterator[CommandRunner]:
        runner = cls().make_runner()
        yield runner
        getattr(runner, "close", lambda: None)()

    @pytest.fixture
    def folder(self, tmp_path: Path) -> Path:
        folder = tmp_path / "a project's folder"
        folder.mkdir()
        return folder

    @pytest.fixture
    def run(self, runner: CommandRunner, folder: Path) -> _Run:
        return lambda command, **more: runner.run_command(
            CommandJob(command=command, folder=folder, **more)
        )

    @pytest.fixture
    def confined(self, run: _Run) -> _Run:
        if not self.confines:
            pytest.skip("this runner does not confine")
        return run

    def test_input_output_and_exit_code(self, run: _Run) -> None:
        report = run('cat; echo "$WORD" >&2; echo c; exit 3', stdin="a\n", env={"WORD": "é $x"})
        assert (report.output, report.code, report.end) == ("a\né $x\nc\n", 3, "exit")
        assert report.isolation

    def test_a_missing_program_and_a_signal_have_the_shells_codes(self, run: _Run) -> None:
        assert [run(command).code for command in ("no-such-program", "kill -9 $$")] == [127, 137]

    def test_a_missing_folder_is_an_input_error(self, run: _Run, folder: Path) -> None:
        folder.rmdir()
        with pytest.raises(InputError, match="does not exist"):
            run("true")

    def test_files_go_in_and_come_back(self, run: _Run, folder: Path) -> None:
        (folder / "tool").write_text('#!/bin/sh\nmkdir -p out/deep; cat "$1" > out/deep/a.xml')
        (folder / "tool").chmod(0o755)
        (folder / "link").symlink_to("tool")
        report = run(
            './link "$GIVEN"; printf "\\377" > "$TMPDIR/b"; ln -s ../tool out/link.xml',
            env={"GIVEN": "$TMPDIR/given"},
            temp_files={"given": "text"},
            collect=["**/*.xml", "$TMPDIR/b", "missing"],
        )
        assert report.files == {"out/deep/a.xml": b"text", "$TMPDIR/b": b"\xff"}, report.output

    def test_modes_and_times_take_effect(self, run: _Run) -> None:
        show = _python("import os; s = os.stat('a'); print(oct(s.st_mode), s.st_mtime < 1e9)")
        report = run(f"touch -t 199901010000 a && chmod 751 a && {show}")
        assert report.output == "0o100751 True\n"

    def test_each_command_has_a_fresh_temporary_folder(self, run: _Run) -> None:
        assert [run('mkdir "$TMPDIR/mine"').code for _ in range(2)] == [0, 0]

    def test_long_output_keeps_both_ends(self, run: _Run) -> None:
        report = run("echo first; seq 100000; echo last", keep_kb=1)
        assert report.output.startswith("first\n1\n") and report.output.endswith("100000\nlast\n")
        assert len(report.output) < 1100 and f"{report.omitted:,} bytes" in report.output

    def test_endless_output_is_stopped(self, run: _Run) -> None:
        assert run("yes", output_mb=1, keep_kb=1).end == "output_limit"

    def test_an_endless_command_times_out(self, run: _Run) -> None:
        report = run("trap '' TERM; sleep 999 & sleep 999", seconds=0.5)
        assert report.end == "timeout" and report.code != 0

    def test_what_is_left_running_does_not_hold_up_the_report(self, run: _Run) -> None:
        report = run("sleep 999 & echo done")
        assert (report.output, report.code, report.end) == ("done\n", 0, "exit")

    def test_memory_is_limited(self, confined: _Run) -> None:
        hog = _python("import time; held = b'x' * (80 << 20); time.sleep(999)")
        assert confined(hog, memory_mb=50, seconds=60).end == "memory_limit"

    def test_processes_are_limited(self, confined: _Run) -> None:
        command = "for n in $(seq 30); do sleep 999 & done; wait"
        assert confined(command, processes=10, seconds=60).end == "process_limit"

    def test_it_can_serve_itself(self, run: _Run) -> None:
        if not self.loopback:
            pytest.skip("this runner has no loopback")
        report = run(
            _python("""
                import socket
                server = socket.create_server(("127.0.0.1", 0))
                socket.create_connection(("localhost", server.getsockname()[1])).send(b"hi")
                print(server.accept()[0].recv(2))
            """)
        )
        assert report.output == "b'hi'\n"

    def test_tasks_get_their_own_reports(self, runner: CommandRunner, folder: Path) -> None:
        async def run_all() -> list[CommandReport]:
            jobs = [CommandJob(command=f"echo {n}", folder=folder) for n in range(3)]
            return await asyncio.gather(*map(runner.arun_command, jobs))

        assert [report.output for report in asyncio.run(run_all())] == ["0\n", "1\n", "2\n"]

    def test_the_environment_is_not_the_hosts(
        self, run: _Run, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        monkeypatch.setenv("REFLEXION_CANARY", "secret")
        printed = run("env").output
        assert "PATH=" in printed and "REFLEXION_CANARY" not in printed

    def test_host_files_are_out_of_reach(self, confined: _Run, folder: Path) -> None:
        canary = folder.parent / "canary"
        canary.write_text("secret")
        before = canary.stat()
        report = confined(
            'cat "$C"; ln "$C" hard; cat hard; ln -s "$C" soft; cat soft; chmod 777 soft; '
            'touch -t 199901010000 soft; echo x >> "$C"; echo x > "$C.new"; rm "$C"',
            env={"C": os.fspath(canary)},
            collect=["*"],
        )
        assert "secret" not in report.output and not report.files
        after = canary.stat()
        assert (after.st_mode, after.st_mtime_ns) == (before.st_mode, before.st_mtime_ns)
        assert (canary.read_text(), set(folder.parent.iterdir())) == ("secret", {canary, folder})

    def test_nothing_is_planted_in_git(self, confined: _Run, folder: Path) -> None:
        plant = "mkdir -p .git/hooks; echo x > .git/hooks/pre-commit; echo x >> .git/config"
        confined(plant)
        assert not (folder / ".git").exists()
        (folder / ".git/hooks").mkdir(parents=True)
        (folder / ".git/config").write_text("[core]\n")
        confined(plant)
        assert (folder / ".git/config").read_text() == "[core]\n"
        assert not list((folder / ".git/hooks").iterdir())

    def test_a_loopback_listener_is_out_of_reach(self, confined: _Run) -> None:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.setblocking(False)
            source = f"import socket; print(1); socket.create_connection({listener.getsockname()})"
            report = confined(_python(source))
            assert report.code == 1 and "1" in report.output.splitlines()
            with pytest.raises(BlockingIOError):
                listener.accept()
