"""Splits a task's checks into tests that each get a result: cases, test files and scripts."""

import ast
import functools
import re
import sys
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

from reflexion_graph.checks import Call, Check, Stdio, TestFile
from reflexion_graph.errors import InputError
from reflexion_graph.evaluators.python.source import (
    CheckSource,
    called_name,
    is_claim,
    must_compile,
    parse,
)
from reflexion_graph.evaluators.python.values import (
    Expectation,
    NotLiteral,
    call_expectation,
    clip,
    literal,
    split_assertion,
)
from reflexion_graph.sandboxes.runner.protocol import JobStep

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)

_LIBRARIES = {"pytest", "numpy", "pandas", "scipy", "hypothesis", "mock", "matplotlib", "sklearn"}


@dataclass(frozen=True, slots=True)
class CheckCase:
    """A step to run after the program has loaded."""

    text: str
    """As the user wrote it."""
    step: JobStep
    expects: Expectation | None = None
    want: tuple[str, int] | None = None
    """A doctest example's output and option flags."""
    message: str | None = None
    setup: bool = False
    """Whether it only sets up later cases, and tests nothing itself."""


@dataclass(frozen=True, slots=True)
class Suite:
    """A test file, and the names under which it imports the program."""

    text: str
    step: JobStep
    imports: dict[str, list[str]]
    """The names that the file takes from each module that may be the program."""

    def names(self, entry_point: str | None) -> list[str]:
        """What the program must define."""
        return [name for names in self.imports.values() if entry_point in names for name in names]


@dataclass
class Plan:
    cases: list[CheckCase] = field(default_factory=list)
    suites: list[Suite] = field(default_factory=list)
    scripts: list[Stdio] = field(default_factory=list)
    entry_point: str | None = None
    """What the checks themselves pass to `check`."""


def plan_checks(checks: Sequence[Check]) -> Plan:
    """Raises `InputError` for a check that is not valid, or that could never fail."""
    plan = Plan()
    for number, check in enumerate(checks, 1):
        try:
            part = _plan(check)
        except SyntaxError as error:
            line = (error.text or "").strip()
            where = f" in line {error.lineno}: {clip(line, 120)}" if line else ""
            name = f" ({check.file})" if isinstance(check, TestFile) else ""
            raise InputError(
                f"Check {number}{name} is not valid Python: {error.msg}{where}"
            ) from None
        except InputError as error:
            raise InputError(f"Check {number} {error}") from None
        plan.cases += part.cases
        plan.suites += part.suites
        plan.scripts += part.scripts
        plan.entry_point = plan.entry_point or part.entry_point
    if checks and not (plan.suites or plan.scripts) and all(case.setup for case in plan.cases):
        raise InputError(
            f"The checks test nothing: {clip(str(checks[0]), 80)!r} can never fail. "
            "Write a check such as: assert f(2) == 4"
        )
    return plan


def _plan(check: Check) -> Plan:
    if isinstance(check, str):
        return _plan_text(check)
    if isinstance(check, Stdio):
        return Plan(scripts=[check])
    if isinstance(check, Call):
        call = (check.call or f"candidate({', '.join(map(_as_python, check.args or []))})").strip()
        parse(f"({call}\n)")
        must_compile(f"({call}\n)")
        step: JobStep = {"kind": "value", "source": f"({call}\n)"}
        step["listed"] = isinstance(check.expected, list)
        return Plan([CheckCase(call, step, call_expectation(check.expected, check.tolerance))])
    if check.source is None:
        raise InputError(f"names {check.file} without its source: use TestFile.read(path).")
    return Plan(suites=[plan_suite(check.source, check.file, check.module)])


def _as_python(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_as_python, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key!r}: {_as_python(item)}' for key, item in value.items())}}}"
    return repr(value) if repr(value) not in ("inf", "-inf", "nan") else f"float('{value}')"


@functools.lru_cache(maxsize=1024)
def _plan_text(text: str) -> Plan:
    if not text.strip():
        raise InputError("is empty.")
    if text.lstrip().startswith(">>>"):
        return Plan(list(_doctest(textwrap.dedent(text))))
    try:
        source = CheckSource(text)
    except SyntaxError:
        if re.search(r"^\s*>>> ", text, re.MULTILINE):
            return Plan(list(_doctest(text)))
        source = CheckSource(text := textwrap.dedent(text))
    must_compile(text)
    body = source.tree.body
    if check := next(filter(_is_check_function, body), None):
        assert isinstance(check, ast.FunctionDef)
        return _check_function(source, check)
    called = {called_name(node.value) for node in body if isinstance(node, ast.Expr)}
    if any(_is_test(node) and getattr(node, "name", "") not in called for node in body):
        return Plan(suites=[plan_suite(text, "test_solution.py", None)])
    match body:
        case [ast.Expr(ast.Call(ast.Name()) | ast.Name()) as bare] if not _asserts(bare, set()):
            raise InputError(f"can never fail: {clip(text, 80)!r}. Start it with 'assert'.")
    return Plan(list(_statements(source, body, _helpers(body))))


def _is_check_function(node: ast.stmt) -> bool:
    return isinstance(node, ast.FunctionDef) and node.name == "check" and len(node.args.args) == 1


def _is_test(node: ast.stmt) -> bool:
    if isinstance(node, ast.ClassDef):
        return any(map(_is_test, node.body))
    if not isinstance(node, _FUNCTIONS):
        return False
    return node.name.startswith("test")


def _check_function(source: CheckSource, check: ast.FunctionDef) -> Plan:
    """HumanEval's layout: each statement of `check(candidate)` becomes a case."""
    plan, callers, others = Plan(), {"check"}, []
    for node in source.tree.body:
        inner = node.body[-1] if isinstance(node, ast.If | ast.FunctionDef) else node
        if (
            node is not check
            and isinstance(inner, ast.Expr)
            and called_name(inner.value) in callers
        ):
            assert isinstance(inner.value, ast.Call)
            callers.add(getattr(node, "name", "check"))
            if inner.value.args:
                plan.entry_point = source.text(inner.value.args[0])
        elif node is not check:
            others.append(node)
    helpers = _helpers([*others, *check.body])
    plan.cases += _statements(source, others, helpers)
    target = plan.entry_point if plan.entry_point not in (None, "check") else "candidate"
    text = source.text(check)
    if any(word in text for word in ("return", "nonlocal", "global")) and _needs_own_frame(check):
        plan.cases.append(_code(source, check, setup=True))
        call = f"check({target})"
        plan.cases.append(CheckCase(call, {"kind": "run", "source": call}))
        return plan
    if (name := check.args.args[0].arg) != target:
        binding = f"{name} = {target}"
        plan.cases.append(CheckCase(binding, {"kind": "run", "source": binding}, setup=True))
    plan.cases += _statements(source, check.body, helpers)
    return plan


def _needs_own_frame(check: ast.FunctionDef) -> bool:
    outer = [node for node in check.body if not isinstance(node, (*_FUNCTIONS, ast.ClassDef))]
    return any(isinstance(node, ast.Nonlocal) for node in ast.walk(check)) or any(
        isinstance(inner, ast.Return | ast.Global) for node in outer for inner in ast.walk(node)
    )


def _helpers(body: list[ast.stmt]) -> set[str]:
    """The functions defined here that assert, so that calling one is a test."""
    helpers: set[str] = set()
    for node in body:
        if isinstance(node, _FUNCTIONS) and _asserts(node, helpers):
            helpers.add(node.name)
    return helpers


def _asserts(root: ast.stmt, helpers: set[str]) -> bool:
    for node in ast.walk(root):
        if isinstance(node, ast.Assert | ast.Raise) or is_claim(node):
            return True
        if isinstance(node, ast.Call):
            name = called_name(node)
            if name in helpers or name.startswith("assert") or name in ("raises", "fail"):
                return True
    return False


def _statements(
    source: CheckSource, body: list[ast.stmt], helpers: set[str]
) -> Iterator[CheckCase]:
    for node in body:
        match node:
            case ast.Assert(ast.Tuple([test, ast.Constant(str()) | ast.JoinedStr()])):
                yield from _plan_text(f"assert ({source.text(test)})").cases  # as it was meant
            case ast.Expr() if is_claim(node):
                yield from _plan_text(f"assert ({source.text(node)})").cases
            case ast.Assert(ast.Tuple([_, *_]) | ast.List([_, *_]) | ast.GeneratorExp()):
                raise InputError(f"can never fail: {clip(source.text(node), 80)!r} is always true.")
            case ast.Assert(test, message):
                if not _always_true(test):
                    yield _assertion(source, node, test, message)
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                yield _code(source, node, setup=True)
            case _:
                yield _code(source, node, setup=not _asserts(node, helpers))


def _always_true(test: ast.expr) -> bool:
    try:
        if isinstance(test, ast.Compare) and isinstance(test.left, ast.Constant):
            parts = split_assertion(test)
            return bool(parts and parts[1].holds(literal(parts[0])))
        return isinstance(test, ast.Constant) and bool(test.value)
    except NotLiteral:
        return False


def _assertion(
    source: CheckSource, node: ast.stmt, test: ast.expr, message: ast.expr | None
) -> CheckCase:
    parts = split_assertion(test)
    if parts is None:
        return _code(source, node, setup=False)
    run = source.text(parts[0])
    if "==" in run or "!=" in run or " in " in run:  # it may compare something on the way
        run = CheckSource(f"({run})").guarded()
    said = message.value if isinstance(message, ast.Constant) else None
    return CheckCase(
        f"assert {source.text(test)}",
        {"kind": "value", "source": f"({run})"},
        parts[1],
        message=said if isinstance(said, str) else None,
    )


def _code(source: CheckSource, node: ast.stmt, *, setup: bool) -> CheckCase:
    text = source.statement(node)
    compares = not setup or re.search(r"[=!<>]=|[<>]|\bin\b|assert", text)
    code = source.statement(node, guarded=True) if compares else text
    return CheckCase(text, {"kind": "run", "source": code}, setup=setup)


def _doctest(text: str) -> Iterator[CheckCase]:
    import doctest

    try:
        examples = doctest.DocTestParser().get_examples(text, "it")
    except ValueError as error:
        raise InputError(f"is not a valid doctest: {error}") from None
    for example in examples:
        if example.options.get(doctest.SKIP):
            continue
        source = CheckSource(example.source)
        must_compile(example.source)
        body = source.tree.body
        is_call = len(body) == 1 and isinstance(getattr(body[0], "value", None), ast.Call)
        if example.want or (is_call and isinstance(body[0], ast.Expr) and _calls_name(body[0])):
            flags = sum(flag for flag, on in example.options.items() if on)
            step: JobStep = {"kind": "doctest", "source": source.guarded() + "\n"}
            yield CheckCase(example.source.strip(), step, want=(example.want, flags))
        else:
            yield from _statements(source, body, set())


def _calls_name(node: ast.Expr) -> bool:
    return isinstance(getattr(node.value, "func", None), ast.Name) and not is_claim(node)


@functools.lru_cache(maxsize=64)
def plan_suite(text: str, file: str, module: str | None) -> Suite:
    # The file runs outside any package, so `from .calc import add` loses its dots.
    relative = re.sub(r"(?m)^([ \t]*)from \.+ import ", r"\1import ", text)
    source = CheckSource(re.sub(r"(?m)^([ \t]*from )\.+(?=\w)", r"\1", relative))
    must_compile(text)
    stem = re.sub(r"\W", "_", PurePath(file).stem)
    subject = stem.removeprefix("test_").removesuffix("_test")
    taken = _imports(source.tree, subject)
    # The module under test is replaced even if it is installed, as the user's project may be.
    sure = [module] if module else [name for name in taken if _is_subject(name, subject)]
    maybe = {name: used for name, used in taken.items() if not sure and _may_be_program(name)}
    step: JobStep = {
        "kind": "pytest" if "pytest" in taken or _needs_pytest(source.tree) else "unittest",
        "source": source.guarded(claims=True),
        "file": f"{stem}.py" if stem.startswith("test") else f"test_{stem}.py",
        "skip": 0,
        "modules": sure,
        "maybe_modules": maybe,
    }
    return Suite(text, step, {name: taken.get(name, []) for name in sure or maybe})


def _imports(tree: ast.Module, subject: str) -> dict[str, list[str]]:
    """The modules that a file imports, and the names that it uses from each."""
    taken: dict[str, list[str]] = {}
    aliases = {}
    dotted = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    bases = {getattr(node.value, "id", None) for node in dotted}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module:
            names = taken.setdefault(node.module, [])
            for alias in node.names:
                local = alias.asname or alias.name
                if alias.name == subject and local in bases:  # from app import calc
                    aliases[local] = taken.setdefault(f"{node.module}.{subject}", [])
                elif alias.name != "*":
                    names.append(alias.name)
        elif isinstance(node, ast.Import):
            for alias in node.names:
                aliases[alias.asname or alias.name] = taken.setdefault(alias.name, [])
    for use in dotted:
        aliases.get(getattr(use.value, "id", ""), []).append(use.attr)
    return taken


def _is_subject(name: str, subject: str) -> bool:
    return name.rpartition(".")[2] in (subject, "solution") and _may_be_program(name)


def _may_be_program(name: str) -> bool:
    top = name.partition(".")[0]
    return top not in sys.stdlib_module_names and top not in _LIBRARIES


def _needs_pytest(tree: ast.Module) -> bool:
    """Plain test functions and unittest's classes run without it."""
    for node in tree.body:
        if isinstance(node, ast.ClassDef):
            if node.name.startswith("Test") and not node.bases:
                return True
        elif isinstance(node, ast.FunctionDef) and (
            node.name.startswith(("setup_", "teardown_"))
            or (node.name.startswith("test") and node.args.args)
        ):
            return True
    return False
