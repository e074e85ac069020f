"""Splits a task's checks into tests that each get a result: cases, test files and scripts."""

import ast
import functools
import re
import sys
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePath

from reflexion_graph.checks import Call, Check, CommandCheck, Stdio, TestFile
from reflexion_graph.errors import InputError
from reflexion_graph.evaluators.python.source import (
    CheckSource,
    called_name,
    is_claim,
    main_guard,
    names_loaded,
)
from reflexion_graph.evaluators.python.values import (
    Expectation,
    NotLiteral,
    call_expectation,
    clip,
    literal,
    split_assertion,
)
from reflexion_graph.extraction.syntax import DEFINITIONS, Function, must_compile
from reflexion_graph.sandboxes.runner.protocol import JobStep

MAIN_GUARD_TEST = "test_main_guard"

_FAILING_CALLS = ("raises", "fail")
_CALLS_CHECK = re.compile(r"(?<![\w.])check\(")

_LIBRARIES = {"pytest", "numpy", "pandas", "scipy", "hypothesis", "mock", "matplotlib", "sklearn"}


@dataclass(frozen=True, slots=True)
class CheckCase:
    """A step to run after the program has loaded."""

    text: str
    """The check as the user wrote it."""
    step: JobStep
    expects: Expectation | None = None
    want: tuple[str, int] | None = None
    """A doctest example's output and option flags."""
    message: str | None = None
    setup: bool = False
    """Whether it only sets up later cases, and tests nothing itself."""
    object_test: str = ""
    """An assert as a function of a result that is not plain data. It holds the expected value."""


def run_case(code: str, *, setup: bool = False) -> CheckCase:
    return CheckCase(code, {"kind": "run", "source": code}, setup=setup)


@dataclass(frozen=True, slots=True)
class Suite:
    """A test file, and the names under which it imports the program."""

    text: str
    step: JobStep
    imports: dict[str, list[str]]
    """The names that the file takes from each module that may be the program."""


@dataclass
class Plan:
    cases: list[CheckCase] = field(default_factory=list)
    suites: list[Suite] = field(default_factory=list)
    scripts: list[Stdio] = field(default_factory=list)
    entry_point: str | None = None
    """The function that the checks themselves pass to `check`."""
    helpers: frozenset[str] = frozenset()
    """The functions that the checks define, and that assert."""


def plan_checks(checks: Sequence[Check]) -> Plan:
    """Raises `InputError` for a check that is not valid, or that could never fail."""
    plan = Plan()
    for number, check in enumerate(checks, 1):
        if isinstance(check, CommandCheck):
            raise InputError(
                "PythonTests cannot run a command check. Use CommandChecks(), from "
                "reflexion_graph.evaluators."
            )
        try:
            if isinstance(check, str):
                later = (c for c in checks[number:] if isinstance(c, str) and "def check(" not in c)
                is_helper = "def check(" in check and any(map(_CALLS_CHECK.search, later))
                part = _plan_text(check, plan.helpers, is_helper)
            else:
                part = _plan(check)
        except SyntaxError as error:
            line = (error.text or "").strip()
            where = f" in line {error.lineno}: {clip(line, 120)}" if line else ""
            name = f" ({check.file})" if isinstance(check, TestFile) else ""
            cause = f"is not valid Python: {error.msg}{where}"
            raise InputError(f"Check {number}{name} {cause}") from None
        except InputError as error:
            raise InputError(f"Check {number} {error}") from None
        plan.cases += part.cases
        plan.suites += part.suites
        plan.scripts += part.scripts
        plan.entry_point = plan.entry_point or part.entry_point
        plan.helpers |= part.helpers
    plan.cases += _uncalled(plan)
    if checks and not (plan.suites or plan.scripts) and all(case.setup for case in plan.cases):
        raise InputError(
            f"The checks test nothing: {clip(str(checks[0]), 80)!r} can never fail. "
            "Write a check such as: assert f(2) == 4"
        )
    return plan


def _uncalled(plan: Plan) -> list[CheckCase]:
    """A call of each function that asserts and takes no arguments, if no check calls it."""
    calls = []
    for name in sorted(plan.helpers):
        mentions = [case for case in plan.cases if re.search(rf"\b{name}\b", case.text)]
        if len(mentions) == 1 and re.match(rf"def {name}\(\).*\bassert", mentions[0].text, re.S):
            calls.append(run_case(f"{name}()"))
    return calls


def _plan(check: Call | Stdio | TestFile) -> Plan:
    if isinstance(check, Stdio):
        return Plan(scripts=[check])
    if isinstance(check, Call):
        call = (check.call or f"candidate({', '.join(map(_as_python, check.args or []))})").strip()
        must_compile(f"({call}\n)")
        step: JobStep = {"kind": "value", "source": f"({call}\n)"}
        step["listed"] = isinstance(check.expected, list)
        if check.call is None:
            step["local"] = True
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
def _plan_text(text: str, known: frozenset[str] = frozenset(), is_helper: bool = False) -> Plan:
    """`known` are earlier checks' helpers. `is_helper` says that a later check calls `check`."""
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
    body = [inner for node in source.tree.body for inner in main_guard(node) or [node]]
    if not is_helper and (plan := _check_function(source, body, known)):
        return plan
    helpers = _helpers(body, known)
    if _has_uncalled_tests(body, helpers):
        return Plan(suites=[plan_suite(text, "test_solution.py", None)])
    match body:
        case [ast.Expr(ast.Call(ast.Name()) | ast.Name()) as bare] if not _asserts(bare, helpers):
            raise InputError(f"can never fail: {clip(text, 80)!r}. Start it with 'assert'.")
    return Plan(list(_statements(source, body, helpers)), helpers=helpers)


def _is_test(node: ast.stmt) -> bool:
    if isinstance(node, ast.ClassDef):
        return any(map(_is_test, node.body))
    return isinstance(node, Function) and node.name.startswith("test")


def _has_uncalled_tests(body: list[ast.stmt], helpers: frozenset[str]) -> bool:
    """Whether it defines a test that nothing calls, so that it needs a test runner."""
    tests = [node for node in body if isinstance(node, DEFINITIONS) and _is_test(node)]
    # A function such as `test_data`, which only returns something, is a helper.
    tests = [t for t in tests if not isinstance(t.body[-1], ast.Return) or _asserts(t, helpers)]
    if not tests or any(isinstance(node, ast.ClassDef) for node in tests):
        return bool(tests)
    functions = {node.name: node for node in body if isinstance(node, Function)}
    reached = names_loaded(*(node for node in body if not isinstance(node, Function)))
    while called := reached & functions.keys():
        reached |= names_loaded(*(functions.pop(name) for name in called))
    return any(node.name not in reached for node in tests)


def _check_function(
    source: CheckSource, body: list[ast.stmt], known: frozenset[str]
) -> Plan | None:
    """Make a case of each statement in a `check` that is called once or never, as in HumanEval."""
    found = [node for node in body if isinstance(node, ast.FunctionDef) and node.name == "check"]
    if len(found) != 1 or len(found[0].args.args) != 1 or found[0].decorator_list:
        return None
    check, callers = found[0], {"check"}
    before: list[ast.stmt] = []
    after: list[ast.stmt] = []
    targets: list[ast.expr] = []
    for node in body:
        match node:
            case ast.Expr(ast.Call(ast.Name("check"), [given], [])):
                targets.append(given)
            case ast.FunctionDef(name, _, [ast.Expr(ast.Call(ast.Name("check"), [given], []))]) if (
                name.startswith("test") and not node.args.args
            ):
                targets.append(given)
                callers.add(name)
            case ast.Expr(ast.Call(ast.Name(name), [], [])) if name in callers:
                pass
            case _ if node is not check:
                (after if targets else before).append(node)
    others = [*before, *after]
    if len(targets) > 1 or callers & names_loaded(*others) or any(map(_is_test, others)):
        return None

    parameter = check.args.args[0].arg
    target = source.text(targets[0]) if targets else "candidate"
    helpers = _helpers([*others, *check.body], known)
    text = source.text(check)
    if _needs_own_frame(check, text):
        call = f"check({'candidate' if target == 'check' else target})"
        inside = [_code(source, check, setup=True), run_case(call)]
    else:
        inside = list(_statements(source, check.body, helpers))
        if parameter != target and (parameter, target) != ("candidate", "check"):
            inside.insert(0, run_case(f"{parameter} = ({target})", setup=True))
    if "global" not in text:
        for case in inside:
            case.step["local"] = True
    cases = [*_statements(source, before, helpers), *inside, *_statements(source, after, helpers)]
    is_called = parameter == "candidate" or f"{parameter}(" in text
    return Plan(cases, entry_point=target if targets and is_called else None)


def _needs_own_frame(check: ast.FunctionDef, text: str) -> bool:
    """Whether its statements cannot run one by one, because it returns or declares a scope."""
    if not any(word in text for word in ("return", "nonlocal", "global")):
        return False  # walking the tree would cost a tenth of the time of a whole check
    outer = [node for node in check.body if not isinstance(node, DEFINITIONS)]
    return any(isinstance(node, ast.Nonlocal | ast.Global) for node in ast.walk(check)) or any(
        isinstance(inner, ast.Return) for node in outer for inner in ast.walk(node)
    )


def _helpers(body: list[ast.stmt], known: frozenset[str], *, exits: bool = True) -> frozenset[str]:
    """The functions and classes defined here that assert, so that using one is a test."""
    defined = [node for node in body if isinstance(node, DEFINITIONS)]
    defined = [node for node in defined if isinstance(node, Function) or not _is_test(node)]
    while new := {f.name for f in defined if _asserts(f, known, exits=exits)} - known:
        known |= new
    return known


def _asserts(root: ast.stmt, helpers: frozenset[str], *, exits: bool = True) -> bool:
    """Whether it can fail as a test does. With `exits`, an exit code counts as a result."""
    for node in ast.walk(root):
        if isinstance(node, ast.Assert | ast.Raise) or is_claim(node):
            return True
        if isinstance(node, ast.Name) and node.id in helpers:
            return True
        if isinstance(node, ast.Call):
            name = called_name(node)
            if name.startswith("assert") or name in _FAILING_CALLS or (exits and name == "exit"):
                return True
    return False


def _statements(
    source: CheckSource, body: list[ast.stmt], helpers: frozenset[str]
) -> Iterator[CheckCase]:
    for node in body:
        match node:
            case ast.Assert(ast.Tuple([test, ast.Constant(str()) | ast.JoinedStr()])):
                yield from _as_assert(source.text(test))
            case ast.Expr() if is_claim(node):
                yield from _as_assert(source.text(node))
            case ast.Assert(ast.Tuple([_, *_]) | ast.List([_, *_]) | ast.GeneratorExp()):
                raise InputError(f"can never fail: {clip(source.text(node), 80)!r} is always true.")
            case ast.Assert(test, message):
                if not _always_true(test):
                    yield _assertion(source, node, test, message)
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case _:
                setup = isinstance(node, DEFINITIONS) or not _asserts(node, helpers)
                yield _code(source, node, setup=setup)


def _as_assert(test: str) -> Iterator[CheckCase]:
    """Plan `assert test`, for a check that meant it and is written wrongly."""
    source = CheckSource(f"assert ({test})")
    return _statements(source, source.tree.body, frozenset())


def _always_true(test: ast.expr) -> bool:
    is_constant = isinstance(test, ast.Compare) and isinstance(test.left, ast.Constant)
    if is_constant and not names_loaded(test) and (parts := split_assertion(test)):
        with suppress(NotLiteral):
            return parts[1].holds(literal(parts[0]))
    return isinstance(test, ast.Constant) and bool(test.value)


def _assertion(
    source: CheckSource, node: ast.stmt, test: ast.expr, message: ast.expr | None
) -> CheckCase:
    parts = split_assertion(test)
    if parts is None:
        return _code(source, node, setup=False)
    run = source.text(parts[0])
    if "==" in run or "!=" in run or " in " in run:  # the expression may hold a comparison too
        run = CheckSource(f"({run})").guarded()
    said = message.value if isinstance(message, ast.Constant) else None
    return CheckCase(
        f"assert {source.text(test)}",
        {"kind": "value", "source": f"({run})", "needs": parts[1].needs},
        parts[1],
        message=said if isinstance(said, str) else None,
        object_test=f"lambda _value_: ({source.replaced(test, parts[0], '_value_')})",
    )


def _code(source: CheckSource, node: ast.stmt, *, setup: bool) -> CheckCase:
    text = source.statement(node)
    # Set-up can hold megabytes of literals, so it is searched only if it may compare something.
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
        if not example.want and any(_asserts(node, frozenset()) for node in body):
            yield from _statements(source, body, frozenset())
        elif body:
            flags = sum(flag for flag, on in example.options.items() if on)
            step: JobStep = {"kind": "doctest", "source": source.guarded() + "\n"}
            called = getattr(body[0].value, "func", None) if isinstance(body[0], ast.Expr) else None
            setup = not (example.want or isinstance(called, ast.Name))
            yield CheckCase(example.source.strip(), step, want=(example.want, flags), setup=setup)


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
    own = {name: used for name, used in taken.items() if not _is_library(name)}
    named = [name for name in own if name.rpartition(".")[2] in (subject, "solution")]
    sure = [module] if module else named
    maybe = {} if sure else own
    file = f"{stem}.py" if stem.startswith("test") else f"test_{stem}.py"
    step: JobStep = {
        "kind": "pytest" if "pytest" in taken or _needs_pytest(source.tree) else "unittest",
        "source": source.guarded(claims=True) + _script_test(source, file),
        "file": file,
        "skip": 0,
        "modules": sure,
        "maybe_modules": maybe,
    }
    return Suite(text, step, {name: taken.get(name, []) for name in sure or maybe})


def _script_test(source: CheckSource, file: str) -> str:
    """The source of one more test, for the asserts that run when the file is run as a script."""
    body = source.tree.body
    guarded = [node for top in body for node in main_guard(top) if not source.starts_runner(node)]
    if any(map(_is_test, guarded)):
        raise InputError("defines tests under its main guard, where no test runner finds them.")
    collected = [n for n in body if isinstance(n, Function) and _is_test(n) and not n.args.args]
    is_script = not any(map(_is_test, body))
    helpers = _helpers([n for n in body if n not in collected], frozenset(), exits=is_script)
    if not any(_asserts(node, helpers, exits=is_script) for node in guarded):
        outer = [node for node in body if not (isinstance(node, DEFINITIONS) or main_guard(node))]
        loads = is_script and any(_asserts(node, helpers, exits=False) for node in outer)
        return "\n\ndef test_top_level_asserts(): pass  # they ran on import" if loads else ""
    lines = ["", "", f"def {MAIN_GUARD_TEST}():"]
    for node in guarded:
        code = source.statement(node, guarded=True)
        code = "\n" * (node.lineno - 1 - code.startswith("if True:\n")) + code
        lines.append(f"    exec(compile({code!r}, {file!r}, 'exec'), globals())")
    return "\n".join(lines)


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


def _is_library(module: str) -> bool:
    top = module.partition(".")[0]
    return top in sys.stdlib_module_names or top in _LIBRARIES


def _needs_pytest(tree: ast.Module) -> bool:
    """Plain test functions and unittest's classes run without pytest."""
    plain = {"object"}  # the classes that do not derive from `TestCase`
    for node in tree.body:
        if isinstance(node, ast.ClassDef):
            if all(getattr(base, "id", None) in plain for base in node.bases):
                plain.add(node.name)
                if node.name.startswith("Test"):
                    return True
        elif isinstance(node, Function) and (
            node.name.startswith(("setup_", "teardown_"))
            or (node.name.startswith("test") and node.args.args)
        ):
            return True
    return False
