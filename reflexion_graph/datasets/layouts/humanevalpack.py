"""HumanEvalPack: HumanEval in six languages, to write from a stub or to repair.

Writing Python from a stub is HumanEval itself, so HumanEval's layout reads those rows.
As in the published harness, a program has the usual imports without asking. It may have a `main`
of its own. The tests end by printing a line, so a program that exits early does not pass.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from reflexion_graph._util.text import fenced
from reflexion_graph.checks import Check, CommandCheck
from reflexion_graph.datasets.problem import Layout, Problem
from reflexion_graph.errors import unknown_name
from reflexion_graph.files.rows import DataRow
from reflexion_graph.prompts import render
from reflexion_graph.types import Task

_DONE = "The tests have finished."


@dataclass(frozen=True)
class Language:
    name: str
    file: str
    version: str
    """A command that fails if the toolchain is not installed."""
    script: str
    files: Callable[[str, str], dict[str, str]]
    """Makes the files that the script needs, from the stub and the tests."""
    expect: str = _DONE
    seconds: float = 60
    libraries: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """For each library: a pattern that finds its use, and a command that looks for it."""

    def check(self, stub: str, tests: str) -> CommandCheck:
        script = f"set -e\n({self.version}) >/dev/null\ntest -f {self.file}\n{self.script}"
        return CommandCheck(
            command="sh check.sh",
            write=self.file,
            files={"check.sh": script, **self.files(stub, tests)},
            expect=self.expect,
            timeout=self.seconds,
        )


def _javascript(stub: str, tests: str) -> dict[str, str]:
    # Left as it is, console.assert only prints, and node would exit with 0.
    strict = "\n;console.assert = require('assert').ok;\n"
    return {"tests.js": f"{strict}{tests}\n;console.log('{_DONE}');\n"}


_CPP_HEADERS = (
    "algorithm climits cmath cstring deque fstream iostream list map numeric queue set sstream "
    "stack string vector"
)
# All those headers double the time to compile, so they are added only if it fails without them.
_CPP_SCRIPT = """\
libraries=$(grep -q openssl solution.cpp && echo -lcrypto || true)
g++ -std=c++17 -w tests.cpp -o tests $libraries 2>/dev/null ||
    g++ -std=c++17 -w -fmax-errors=5 -include usual.h tests.cpp -o tests $libraries
./tests
"""


def _cpp(stub: str, tests: str) -> dict[str, str]:
    def includes(names: str) -> str:
        return "".join(f"#include <{name}>\n" for name in names.split())

    source = (
        includes("stdio.h stdlib.h math.h algorithm")
        + '#define main solution_main\n#include "solution.cpp"\n#undef main\nusing namespace std;\n'
        + re.sub(r"\bint main\s*\(\s*\)", "void run_tests()", tests)
        + f'\nint main() {{ run_tests(); puts("{_DONE}"); }}\n'
    )
    return {"tests.cpp": source, "usual.h": includes(_CPP_HEADERS) + "using namespace std;\n"}


def _header(name: str) -> tuple[str, str]:
    return name, f"echo '#include <{name}>' | g++ -E -x c++ - >/dev/null"


_JAVA_IMPORTS = "import java.util.*; import java.util.stream.*; "
_JAVA_SCRIPT = f"""\
mkdir build
sed -e '1s/^/{_JAVA_IMPORTS}/' -e 's/public class Main/class Main/' \\
    Solution.java >build/Solution.java
javac -J-XX:TieredStopAtLevel=1 -encoding UTF-8 -nowarn -d build build/Solution.java Tests.java
java -cp build Tests
"""


def _java(stub: str, tests: str) -> dict[str, str]:
    imports = _JAVA_IMPORTS + " ".join(re.findall(r"(?m)^import .*;", stub))
    runner = (
        "class Tests { public static void main(String[] args) throws Exception { "
        f'PublishedTests.main(args); System.out.println("{_DONE}"); }} }}'
    )
    renamed = tests.replace("public class Main", "class PublishedTests")
    return {"Tests.java": f"{imports}\n{renamed}\n{runner}\n"}


_GO_PACKAGES = {
    "crypto/md5": "Size",
    "fmt": "Sprint",
    "math": "Pi",
    "math/rand": "Int",
    "regexp": "Match",
    "sort": "Ints",
    "strconv": "Itoa",
    "strings": "Join",
    "time": "Now",
}
"""One name from each package. Go refuses an unused import, so the script uses each name."""
_GO_SCRIPT = f"""\
imports= uses=
for each in {" ".join(f"{path}.{name}" for path, name in _GO_PACKAGES.items())}; do
    path=${{each%.*}}
    if grep -Eq "^(import)?[[:space:](]*\\"$path\\"" solution.go; then :
    elif grep -q "${{path#*/}}\\\\.[A-Z]" solution.go; then imports="$imports import \\"$path\\";"
    else continue; fi
    uses="$uses var _ = ${{each#*/}};"
done
{{ printf 'package main;%s' "$imports"; sed 's/^package .*//' solution.go; printf '\\n%s\\n' "$uses"
}} >build/solution.go
go test -trimpath -vet=off -v ./build
"""
_GO_ASSERT = """\
// The part of testify that the tests use, so that nothing has to be downloaded.
package assert

import ("reflect"; "testing")

type Assertions struct{ t *testing.T }

func New(t *testing.T) Assertions { return Assertions{t} }

func (a Assertions) Equal(expected, actual interface{}, notes ...interface{}) {
	a.t.Helper()
	if !reflect.DeepEqual(expected, actual) {
		a.t.Errorf("expected %#v, got %#v", expected, actual)
	}
}
"""


def _go(stub: str, tests: str) -> dict[str, str]:
    used = [path for path in _GO_PACKAGES if re.search(rf"\b{path.split('/')[-1]}\.[A-Z]", tests)]
    imports = "; ".join(f'"{path}"' for path in ("testing", "task/assert", *used))
    uses = "".join(f"var _ = {path.split('/')[-1]}.{_GO_PACKAGES[path]}\n" for path in used)
    return {
        "go.mod": "module task\n\ngo 1.18\n",
        "assert/assert.go": _GO_ASSERT,
        "build/solution_test.go": f"package main\nimport ({imports})\n{tests}\n{uses}",
    }


# Every stub imports three crates, but few programs use one. The others are built without cargo.
_RUST_SCRIPT = r"""
sed -E 's/^use (rand::Rng|regex::Regex|md5);//' solution.rs | cat - tests.rs >main.rs
uses=
need() { if grep -Eq "$1" main.rs; then echo "$2" >>Cargo.toml; uses="$uses pub use $3;"; fi; }
need 'rand::' 'rand = "0.4"' rand::Rng
need 'Regex::|regex::' 'regex = "1"' regex::Regex
need 'md5::' 'md5 = "0.7"' md5::Digest
echo "mod usual { pub use std::{any::*, cmp::{self, max}, collections::*, mem::replace}; $uses }
use usual::*;" >>main.rs
export RUST_BACKTRACE=0
if [ -n "$uses" ]; then RUSTFLAGS=-Awarnings exec cargo test --offline published_tests; fi
rustc --edition 2021 --test -A warnings main.rs -o tests
./tests published_tests
"""
_CARGO = (
    '[package]\nname = "task"\nversion = "0.1.0"\nedition = "2021"\n'
    '[[bin]]\nname = "task"\npath = "main.rs"\n[workspace]\n[dependencies]\n'
)
_RAND_PROBE = (
    f"echo '{_CARGO}rand = \"0.4\"' >Cargo.toml && touch main.rs && cargo check --tests --offline"
)


def _rust(stub: str, tests: str) -> dict[str, str]:
    renamed = tests.replace("mod tests", "mod published_tests")
    return {"tests.rs": f"\n{renamed}\n", "Cargo.toml": _CARGO}


LANGUAGES = {
    "javascript": Language(
        "JavaScript",
        "solution.js",
        "node --version",
        "cat solution.js tests.js >main.js\nnode main.js\n",
        _javascript,
    ),
    "cpp": Language(
        "C++",
        "solution.cpp",
        "g++ --version",
        _CPP_SCRIPT,
        _cpp,
        libraries={name: _header(name) for name in ("boost/any.hpp", "openssl/md5.h")},
    ),
    "java": Language("Java", "Solution.java", "command -v javac || javac", _JAVA_SCRIPT, _java),
    "go": Language("Go", "solution.go", "go version", _GO_SCRIPT, _go, "--- PASS: ", 180),
    "rust": Language(
        "Rust",
        "solution.rs",
        "rustc --version",
        _RUST_SCRIPT,
        _rust,
        "test result: ok.",
        180,
        {"rand": ("rand::[a-z]", _RAND_PROBE)},
    ),
}
"""The languages, by the start of their task ids."""


def _label(row: DataRow) -> str:
    """The language, as in the id `CPP/12`."""
    return str(row.values["task_id"]).partition("/")[0].strip().lower()


def _write(row: DataRow) -> Problem:
    """The loop runs `example_test`. As in the published harness, only `test` grades a program."""
    language, task_id, stub = LANGUAGES[_label(row)], row.name("task_id"), row.text("prompt")
    examples, test = row.optional("example_test"), row.text("test")
    shown: list[Check] = [] if examples in ("", "None") else [language.check(stub, examples)]
    prompt = render("task_stub", language=language.name, code=fenced(stub))
    return Problem(
        task_id=task_id,
        task=Task(prompt=prompt, checks=shown, task_id=task_id),
        hidden_checks=[language.check(stub, test)],
        hidden_only=True,
        stub=stub,
        probes=_probes(row, language),
    )


def _fix(row: DataRow) -> Problem:
    """As in the paper's HumanEvalFix: the code has no docstring, and the tests are shown."""
    label, task_id, test = _label(row), row.name("task_id"), row.text("test")
    if label != "python" and label not in LANGUAGES:
        raise unknown_name("language", label, ["python", *LANGUAGES])
    language, stub, name = LANGUAGES.get(label), row.text("declaration"), row.name("entry_point")
    if label == "go":  # its declaration lacks the imports and the helpers
        stub = re.sub(r"(?m)^//.*\n", "", row.text("prompt"))
    elif label == "cpp" and (head := re.search(rf"\b{re.escape(name)} ?\(.*\{{.*\n", stub)):
        stub = stub[: head.end()]  # in one task, the declaration includes part of the body
    prompt = render(
        "task_bug",
        language=language.name if language else "Python",
        name=name,
        code=fenced(stub.lstrip("\n") + row.text("buggy_solution")),
        tests=fenced(test.strip("\n")),
    )
    if language is None:
        task = Task(prompt=prompt, checks=[test], entry_point=name, task_id=task_id)
        return Problem(task_id=task_id, task=task, stub=stub)
    task = Task(prompt=prompt, checks=[language.check(stub, test)], task_id=task_id)
    return Problem(task_id=task_id, task=task, stub=stub, probes=_probes(row, language))


def _probes(row: DataRow, language: Language) -> dict[str, str]:
    """A command that looks for each library that the stub or the tests use."""
    given = row.text("prompt") + row.text("test")
    return {
        name: probe for name, (sign, probe) in language.libraries.items() if re.search(sign, given)
    }


_KEYS = ("task_id", "prompt", "declaration", "test")
WRITE = Layout("HumanEvalPack", _KEYS, _write, only=lambda row: _label(row) in LANGUAGES)
FIX = Layout("HumanEvalPack's repairs", (*_KEYS, "buggy_solution", "entry_point"), _fix)
