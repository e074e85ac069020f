"""Finding out whether a command's first run failed for some other cause than the code.

To blame the sandbox takes both an error in the output and a fact about this machine.
"""

import contextlib
import os
import re
import shlex
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

from reflexion_graph import dual
from reflexion_graph.errors import InputError
from reflexion_graph.evaluators.command.results import CaseResult
from reflexion_graph.evaluators.command.running import Outcome, Runner
from reflexion_graph.evaluators.command.scoring import Baseline
from reflexion_graph.sandboxes.neighbours import linked_packages
from reflexion_graph.sandboxes.runner.toolchains import passed_on

_UNREADABLE = re.compile(r"(?i)no such file|not (found|exist)|denied|ENOENT|can\S+ (open|find)")
_PATH = re.compile(r"(?<![\w./-])(?:\.\.)?(?:/[\w.@+-]+)+")
_NO_MODULE = re.compile(r"(?:No module named|find module|find package) '(?:@[\w-]+/)?([\w-]+)")
_REFUSED = re.compile(r"(?i)connection refused|ECONNREFUSED|connect call failed|failed to connect")
_PORT = re.compile(r"(?i)(?:(?:localhost|127\.0\.0\.1|::1\]?)(?::|['\"], ?)|\bport\W{1,3})(\d+)")
_OFFLINE = re.compile(
    r"(?i)network is unreachable|failure in name resolution|could not resolve host|EAI_AGAIN"
    r"|ENOTCACHED|GOPROXY=off|network (connectivity is|was) disabled|offline mode"
)
_NEEDS_NAMESPACES = re.compile(r"(?i)\b(socket|SemLock|listen|openpty|/dev/shm)\b")
_NOT_PERMITTED = re.compile(r"(?i)not permitted|EPERM|\[Errno 13\] Permission denied$", re.M)
_UNSET = r"(?m)KeyError: '{0}'|\b{0}\b.{{0,40}}(not set|unset|unbound|required|missing|must be set)"
_ABOUT_VARIABLES = re.compile(r"(?i)environ|getenv|\benv\b|variable|parameter|<frozen os>")
_SET_ANYWAY = {"PWD", "OLDPWD", "SHLVL", "TERM", "TMPDIR", "PYTEST_CURRENT_TEST"}
_LAST_LINES = 4
_NOT_FOUND = re.compile(
    r"""^(?:\S*sh|make(?:\[\d+\])?|\S*env|timeout|\S+\.sh):\ (?:(?:line\ )?\d+:\ )?(?:exec:\ )?
        ['\u2018]?(?P<name>[^:\n]+?)['\u2019]?:
        \ (?:(?:[Cc]ommand\ )?not\ found|No\ such\ file\ or\ directory|Permission\ denied)$""",
    re.VERBOSE | re.M,
)
_BAD_START = re.compile(
    r"""^(?:
        \S*python[\d.]*:\ (?:No\ module\ named\ |can't\ open\ file\ ).*
        | /bin/sh:\ (?:-c:\ )?(?:line\ )?\d+:
          \ (?:[Ss]yntax\ error|unexpected\ EOF|cannot\ open\ |can't\ cd).*
        | (?:ba)?sh:\ (?:0:\ cannot\ open\ .*|\S+\.sh:\ No\ such\ file.*)
        | \S*(?:pytest|__main__\.py):\ error:\ unrecognized\ arguments.*
        | ERROR:\ file\ or\ directory\ not\ found.*
        | npm\ (?:error|ERR!)\ (?:Missing\ script|enoent\ Could\ not\ read\ package\.json).*
        | make:\ \*\*\*\ (?:No\ targets\ specified|No\ rule\ to\ make\ target\ '[^']*'\.).*
        | error:\ could\ not\ find\ `Cargo\.toml`.*
        | \[ERROR\]\ (?:Plugin|.*:\ Plugin)\ \S+\ or\ one\ of\ its\ dependencies\ could\ not.*
        | go:\ (?:go\.mod\ file\ not|cannot\ find\ main).*
        | .*\ (?:module\ lookup\ disabled\ by\ GOPROXY=off|does\ not\ contain\ main\ module.*)
    )$""",
    re.VERBOSE | re.M,
)


async def diagnose(runner: Runner, outcome: Outcome, files: Callable[[], list[str]]) -> list[str]:
    """Raise `InputError` if the sandbox explains every failure. Otherwise return any hints.

    `files` lists the files in the command's folder.
    """
    job = runner.job
    kept = {*passed_on(os.environ), *job.env, *_SET_ANYWAY}
    dropped = sorted(name for name in os.environ if name not in kept and len(name) > 1)
    hints = []
    if skipped := outcome.results.having("skipped"):
        named = await dual.offload(_names_near, skipped, job.folder, files)
        hints += [
            f"Tests were skipped ({len(skipped)}). {_no_variable(n)}" for n in dropped if n in named
        ]
    if outcome.succeeded or outcome.end != "exit":
        return hints
    # Each failure is a pair: its error alone, and all its text, which may quote source code.
    failures = [(_errors(case.detail), case.detail) for case in outcome.results.having("failed")]
    last = "\n".join(outcome.output.strip().split("\n")[-_LAST_LINES:])
    failures = failures or [(last, outcome.output)]
    everything = (_errors(outcome.output), outcome.output)
    hidden = await _hidden(runner, outcome, [error for error, _ in (*failures, everything)])

    def causes(error: str, text: str) -> Iterator[str]:
        for path in hidden.intersection(_paths_in(error, job.folder)):
            yield f"The sandbox hides {path}. Pass --readable {path}, or readable= in Python."
        for name in dropped if _ABOUT_VARIABLES.search(text) else ():
            if name in error and re.search(_UNSET.format(re.escape(name)), error):
                yield _no_variable(name)
        if outcome.isolation.startswith("namespaces") and _REFUSED.search(error):
            for port in _listening().intersection(map(int, _PORT.findall(text))) - {*job.ports}:
                yield f"The sandbox blocks port {port}. Pass --port {port}, or ports= in Python."
        forbidden = _NOT_PERMITTED.search(error) and _NEEDS_NAMESPACES.search(text)
        if outcome.isolation == "landlock+seccomp" and forbidden:
            yield (
                "This kernel gives the sandbox no namespaces, so it has no sockets and no shared "
                "memory. Pass --sandbox e2b, or --sandbox process to run the command unconfined."
            )

    found = [list(causes(*failure)) for failure in failures]
    certain = [cause for each in found for cause in each]
    if "landlock" in outcome.isolation and _OFFLINE.search(everything[0]):
        offline = "The sandbox has no network. Install what is needed first, or pass --setup."
        hints.append(offline)
        # A test that goes online may itself be the fault, but a tool that cannot download is not.
        if _OFFLINE.search(last) and not (outcome.results.cases or "Traceback" in outcome.output):
            raise InputError(f"The command fails. {offline}")
    if all(found):
        raise InputError(" ".join(["The command fails.", *list(dict.fromkeys(certain))[:5]]))
    hints += [*certain, *causes(*everything)]
    if not hints and outcome.isolation.startswith("namespaces") and _REFUSED.search(everything[0]):
        hints.append("A connection was refused. To reach a service on this machine, pass --port.")
    return list(dict.fromkeys(hints))[:5]


def baseline_of(
    runner: Runner, outcome: Outcome, unwritten: str | None, hints: list[str]
) -> Baseline:
    """Refuse a first run that is no verdict on the code. The file `unwritten` may be missing."""
    command = runner.job.command
    if outcome.end == "timeout" and not runner.own_timeout:
        raise InputError(
            f"The command `{command}` took over {runner.job.seconds:g} seconds. If it is that "
            "slow, or if a hang is the fault, pass --run-timeout, or timeout= in Python."
        )
    if cause := _why_not_started(command, outcome, unwritten):
        problem = f"The command `{command}` cannot start: {cause.rstrip('.')}."
        raise InputError(" ".join([problem, *hints]))
    base = Baseline.of(runner, outcome).replace(unwritten=bool(unwritten))
    if hints:
        warnings.warn(" ".join(hints), stacklevel=1)
        base = base.replace(verdict=base.verdict.replace(data=base.verdict.data | {"hints": hints}))
    return base


def _why_not_started(command: str, outcome: Outcome, unwritten: str | None) -> str | None:
    if outcome.code == 0 or outcome.end != "exit":
        return None
    if outcome.missing:
        return f"there is no program {outcome.missing[0]!r} on the PATH"
    if outcome.results.cases:
        return None
    causes = [found[0] for found in _BAD_START.finditer(outcome.output)]
    if outcome.code in (126, 127) or re.search(r"\] Error 12[67]$", outcome.output, re.M):
        # A path later in the command may be that of a program which failed to build.
        causes += [
            found[0]
            for found in _NOT_FOUND.finditer(outcome.output)
            if "/" not in found["name"] or command.split()[0] == found["name"]
        ]
    ours = unwritten and re.compile(rf"\b{re.escape(Path(unwritten).stem)}\b")
    return next((cause for cause in causes if not (ours and ours.search(cause))), None)


def _no_variable(name: str) -> str:
    return f"{name} is set here, but not in the sandbox. Pass --env {name}, or env= in Python."


def _names_near(
    skipped: list[CaseResult], folder: Path, files: Callable[[], list[str]]
) -> set[str]:
    """The words that may name a variable, in the skipped tests' reasons, files and fixtures."""
    names = set(re.findall(r"\b[A-Z]\w+", " ".join(case.detail for case in skipped)))
    own = {Path(case.file).name or "test" for case in skipped} | {"conftest.py"}
    for path in [path for path in files() if any(name in path for name in own)][:500]:
        with contextlib.suppress(OSError), open(folder / path, errors="replace") as file:
            names.update(re.findall(r"""(?:["']|\benv\.)(\w+)""", file.read(1 << 20)))
    return names


def _errors(text: str) -> str:
    """The lines that pytest marks as errors, or else the whole text."""
    return "\n".join(re.findall(r"(?m)^E  .*", text)) or text


def _paths_in(error: str, folder: Path) -> Iterator[str]:
    """The paths that an error says cannot be read, and the sources of modules that it misses."""
    for line in filter(_UNREADABLE.search, error.split("\n")):
        yield from (os.path.normpath(folder / path.rstrip(".")) for path in _PATH.findall(line))
    for name in set(_NO_MODULE.findall(error)):
        for link, source in linked_packages(folder, os.environ):
            held = [path.stem for path in (*source.glob("*"), *source.glob("src/*"))]
            if name in (link.name, *held):
                yield str(source)


async def _hidden(runner: Runner, outcome: Outcome, errors: list[str]) -> set[str]:
    """The paths in these errors that exist here, and that a confined shell cannot open."""
    job = runner.job
    named = {path for error in errors for path in _paths_in(error, job.folder)}
    usable = (p for p in sorted(named) if os.access(p, os.R_OK) and not Path(p).is_fifo())
    paths = [p for p in usable if not p.startswith(("/proc/", f"{job.folder}/"))][:100]
    if not paths or "landlock" not in outcome.isolation:
        return set()
    test = '[ -S "$p" ] || (exec <"$p") 2>/dev/null || echo "$p"'
    probe = job.replace(command=f"for p in {shlex.join(paths)}; do {test}; done", discard=True)
    return set((await runner.execute(probe)).output.split("\n")).intersection(paths)


def _listening() -> set[int]:
    """The TCP ports on which this machine listens. Nothing is connected to."""
    ports = set()
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        with contextlib.suppress(OSError):
            ports.update(re.findall(r":(\w{4}) \w+:0000 0A ", Path(table).read_text()))
    return {int(port, 16) for port in ports}
