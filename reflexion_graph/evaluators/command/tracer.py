"""A pytest plug-in that counts the failing and the passing tests that run each line.

It is copied into the project's own Python, so it uses only the standard library.
"""

import json
import os
import sys
from collections import Counter
from typing import Any

_ROOT = os.path.join(os.environ.get("REFLEXION_TRACED", ""), "")
_ran: "dict[tuple[str, int], None]" = {}
_counts: "dict[bool, Counter[tuple[str, int]]]" = {True: Counter(), False: Counter()}
_failed: "dict[str, tuple[str, int]]" = {}
_test_files = set()


def _trace(frame: Any, event: str, _: Any) -> Any:
    name = frame.f_code.co_filename
    if event == "line":
        _ran[name, frame.f_lineno] = None
    return _trace if name.startswith(_ROOT) and "site-packages" not in name else None


def pytest_runtest_setup(item: Any) -> None:
    if hasattr(item, "function"):  # A doctest's file is source, and not a test.
        _test_files.add(str(item.fspath))
    _ran.clear()
    sys.settrace(_trace)


def pytest_runtest_logreport(report: Any) -> None:
    if report.failed:
        _failed[report.nodeid] = (report.location[0], (report.location[1] or 0) + 1)


def pytest_runtest_logfinish(nodeid: str) -> None:
    sys.settrace(None)
    _counts[nodeid in _failed].update(list(_ran))


def pytest_sessionfinish() -> None:
    lines = [
        (name[len(_ROOT) :], line, _counts[True][name, line], _counts[False][name, line])
        for name, line in _counts[True] + _counts[False]
        if name not in _test_files and not name.endswith("conftest.py")
    ]
    with open(f"{__file__}.{os.getpid()}.json", "w") as file:
        json.dump({"failed": list(_failed.values()), "lines": lines}, file)
