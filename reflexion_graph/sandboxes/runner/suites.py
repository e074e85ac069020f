"""Runs a pytest or unittest file, and reports each test on its own.

The first event lists the tests. Then comes one for each, in that order, and one for the file.
"""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
from collections.abc import Coroutine, Iterator
from types import ModuleType
from typing import Any, Callable

from .protocol import PROGRAM_FILE, JobStep
from .values import describe

_HOOKS = ("pytest", "load_tests", "setUpModule", "setup_module", "setup_function")
_Report = Callable[[dict[str, Any]], None]


def run(program: ModuleType, step: JobStep, entry_point: str | None, report: _Report) -> None:
    exec(step.get("given", ""), vars(program))
    ours = {*vars(program), entry_point}
    missing = [
        name
        for name, taken in step.get("maybe_modules", {}).items()
        if (not taken or ours.intersection(taken)) and not _installed(name)
    ]
    aliases = [*step.get("modules", ()), *missing]
    for name in aliases:
        _alias(name, program)
    if step["kind"] == "pytest" and not _installed("pytest"):
        report({"needs": "pytest"})
        return
    imports_program = any(name.rpartition(".")[2] in step["source"] for name in aliases)
    try:
        module = _load(program, step, imports_program)
    except BaseException as error:
        frames = _skipped(error)["frames"]
        if not frames or any(frame[0] == PROGRAM_FILE for frame in frames):
            raise
        report({"tests": []})  # the file skipped itself
        return
    (_pytest if step["kind"] == "pytest" else _unittest)(module, step, report)


def _load(program: ModuleType, step: JobStep, imports_program: bool) -> ModuleType:
    """Run the file. If it does not import the program, it runs in the program's globals."""
    module = ModuleType(step["file"].removesuffix(".py"))
    module.__file__ = os.path.abspath(step["file"])
    sys.modules[module.__name__] = module
    with open(step["file"], "w", encoding="utf-8") as file:
        file.write(step["source"])
    code = compile(step["source"], step["file"], "exec", dont_inherit=True)
    names = vars(program)
    if imports_program:
        names.setdefault("__all__", [k for k, v in names.items() if _is_public(k, v, step)])
        exec(code, vars(module))
    else:
        before = dict(names)
        sys.modules["__main__"] = program
        exec(code, names)
        vars(module).update({k: v for k, v in names.items() if v is not before.get(k)})
    return module


def _is_public(name: str, value: Any, step: JobStep) -> bool:
    """Whether `import *` gives this name. The program's own tests and fixtures do not count."""
    is_test = name.lower().startswith("test") and name not in step["source"]
    case = getattr(sys.modules.get("unittest"), "TestCase", ())
    is_case = isinstance(value, type) and issubclass(value, case)
    return not (is_test or is_case or name.startswith(("_", *_HOOKS)))


def _skipped(error: BaseException | None) -> dict[str, Any]:
    """The event for a skipped test. Its frames tell the host who asked for the skip."""
    asked = error is not None and type(error).__name__ in ("Skipped", "SkipTest", "XFailed")
    return {"skipped": True, "frames": describe(error)["frames"] if error and asked else []}


def _installed(name: str) -> bool:
    try:
        return importlib.util.find_spec(name) is not None
    except (ImportError, ValueError):
        return False


def _alias(name: str, module: ModuleType) -> None:
    sys.modules[name] = module
    parent, _, last = name.rpartition(".")
    if parent:
        if parent not in sys.modules:
            package = ModuleType(parent)
            package.__path__ = []
            _alias(parent, package)
        setattr(sys.modules[parent], last, module)


def _run_to_completion(test: Any) -> Any:
    """Run an async or generator test to its end. Merely calling it would always pass."""

    @functools.wraps(test)
    def run(**fixtures: Any) -> None:
        result = test(**fixtures)
        if isinstance(result, Coroutine):
            import asyncio

            asyncio.run(result)
        elif isinstance(result, Iterator):
            list(result)

    return run


def _unittest(module: ModuleType, step: JobStep, report: _Report) -> None:
    import inspect
    import unittest

    def flatten(suite: Any) -> Iterator[Any]:
        for test in suite:
            yield from flatten(test) if isinstance(test, unittest.TestSuite) else [test]

    tests: dict[str, Any] = {}
    for test in flatten(unittest.TestLoader().loadTestsFromModule(module)):
        method = test.id().rpartition(".")[2]
        is_async = inspect.iscoroutinefunction(getattr(test, method, None))
        if is_async and not isinstance(test, unittest.IsolatedAsyncioTestCase):
            setattr(test, method, _run_to_completion(getattr(test, method)))
        name = test.id().removeprefix(f"{type(test).__module__}.")
        tests[name if name not in tests else f"{name} ({len(tests)})"] = test
    for name, value in vars(module).items():
        if name.startswith("test") and callable(value):
            is_own = getattr(value, "__module__", None) == module.__name__
            if (is_own or f"def {name}" in step["source"]) and not isinstance(value, type):
                tests[name] = unittest.FunctionTestCase(_run_to_completion(value))
    report({"tests": list(tests)})
    pending = list(tests.values())[step.get("skip", 0) :]
    teardown_errors: list[BaseException] = []

    class Result(unittest.TestResult):
        """Reports each test. If `setUpClass` fails, each test of the class gets that error."""

        event: dict[str, Any] = {}

        def startTest(self, test: Any) -> None:
            while pending and pending[0] is not test:
                self.finish()
            self.event = {}

        def stopTest(self, test: Any) -> None:
            self.finish()
            self.event = {}

        def finish(self) -> None:
            pending.pop(0)
            report(self.event)

        def addError(self, test: Any, err: Any) -> None:
            if not isinstance(test, unittest.TestCase) and test.id().startswith("tearDown"):
                teardown_errors.append(err[1])
            else:
                self.event = self.event or describe(err[1])

        addFailure = addError

        def addSubTest(self, test: Any, subtest: Any, err: Any) -> None:
            if err:
                self.addError(test, err)

        def addSkip(self, test: Any, reason: str) -> None:
            self.event = self.event or _skipped(sys.exc_info()[1])

        def addUnexpectedSuccess(self, test: Any) -> None:
            self.event = describe(AssertionError("it passed, but is marked to fail"))

    result = Result()
    unittest.TestSuite(pending).run(result)
    while pending:
        if not result.event:
            result.event = describe(RuntimeError("the test did not run"))
        result.finish()
    if teardown_errors:
        raise teardown_errors[0]


def _pytest(module: ModuleType, step: JobStep, report: _Report) -> None:
    """Pytest finds the loaded module in `sys.modules`."""
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    import inspect

    import pytest

    errors: list[BaseException] = []

    class Plugin:
        event: dict[str, Any] = {}

        def pytest_exception_interact(self, node: Any, call: Any) -> None:
            if isinstance(node, pytest.Collector):
                error = call.excinfo.value
                errors.append(error.__cause__ or error)

        def pytest_itemcollected(self, item: Any) -> None:
            if type(item) is pytest.Function and inspect.iscoroutinefunction(item.obj):
                item.obj = _run_to_completion(item.obj)

        def pytest_collection_finish(self, session: Any) -> None:
            if not errors:
                report({"tests": [item.nodeid.partition("::")[2] for item in session.items]})
            del session.items[: step.get("skip", 0)]

        @pytest.hookimpl(hookwrapper=True, tryfirst=True)
        def pytest_runtest_makereport(self, call: Any) -> Any:
            error = call.excinfo and call.excinfo.value
            result = (yield).get_result()
            if result.failed and "error" not in self.event:
                error = call.excinfo.value if call.excinfo else AssertionError(result.longreprtext)
                self.event = describe(error)
            elif result.skipped and not self.event:
                self.event = _skipped(error)

        def pytest_runtest_logfinish(self) -> None:
            report(self.event)
            self.event = {}

    options = "-q -s --assert=plain --tb=no -p no:cacheprovider -p no:faulthandler --rootdir=."
    pytest.main(
        [*options.split(), "--confcutdir=.", "-c", os.devnull, f"./{step['file']}"], [Plugin()]
    )
    if errors:
        raise errors[0]
