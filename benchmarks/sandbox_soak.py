"""Whether the host stays level over many programs, one in ten faulty, while servers are killed.

pip install psutil
python benchmarks/sandbox_soak.py --programs 20000
"""

import argparse
import contextlib
import os
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil

from reflexion_graph.dual import run_sync
from reflexion_graph.evaluators.python.evaluator import PythonTests
from reflexion_graph.sandboxes import LocalSandbox
from reflexion_graph.types import Draft, Task

FAULTS = [
    ("while True: pass", "timeout"),
    ("import sys; sys.exit(0)", "exit"),
    ("import os; os._exit(0)", "exit"),
    ("import os; os.kill(os.getpid(), 11)", "crash"),
    ("return f(x)", "recursion"),
    ("input()", "no_input"),
    ("while True: print('x' * 10000)", "output_limit"),
    ("bytearray(10**11)", "memory_limit"),
    ("return -1", "failed"),
    ("import os; os.makedirs('a/b/c'); open('a/b/c/d', 'w').write('x')", "failed"),
    ("import os, time; os.fork() or time.sleep(99)", "failed"),
    ("import _thread, time; _thread.start_new_thread(time.sleep, (99,))", "failed"),
    ("return (", "syntax_error"),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--programs", type=int, default=20_000)
    total = parser.parse_args().programs
    host, wrong, kills = psutil.Process(), [], []

    def grade(number):
        body, status = "return x + 1", "passed"
        if number % 10 == 9:
            body, status = FAULTS[number // 10 % len(FAULTS)]
        task = Task(prompt="Add one.", checks=[f"assert f({number}) == {number + 1}"])
        verdict = run_sync(tests.evaluate(task, Draft(output=f"def f(x):\n    {body}")))
        if verdict.status != status:
            wrong.append((body, verdict.status))

    def kill_a_server():
        with contextlib.suppress(psutil.Error, IndexError):
            host.children()[0].kill()
            kills.append(1)

    limits = {"seconds": 0.1, "wall_seconds": 10, "output_mb": 1}
    with (
        tempfile.TemporaryDirectory() as tempfile.tempdir,
        LocalSandbox(workers=2, limits=limits) as sandbox,
        ThreadPoolExecutor(2) as pool,
    ):
        tests = PythonTests(sandbox)
        print("programs  host MB  servers MB  descriptors  processes  temp files")
        batch = max(total // 100, 1)
        for start in range(0, total, batch):
            if start // batch % 10 == 4:
                threading.Timer(0.1, kill_a_server).start()
            list(pool.map(grade, range(start, start + batch)))
            if start // batch % 10 == 9:
                children = host.children(recursive=True)
                files = sum(len(a) + len(b) for _, a, b in os.walk(tempfile.gettempdir()))
                servers = sum(child.memory_info().rss for child in children)
                print(
                    f"{start + batch:8}{host.memory_info().rss / 2**20:9.1f}{servers / 2**20:12.1f}"
                    f"{host.num_fds():13}{len(children):11}{files:12}",
                    flush=True,
                )
    print(f"{len(kills)} servers killed, {len(wrong)} wrong verdicts", *wrong[:5])
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
