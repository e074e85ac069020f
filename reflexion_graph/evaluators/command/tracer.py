"""A pytest plug-in that ranks lines by the failing and the passing tests that run them.

It is copied into the project's own Python, so it uses only the standard library.
"""

import inspect
import json
import os
import sys
from collections import Counter
from typing import Any

_ROOT = os.path.join(os.environ.get("REFLEXION_TRACED", "\0"), "")
_ran: "dict[tuple[str, int], None]" = {}
_runs: "dict[str, Counter[tuple[str, int]]]" = {k: Counter() for k in ("import", "pass", "fail")}
_tests: "dict[str, Any]" = {}
_failed: "dict[str, tuple[str, int]]" = {}


def _trace(frame: Any, event: str, _: Any) -> Any:
    code = frame.f_code
    if event == "line":
        _ran[code.co_filename, frame.f_lineno] = None
    ours = code.co_filename.startswith(_ROOT) and "site-packages" not in code.co_filename
    return _trace if ours and code.co_flags & inspect.CO_OPTIMIZED else None


def pytest_collection() -> None:
    sys.settrace(_trace)


def pytest_runtest_setup(item: Any) -> None:
    _tests[item.nodeid] = hasattr(item, "function") and str(item.fspath)  # A doctest is source.
    _runs["import"].update(list(_ran))
    sys.settrace(_trace)


def pytest_runtest_logreport(report: Any) -> None:
    if report.failed and report.nodeid in _tests:
        _failed[report.nodeid] = (report.location[0], (report.location[1] or 0) + 1)


def pytest_runtest_logfinish(nodeid: str) -> None:
    sys.settrace(None)
    _runs["fail" if nodeid in _failed else "pass"].update(list(_ran))
    _ran.clear()
    if nodeid in _failed and len(_failed) == 1:  # A later test may hang.
        pytest_sessionfinish()


def pytest_sessionfinish() -> None:
    """Score by Ochiai's measure. What ran on import counts as run by every test."""
    test_files, scores = set(_tests.values()), []
    for at in [*_runs["fail"], *_runs["import"]] if _failed else []:
        failed, passed = _runs["fail"][at], _runs["pass"][at]
        score = failed / (failed + passed) ** 0.5 if failed else len(_failed) / len(_tests) ** 0.5
        if at[0] not in test_files and not at[0].endswith("conftest.py"):
            scores.append((score, at[0][len(_ROOT) :], at[1]))
    with open(f"{__file__}.{os.getpid()}.json", "w") as file:
        json.dump([list(_failed.values()), scores], file)
