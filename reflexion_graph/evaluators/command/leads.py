"""Finding the code that the failing tests ran."""

import contextlib
import json
import re
from pathlib import Path

from reflexion_graph.components.base import Lead
from reflexion_graph.evaluators.command.running import Runner

_SECONDS, _MOST_LEADS = 120, 40
_SET_UP = """\
export REFLEXION_TRACED="$(pwd -P)" PYTHONDONTWRITEBYTECODE=1
export PYTHONPATH="$TMPDIR/.leads${PYTHONPATH:+:$PYTHONPATH}"
export PYTEST_ADDOPTS="-p reflexion_tracer $PYTEST_ADDOPTS"
"""
_MAY_RUN_PYTEST = re.compile(r"\b(?:py\.?test|make|just|nox|hatch|pdm|poe)\b|\.sh\b")


async def leads(runner: Runner) -> list[Lead]:
    """The first failing test, and then the lines that failing tests ran most and others least."""
    job = runner.job
    if not _MAY_RUN_PYTEST.search(job.command):
        return []
    tracer = Path(__file__).with_name("tracer.py").read_text()
    traced = job.replace(
        command=_SET_UP + job.command.replace("PYTHONPATH=", 'PYTHONPATH="$TMPDIR/.leads":'),
        temp_files={**job.temp_files, ".leads/reflexion_tracer.py": tracer},
        discard=True,
        collect=["$TMPDIR/.leads/*.json"],
        seconds=min(job.seconds, _SECONDS),
    )
    report = await runner.execute(traced)
    tests, lines = list[Lead](), list[tuple[float, Lead]]()
    for data in report.files.values():
        with contextlib.suppress(ValueError, TypeError):  # It may have been stopped mid-write.
            failed, scores = json.loads(data)
            tests += [Lead(*place) for place in failed]
            lines += [(score, Lead(path, line)) for score, path, line in scores]
    lines.sort(key=lambda scored: -scored[0])
    return [*tests[:1], *(lead for _, lead in lines[:_MOST_LEADS])]
