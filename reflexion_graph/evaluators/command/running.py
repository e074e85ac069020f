"""Running a command in a sandbox so that its tests' results can be read."""

import base64
import io
import os
import re
import shlex
import stat
import tarfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from reflexion_graph import dual
from reflexion_graph._util.redaction import redact
from reflexion_graph._util.text import shorten
from reflexion_graph.errors import InputError, SandboxOutage
from reflexion_graph.evaluators.command.logs import Lint, read_lint, read_results
from reflexion_graph.evaluators.command.results import COLOUR, SuiteResults
from reflexion_graph.sandboxes.commands import CommandJob, CommandReport, CommandRunner
from reflexion_graph.sandboxes.local import default_sandbox

Entry = tuple[int, bytes]
"""A file's mode and its content, or a link's mode and its target."""

OUTPUT_MB = 64
NOT_RUN = 213
"""The exit code if `REFLEXION_MUST_DISCARD` is set, and the command would have no overlay."""
_SETUP_SECONDS = 1800
_USUAL_REPORTS = """
*.xml */*.xml target/*-reports/*.xml */target/*-reports/*.xml target/nextest/*/*.xml
build/test-results/*/*.xml */build/test-results/*/*.xml
"""
# pytest writes its XML to a pipe, so that one run does not overwrite another's. It expands
# variables in the path, which sends the XML of a pytest that a test starts elsewhere.
# Go prints the names of passing tests only with -v. Only reports that this run wrote are read.
_SCRIPT = """\
[ -z "$REFLEXION_MUST_DISCARD" ] || [ -n "$REFLEXION_DISCARDS" ] || exit {not_run}
unset REFLEXION_MUST_DISCARD
_out="$TMPDIR/.reflexion"
[ ! -f "$_out/removed" ] || xargs -0 rm -f -- <"$_out/removed" 2>/dev/null
[ ! -f "$_out/hidden" ] || [ -z "$REFLEXION_DISCARDS" ] || xargs -0 rm -f -- <"$_out/hidden"
[ ! -f "$_out/files" ] || base64 -d <"$_out/files" | tar -xmof - 2>"$_out/fault" || exit
rm -f "$_out/fault"
pwd -P >"$_out/folder"
mkfifo "$_out/"'$PYTEST_CURRENT_TEST.xml'
cat "$_out/"'$PYTEST_CURRENT_TEST.xml' >"$_out/pytest" &
exec 9>"$_out/"'$PYTEST_CURRENT_TEST.xml'
for _name in {programs}; do command -v "$_name" >/dev/null || echo "$_name"; done >"$_out/missing"
sleep 0.01
PYTEST_ADDOPTS="--junitxml='$_out/\\$PYTEST_CURRENT_TEST.xml' -o junit_family=xunit1 \\
$PYTEST_ADDOPTS" NODE_OPTIONS="--require \\"$_out/reporters.cjs\\" $NODE_OPTIONS" \\
GOFLAGS="$GOFLAGS -v" /bin/sh -c {command} 9>&-
_code=$?
exec 9>&-
wait
find {reports} -type f -newer "$_out/folder" -exec grep -q '<testsuite' {{}} \\; \\
  -exec cat {{}} \\; -exec printf '\\0' \\; >"$_out/junit" 2>/dev/null
exit $_code
"""
# Node loads this first, so Jest and Vitest are asked for a report however they are started.
# Mocha takes only one reporter, so its events are written down in their layout.
_REPORTERS = """\
const runner = /(?:^|\\/)_?(jest|vitest|mocha)(?:\\.[cm]?js)?$/.exec(process.argv[1] || '');
const chosen = process.argv.some((word) => /^--(outputFile|json$|$)/.test(word));
if (runner && !chosen && !process.env.REFLEXION_REPORTS) {
  process.env.REFLEXION_REPORTS = '1';
  const file = `${__dirname}/${process.pid}.json`;
  if (runner[1] === 'jest') process.argv.push('--json', `--outputFile=${file}`);
  else if (runner[1] === 'mocha') try { listen(file); } catch { /* Its counts are read. */ }
  else process.argv.push('--reporter=default', '--reporter=json', `--outputFile.json=${file}`);
}
function listen(file) {
  const fs = require('fs'), path = require('path'), testResults = [];
  const { prototype } = require(path.join(fs.realpathSync(process.argv[1]), '../..')).Runner;
  const { run } = prototype;
  const said = (error) => (error ? [String(error.stack || error.message)] : []);
  const note = (status) => (test, error) => testResults.push({
    name: test.file || '',
    status,
    assertionResults: [{ fullName: test.fullTitle(), status, failureMessages: said(error) }],
  });
  prototype.run = function (...given) {
    this.on('pass', note('passed')).on('fail', note('failed')).on('pending', note('pending'));
    process.on('exit', () => fs.writeFileSync(file, JSON.stringify({ testResults })));
    return run.apply(this, given);
  };
}
"""
_STEP = '(\n{1}\n) || {{ _failed=$?; printf "\\nCommand {0} failed.\\n"; }}\n'
_OUT = "$TMPDIR/.reflexion/"
_COLLECTED = ("folder", "fault", "missing", "pytest", "junit", "*.json")
_OURS = re.compile(
    r"^(?:-+ generated xml file: |(?:JSON report|Test results) written to).*\n", re.M
)


@dataclass(frozen=True)
class Variant:
    """How the files that a command sees differ from those in its folder."""

    files: Mapping[str, Entry | None] = field(default_factory=dict)
    """A path with `None` is deleted."""
    hidden: Sequence[str] = ()
    """Ignored files. They are hidden only by a sandbox that discards the command's writes."""

    def __or__(self, other: "Variant") -> "Variant":
        return Variant({**self.files, **other.files}, [*self.hidden, *other.hidden])

    def temp_files(self) -> dict[str, str]:
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for path, (mode, data) in ((p, entry) for p, entry in self.files.items() if entry):
                member = tarfile.TarInfo(path)
                member.mode = stat.S_IMODE(mode)
                if stat.S_ISLNK(mode):
                    member.type, member.linkname = tarfile.SYMTYPE, data.decode(errors="replace")
                else:
                    member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
        texts = {
            "removed": "\0".join(self.files),
            "hidden": "\0".join(self.hidden),
            "files": base64.b64encode(packed.getvalue()).decode() * any(self.files.values()),
        }
        return {f".reflexion/{name}": text for name, text in texts.items() if text}


@dataclass(frozen=True)
class Outcome:
    """One run of a command. Paths in its text are relative to the command's folder."""

    code: int
    end: str
    output: str
    isolation: str
    results: SuiteResults
    missing: list[str]
    """Programs in the command line that are not on the PATH."""
    discarded: bool = False
    """The sandbox threw the command's writes away, so the folder itself is untouched."""
    rewritten: Sequence[str] = ()
    """The existing files that the command is known to have changed while it ran."""
    lint: Lint = field(default_factory=lambda: Lint({}, []))

    @property
    def succeeded(self) -> bool:
        return self.code == 0 and self.end == "exit"


@dataclass(frozen=True)
class Runner:
    """Commands, with where and how they run. The job has them all on one line, for people."""

    commands: Sequence[str]
    job: CommandJob
    chosen: CommandRunner | None = None
    report: str | None = None
    expect: str | None = None
    own_timeout: bool = False
    """The user has set the time limit, so a first run that reaches it is a verdict."""

    async def run(self, format: str | None, variant: Variant, **changes: Any) -> Outcome:
        """Run with some changes to the job. Results in any but a given `format` are ignored."""
        job = self.job.replace(**changes)
        steps = "".join(_STEP.format(*step) for step in enumerate(self.commands, 1))
        script = f"{steps}exit ${{_failed:-0}}" if len(self.commands) > 1 else job.command
        files = await dual.offload(variant.temp_files)
        wrapped = job.replace(
            command=_SCRIPT.format(
                command=shlex.quote(script),
                not_run=NOT_RUN,
                programs=shlex.join(name for each in self.commands for name in _programs(each)),
                reports=_report_paths(job.command, self.report),
            ),
            env={"PYTHONDONTWRITEBYTECODE": "1", **job.env},
            temp_files={".reflexion/reporters.cjs": _REPORTERS, **files},
            collect=[*(_OUT + name for name in _COLLECTED), *job.collect],
            output_mb=OUTPUT_MB,
            keep_kb=OUTPUT_MB << 10,
        )
        return await dual.offload(_outcome, await self.execute(wrapped), job.folder, format)

    async def execute(self, job: CommandJob) -> CommandReport:
        sandbox = self.chosen or default_sandbox()
        return await dual.either(sandbox.run_command, sandbox.arun_command, job)

    async def set_up(self, command: str) -> None:
        """Run a command that installs or builds, and keep what it writes."""
        seconds = max(self.job.seconds, _SETUP_SECONDS)
        done = await self.execute(self.job.replace(command=command, installs=True, seconds=seconds))
        if done.code:
            offline = " Without namespaces, it has no network." * (
                done.isolation == "landlock+seccomp"
            )
            said = redact(shorten(done.output.strip(), 2000))
            raise InputError(f"The set-up command `{command}` failed.{offline}\n{said}".strip())

    async def discards(self) -> bool:
        """Whether the sandbox can throw writes away. A run that is cut short does not say."""
        try:
            return (await self.execute(self.job.replace(command=":", discard=True))).discarded
        except (InputError, SandboxOutage):
            return False


def _outcome(done: CommandReport, folder: Path, format: str | None) -> Outcome:
    def file(name: str) -> bytes:
        return done.files.get(_OUT + name, b"")

    if fault := file("fault").decode(errors="replace").strip():
        raise SandboxOutage(f"The files for an experiment could not be put in place: {fault}")
    root = (file("folder").decode(errors="replace").strip() or str(folder)).rstrip("/") + "/"
    output = done.output if done.end == "exit" else shorten(done.output, 1 << 20)
    output = _OURS.sub("", COLOUR.sub("", output.replace("\r\n", "\n")))
    output = output.replace(f"file://{root}", "").replace(root, "")
    as_json = [data for name, data in done.files.items() if name.endswith(".json")]
    reports = b"\0".join([file("pytest"), file("junit"), *as_json])
    reports = reports.replace(f"file://{root}".encode(), b"").replace(root.encode(), b"")
    results = read_results(output, filter(None, reports.split(b"\0")), format)
    files = {name: _within(folder, name) for name in {case.file for case in results.cases}}
    results = replace(results, cases=[replace(c, file=files[c.file]) for c in results.cases])
    missing = file("missing").decode(errors="replace").split()
    written = (name for name in done.files if done.discarded and (folder / name).is_file())
    return Outcome(
        done.code,
        done.end,
        output,
        done.isolation,
        results,
        missing,
        done.discarded,
        [name for name in written if (folder / name).read_bytes() != done.files[name]],
        read_lint(output if done.code else ""),
    )


def _within(folder: Path, name: str) -> str:
    """pytest names a file from the folder of its settings, which may lie above the command's."""
    paths = (top / name for top in (folder, *folder.parents))
    found = next((p for p in paths if p.is_relative_to(folder) and os.path.isfile(p)), None)
    return found.relative_to(folder).as_posix() if found else name


def _programs(command: str) -> list[str]:
    """The programs that a plain command line looks for on the PATH."""
    if re.search(r"[$`(){}\n]|<<|\|\||PATH=|(^|[;&]) *(\.|source|if|for|while|case) ", command):
        return []
    words = shlex.shlex(command, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    programs, first = [], True
    try:
        for word in words:
            if first and re.fullmatch(r"[A-Za-z][\w.+-]*", word):
                programs.append(word)
            first = word in ("&&", ";", "|") or (first and "=" in word)
    except ValueError:  # the shell will report the open quote
        return []
    return programs


def _report_paths(command: str, report: str | None) -> str:
    """Where `find` is to look for JUnit XML."""
    if report is not None:
        pattern = "./" + report.removeprefix("./").replace("**/", "*")
        top = re.split(r"[*?[]", pattern)[0].rpartition("/")[0]
        return f"{shlex.quote(top)} -path {shlex.quote(pattern)}"
    named = re.findall(r"(?:^|(?<=[\s=:>'\"]))([\w./-]+\.xml)\b", command)
    paths = [name if name[0] == "/" else f"./{name}" for name in named if name.count("/") > 1]
    return " ".join([*(f"./{glob}" for glob in _USUAL_REPORTS.split()), *paths, "-prune"])
