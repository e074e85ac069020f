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
from typing import Any, Protocol

from .protocol import PROGRAM_FILE, Job, JobStep


class LoadedProgram(Protocol):
    """What a test file needs from the harness: the program, and a way to report results."""

    job: Job
    module: ModuleType
    names: dict[str, Any]

    def start_clock(self, share: float) -> None: ...

    def report(self, event: dict[str, Any]) -> bool: ...

    def describe(self, error: BaseException) -> dict[str, Any]: ...


def run(program: LoadedProgram, step: JobStep) -> None:
    program.start_clock(1)  # importing the file is a part of loading
    exec(step.get("given", ""), program.names)
    ours = {*program.names, program.job.get("entry_point")}
    missing = [
        name
        for name, taken in step.get("maybe_modules", {}).items()
        if (not taken or ours.intersection(taken)) and not _installed(name)
    ]
    aliases = [*step.get("modules", ()), *missing]
    for name in aliases:
        _alias(name, program.module)
    if step["kind"] == "pytest" and not _installed("pytest"):
        program.report({"needs": "pytest"})
        return
    imports_program = any(name.rpartition(".")[2] in step["source"] for name in aliases)
    try:
        module = _load(program, step, imports_program)
    except BaseException as error:
        frames = _skipped(program, error)["frames"]
        if not frames or any(frame[0] == PROGRAM_FILE for frame in frames):
            raise
        program.report({"tests": []})  # the file skipped itself
        return
    (_pytest if step["kind"] == "pytest" else _unittest)(program, step, module)


def _load(program: LoadedProgram, step: JobStep, imports_program: bool) -> ModuleType:
    """Run the file. If it does not import the program, it runs in the program's globals."""
    module = ModuleType(step["file"].removesuffix(".py"))
    module.__file__ = os.path.abspath(step["file"])
    sys.modules[module.__name__] = module
    with open(step["file"], "w", encoding="utf-8") as file:
        file.write(step["source"])
    code = compile(step["source"], step["file"], "exec", dont_inherit=True)
    names = program.names
    if imports_program:
        names.setdefault("__all__", [k for k, v in names.items() if _is_public(k, v, step)])
        exec(code, vars(module))
    else:
        before = dict(names)
        sys.modules["__main__"] = program.module
        exec(code, names)
        vars(module).update({k: v for k, v in names.items() if v is not before.get(k)})
    return module


def _is_public(name: str, value: Any, step: JobStep) -> bool:
    """Whether `import *` gives this name. The program's own tests and fixtures do not count."""
    is_test = name.lower().startswith("test") and name not in step["source"]
    return not (is_test or name.startswith("_") or _is_fixture(name, value))


def _skipped(program: LoadedProgram, error: BaseException | None) -> dict[str, Any]:
    """The event for a skipped test. Its frames tell the host who asked for the skip."""
    asked = error is not None and type(error).__name__ in ("Skipped", "SkipTest", "XFailed")
    return {"skipped": True, "frames": program.describe(error)["frames"] if error and asked else []}


def _is_fixture(name: str, value: Any) -> bool:
    case = getattr(sys.modules.get("unittest"), "TestCase", ())
    hooks = ("pytest", "load_tests", "setUpModule", "setup_module", "setup_function")
    return name.startswith(hooks) or (isinstance(value, type) and issubclass(value, case))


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


def _is_own(value: Any, module: ModuleType) -> bool:
    return getattr(value, "__module__", None) == module.__name__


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


def _unittest(program: LoadedProgram, step: JobStep, module: ModuleType) -> None:
    import inspect
    import unittest

    def flatten(suite: Any) -> Iterator[Any]:
        for test in suite:
            yield from flatten(test) if isinstance(test, unittest.TestSuite) else [test]

    tests: dict[str, Any] = {}
    for test in flatten(unittest.TestLoader().loadTestsFromModule(module)):
        method = test.id().rpartition(".")[2]
        if inspect.iscoroutinefunction(getattr(test, method, None)) and not isinstance(
            test, unittest.IsolatedAsyncioTestCase
        ):
            setattr(test, method, _run_to_completion(getattr(test, method)))
        name = test.id().removeprefix(f"{type(test).__module__}.")
        tests[name if name not in tests else f"{name} ({len(tests)})"] = test
    for name, value in vars(module).items():
        if name.startswith("test") and callable(value):
            is_imported = f"def {name}" not in step["source"] and not _is_own(value, module)
            if not (is_imported or isinstance(value, type)):
                tests[name] = unittest.FunctionTestCase(_run_to_completion(value))
    program.report({"tests": list(tests)})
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
            if not program.report(self.event) and program.job.get("stop_on_error"):
                os._exit(0)

        def addError(self, test: Any, err: Any) -> None:
            if not isinstance(test, unittest.TestCase) and test.id().startswith("tearDown"):
                teardown_errors.append(err[1])
            else:
                self.event = self.event or program.describe(err[1])

        addFailure = addError

        def addSubTest(self, test: Any, subtest: Any, err: Any) -> None:
            if err:
                self.addError(test, err)

        def addSkip(self, test: Any, reason: str) -> None:
            self.event = self.event or _skipped(program, sys.exc_info()[1])

        def addUnexpectedSuccess(self, test: Any) -> None:
            self.event = program.describe(AssertionError("it passed, but is marked to fail"))

    result = Result()
    unittest.TestSuite(pending).run(result)
    while pending:
        if not result.event:
            result.event = program.describe(RuntimeError("the test did not run"))
        result.finish()
    if teardown_errors:
        raise teardown_errors[0]


def _pytest(program: LoadedProgram, step: JobStep, module: ModuleType) -> None:
    """Pytest finds the loaded module in `sys.modules`."""
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    import pytest

    errors: list[BaseException] = []

    class Plugin:
        event: dict[str, Any] = {}

        def pytest_exception_interact(self, node: Any, call: Any) -> None:
            if isinstance(node, pytest.Collector):
                error = call.excinfo.value
                errors.append(error.__cause__ or error)

        def pytest_itemcollected(self, item: Any) -> None:
            import inspect

            if (
                inspect.iscoroutinefunction(getattr(item, "obj", None))
                and type(item) is pytest.Function
            ):
                item.obj = _run_to_completion(item.obj)

        def pytest_collection_finish(self, session: Any) -> None:
            if not errors:
                program.report(
                    {"tests": [item.nodeid.partition("::")[2] for item in session.items]}
                )
            del session.items[: step.get("skip", 0)]

        @pytest.hookimpl(hookwrapper=True, tryfirst=True)
        def pytest_runtest_makereport(self, call: Any) -> Any:
            error = call.excinfo and call.excinfo.value
            report = (yield).get_result()
            if report.failed and "error" not in self.event:
                error = call.excinfo.value if call.excinfo else AssertionError(report.longreprtext)
                self.event = program.describe(error)
            elif report.skipped and not self.event:
                self.event = _skipped(program, error)

        def pytest_runtest_logfinish(self) -> None:
            if not program.report(self.event) and program.job.get("stop_on_error"):
                os._exit(0)
            self.event = {}

    options = "-q -s --assert=plain --tb=no -p no:cacheprovider -p no:faulthandler --rootdir=."
    pytest.main(
        [*options.split(), "--confcutdir=.", "-c", os.devnull, f"./{step['file']}"], [Plugin()]
    )
    if errors:
        raise errors[0]
