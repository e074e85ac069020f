"""Grade HumanEvalPack's correct and buggy solutions confined, and compare with a plain run.

python benchmarks/humanevalpack.py FILE... --out results.jsonl [--only 0,1,2]

The correct solution is graded in the mode that writes, and the buggy one in the mode that repairs.
The plain run joins the code and its tests, and runs them UNCONFINED: give it only the published
files. Each result is saved as it comes, so the same command resumes.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from reflexion_graph.datasets import load_dataset, score
from reflexion_graph.files.rows import read_rows

PLAIN = {
    "Python": ("main.py", f"{sys.executable} main.py"),
    "JavaScript": ("main.js", "node main.js"),
    "CPP": ("main.cpp", "g++ -std=c++11 -w main.cpp -lcrypto && ./a.out"),
    "Java": ("Main.java", "javac Main.java && java Main"),
    "Go": ("main_test.go", "go test -vet=off main_test.go"),
    "Rust": ("main.rs", "rustc --edition 2021 --test -A warnings main.rs && ./main"),
}
CPU_SECONDS = {"Python": 3, "JavaScript": 3, "CPP": 6}
"""For each process, so that a bug which loops ends soon even on a busy machine."""
GO_ASSERT = """
type checker struct{ t *testing.T }
func (c checker) New(t *testing.T) checker { return checker{t} }
func (c checker) Equal(a, b any, _ ...any) { if !reflect.DeepEqual(a, b) { c.t.Fail() } }
var assert checker
"""


def source(language, row, body):
    # In C++ only the declaration has all the headers. That of task 38 runs on into its body.
    stub = row["declaration" if language == "CPP" and row["task_id"] != "CPP/38" else "prompt"]
    code = f"{stub}{body}\n{row['test']}"
    if language == "Rust":
        return re.sub(r"use (rand::Rng|regex::Regex|md5);", "", code)
    if language == "Go":
        code = re.sub(r"(?m)^\s*//.*|import \([^)]*\)", "", code) + GO_ASSERT
        names = "testing reflect fmt math math/rand regexp sort strconv strings time crypto/md5"
        used = [name for name in names.split() if re.search(rf"\b{Path(name).name}\.[A-Z]", code)]
        return "package main\n" + "".join(f'import "{name}"\n' for name in used) + code
    return code


def plain(language, row, body):
    name, command = PLAIN[language]
    limits = f"ulimit -t {CPU_SECONDS.get(language, 30)}; ulimit -d 4000000"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_text(source(language, row, body))
        done = subprocess.run(f"{limits}; {command}", shell=True, cwd=folder, capture_output=True)
    return done.returncode == 0 and b"Assertion failed" not in done.stderr


def confined(language, problem, body):
    def limited(checks):
        limit = f"ulimit -t {CPU_SECONDS.get(language, 30)}"
        return [check.replace(command=f"{limit}; {check.command}") for check in checks]

    if problem.commands:
        task = problem.task.replace(checks=limited(problem.task.checks))
        problem = problem.replace(task=task, hidden_checks=limited(problem.hidden_checks))
    return score([problem], [{"task_id": problem.task_id, "completion": body}]).grades[0]


def results(path, only, done):
    modes = {
        "canonical_solution": load_dataset(path),
        "buggy_solution": load_dataset(f"{path}:fix"),
    }
    for position, row in enumerate(each.values for each in read_rows(path, keys=())):
        language, _, number = row["task_id"].partition("/")
        for key, problems in modes.items():
            if (row["task_id"], key) not in done and (not only or number in only):
                grade = confined(language, problems[position], row[key])
                yield {**grade.dump(), "key": key, "plain": plain(language, row, row[key])}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", type=lambda text: text.split(","))
    options = parser.parse_args()
    with options.out.open("a+") as out:
        out.seek(0)
        lines = [json.loads(line) for line in out]
        done = {(line["task_id"], line["key"]) for line in lines}
        for path in options.files:
            for line in results(path, options.only, done):
                lines.append(line)
                print(json.dumps(line), file=out, flush=True)
    counts = {}
    for line in lines:
        count = counts.setdefault((line["task_id"].partition("/")[0], line["key"]), Counter())
        agrees = bool(line["passed"]) == line["plain"]
        count.update(graded=1, passed=int(line["passed"] is True), agree=int(agrees))
        if not agrees or line["passed"] is not (line["key"] == "canonical_solution"):
            print(line["task_id"], line["key"], line["status"], "plain:", line["plain"])
    for group, count in counts.items():
        print(*group, dict(count))


if __name__ == "__main__":
    main()
