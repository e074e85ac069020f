"""Programs a second and CPU for each, on HumanEval's canonical solutions, beside three peers.

    pip install human-eval evalplus
    python benchmarks/sandbox_speed.py HumanEval.jsonl.gz

Each contender runs in a process of its own, and they take turns. A figure is the median of the
rounds. CPU counts the contender and all that it starts. Ours parses each task's checks afresh on
every pass, builds a full verdict, and pays for starting its servers in the CPU figure.
"""

import argparse
import gzip
import json
import os
import resource
import sys
import time


def bare_fork(tasks):
    """The floor: fork, run the program and its tests, exit. No confinement, limits or report."""
    for name in ("collections", "copy", "math", "random", "re", "string", "typing"):
        __import__(name)

    def grade(task):
        program = task["prompt"] + task["canonical_solution"]
        pid = os.fork()
        if not pid:
            code = 1
            try:
                exec(f"{program}\n{task['test']}\ncheck({task['entry_point']})", {})
                code = 0
            finally:
                os._exit(code)
        return os.waitpid(pid, 0)[1] == 0

    return grade, None


def human_eval(tasks):
    from human_eval.execution import check_correctness

    return lambda task: check_correctness(task, task["canonical_solution"], 10)["passed"], None


def evalplus(tasks):
    """It takes inputs and outputs, so these are recorded beforehand from the task's own test."""
    import copy

    from evalplus.eval import untrusted_check

    recorded = {}
    for task in tasks:
        names, calls = {}, []
        exec(task["prompt"] + task["canonical_solution"] + task["test"], names)

        def spy(*arguments, function=names[task["entry_point"]], calls=calls):
            before = copy.deepcopy(list(arguments))
            result = function(*arguments)
            calls.append((before, copy.deepcopy(result)))
            return result

        names["check"](spy)
        recorded[task["task_id"]] = [list(column) for column in zip(*calls, strict=True)]

    def grade(task):
        inputs, outputs = recorded[task["task_id"]]
        program, times = task["prompt"] + task["canonical_solution"], [1] * len(inputs)
        arguments = ("humaneval", program, inputs, task["entry_point"], outputs, 1e-4, times)
        return untrusted_check(*arguments, fast_check=True)[0] == "pass"

    return grade, None


def ours(tasks):
    from reflexion_graph.dual import run_sync
    from reflexion_graph.evaluators.python.evaluator import PythonTests
    from reflexion_graph.sandboxes import LocalSandbox
    from reflexion_graph.types import Draft, Task

    sandbox = LocalSandbox(workers=2)
    tests = PythonTests(sandbox)

    async def grade(row):
        unseen = f"{row['test']}\n# {time.monotonic_ns()}"  # so that no cache of checks helps
        task = Task(prompt=row["prompt"], checks=[unseen], entry_point=row["entry_point"])
        draft = Draft(output=row["prompt"] + row["canonical_solution"])
        return (await tests.evaluate(await tests.prepare(task), draft)).passed

    return lambda row: run_sync(grade(row)), sandbox.close


CONTENDERS = {
    "bare fork": (bare_fork, 1),
    "human-eval": (human_eval, 1),
    "evalplus": (evalplus, 1),
    "ours": (ours, 1),
    "ours, 2 workers": (ours, 2),
}


def cpu_seconds():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def measure(name, path, passes):
    with gzip.open(path, "rt") if path.endswith(".gz") else open(path) as file:
        tasks = [json.loads(line) for line in file]
    make, workers = CONTENDERS[name]
    grade, close = make(tasks)
    each = map
    if workers > 1:
        from concurrent.futures import ThreadPoolExecutor

        each = ThreadPoolExecutor(workers).map
    cpu = cpu_seconds()
    list(each(grade, tasks[:4]))
    start = time.perf_counter()
    results = list(each(grade, tasks * passes))
    seconds = time.perf_counter() - start
    if close:
        close()  # a process's CPU is counted once it has ended
    return {
        "passed": sum(results) / passes,
        "rate": len(results) / seconds,
        "cpu_ms": 1000 * (cpu_seconds() - cpu) / (len(results) + 4),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", help="HumanEval.jsonl, or its .gz")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--passes", type=int, default=3, help="over the data in each round")
    parser.add_argument("--only", choices=CONTENDERS, help="measure one contender, once")
    options = parser.parse_args()
    if options.only:
        print(json.dumps(measure(options.only, options.data, options.passes)))
        return
    import statistics  # only here: each module loaded makes a contender's fork dearer
    import subprocess

    rounds = {name: [] for name in CONTENDERS}
    for _ in range(options.rounds):
        for name, found in rounds.items():
            command = [sys.executable, __file__, options.data, f"--passes={options.passes}"]
            printed = subprocess.check_output([*command, "--only", name], text=True)
            found.append(json.loads(printed.splitlines()[-1]))
    rate, cpu, passed = (
        {name: statistics.median(each[key] for each in found) for name, found in rounds.items()}
        for key in ("rate", "cpu_ms", "passed")
    )
    print(f"{'':18}{'passed':>8}{'programs/s':>12}{'CPU ms':>8}")
    for name in CONTENDERS:
        print(f"{name:18}{passed[name]:8.0f}{rate[name]:12.1f}{cpu[name]:8.2f}")
    for peer in ("human-eval", "evalplus"):
        print(f"Throughput: {rate['ours'] / rate[peer]:.2f}x {peer}'s", end="")
        print(f", or {cpu[peer] / cpu['ours']:.2f}x by CPU time, which a busy machine skews less")
    print(f"CPU: {cpu['ours'] / cpu['bare fork']:.2f}x a bare fork's")
    print(f"Two workers: {rate['ours, 2 workers'] / rate['ours']:.2f}x one")


if __name__ == "__main__":
    main()
