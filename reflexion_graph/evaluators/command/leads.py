"""Finding the code that the failing tests ran."""

import contextlib
import json
import math
import re
from collections import Counter
from pathlib import Path

from reflexion_graph import dual
from reflexion_graph.components.base import Lead
from reflexion_graph.sandboxes.commands import CommandJob, CommandRunner

_SECONDS, _MOST_LEADS, _MOST_TESTS = 120, 200, 2
_SET_UP = """\
export REFLEXION_TRACED="$(pwd -P)" PYTHONDONTWRITEBYTECODE=1
export PYTHONPATH="$TMPDIR/.leads${PYTHONPATH:+:$PYTHONPATH}"
export PYTEST_ADDOPTS="-p reflexion_tracer $PYTEST_ADDOPTS"
"""
_MAY_RUN_PYTEST = re.compile(r"\b(?:py\.?test|make|just|nox|hatch|pdm|poe)\b|\.sh\b")


async def leads(sandbox: CommandRunner, job: CommandJob) -> list[Lead]:
    """The first failing tests, and then the lines that they ran, by Ochiai's measure."""
    if not _MAY_RUN_PYTEST.search(job.command):
        return []
    tracer = Path(__file__).with_name("tracer.py").read_text()
    traced = job.replace(
        command=_SET_UP + job.command.replace("PYTHONPATH=", 'PYTHONPATH="$TMPDIR/.leads":'),
        temp_files={**job.temp_files, ".leads/reflexion_tracer.py": tracer},
        collect=["$TMPDIR/.leads/*.json"],
        seconds=min(job.seconds, _SECONDS),
    )
    report = await dual.either(sandbox.run_command, sandbox.arun_command, traced)
    tests: list[Lead] = []
    failing, passing = Counter[Lead](), Counter[Lead]()
    for data in report.files.values():
        # The code under test could have written anything here.
        with contextlib.suppress(ValueError, TypeError, KeyError):
            found = json.loads(data)
            tests += [Lead(str(path), int(line)) for path, line in found["failed"]]
            for path, line, failed, passed in found["lines"]:
                failing[Lead(str(path), int(line))] += abs(int(failed))
                passing[Lead(str(path), int(line))] += abs(int(passed))
    ranked = sorted(+failing, key=lambda at: -failing[at] / math.sqrt(failing[at] + passing[at]))
    return [*list(dict.fromkeys(tests))[:_MOST_TESTS], *ranked[:_MOST_LEADS]]
