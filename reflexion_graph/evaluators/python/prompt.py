"""What the checks take from a prompt: the name to call, its examples, and its helpers."""

import ast
import contextlib
import json
import keyword
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from reflexion_graph.checks import Call, Check
from reflexion_graph.errors import InputError
from reflexion_graph.evaluators.python.plan import Plan, plan_checks, run_case
from reflexion_graph.evaluators.python.source import names_loaded
from reflexion_graph.evaluators.python.values import NotLiteral, has_literal_arguments, literal
from reflexion_graph.extraction.starter import read_starter
from reflexion_graph.extraction.syntax import (
    BUILTINS,
    IMPORTS,
    Function,
    Statement,
    is_docstring,
    is_stub,
    must_parse,
    names_bound,
    names_read,
    parse,
    split,
    trim,
    undefined_names,
)
from reflexion_graph.sandboxes.runner.values import GUARD
from reflexion_graph.types import Task

_DEFINITION = re.compile(r"^( {4}|\t)?(?:async )?(?:def|class) (\w+)\b(?=[(:\[])", re.MULTILINE)
_CALL = re.compile(r"(?<![\w.])([A-Za-z_]\w*)\(")
_ARROW = re.compile(
    r"[\s`]*#?\s*(?:={1,3}>|-{1,2}>|[➞→⇒⟶]|={1,2}|(?:should|must|will) (?:return|be|give)"
    r"|returns?:?|gives|is)[\s`]*"
)
_AFTER_VALUE = re.compile(r"""`?\s*(?:$|[.,;](?:\s|$)|#|"{3}|'{3}|and\b|\(|because\b|since\b)""")
_INPUT_OUTPUT = re.compile(
    r"(?:Input:|For)\s+(\w+ ?= ?.{1,2000}?),?\s+(?:Output:|the (?:output|result) should be)\s*"
)
_NOT_OWN = {*BUILTINS, *keyword.kwlist, "O"}
_WORDS = {"true": "True", "false": "False", "null": "None"}
_MAX_LENGTH = 2000

_DEFINED = re.compile(r"^(?:(?:async def|def|class) +(\w+)|(\w+) *(?::.*)?=)", re.MULTILINE)
_EMPTY = ("None", "...", "{}", "[]", "()", "set()", "''", "0")
_NAME = re.compile(r"[^\W\d]\w*")


def find_entry_point(prompt: str, plan: Plan) -> str | None:
    if plan.entry_point and plan.entry_point != "candidate":
        return plan.entry_point
    found = _DEFINITION.findall(prompt)
    defined = [name for indent, name in found if not indent]
    if not defined or defined[-1] == "Solution":
        defined += [name for _, name in found if not name.startswith("_")]
    if defined and any("candidate(" in case.text for case in plan.cases):
        return str(defined[-1])
    imported = [name for suite in plan.suites for names in suite.imports.values() for name in names]
    called = [*imported, *_names_called(plan)]
    for name in reversed(defined):
        if name in called:
            return str(name)
    if own := [name for name in called if name in imported or name not in BUILTINS]:
        words = set(re.findall(r"\w+", prompt))
        mentioned = [name for name in own if name in words]
        return Counter(mentioned or own).most_common(1)[0][0]
    if defined and not plan.scripts:
        return str(defined[-1])
    # A built-in is the task's own function only if a check is about it: `sum(1, 2) == 3`.
    for case in plan.cases:
        subject = case.step["source"].strip().removeprefix("(").removesuffix(")")
        name = subject.partition("(")[0].strip()
        if case.expects and name in called and _is_call(subject):
            return name
    named = [name for name in _CALL.findall(prompt) if name not in _NOT_OWN]
    return Counter(named).most_common(1)[0][0] if named and not plan.scripts else None


def _names_called(plan: Plan) -> list[str]:
    """The name in each call of a function that the checks do not define themselves."""
    texts = [c.text if c.step["kind"] == "run" else c.step["source"] for c in plan.cases]
    texts += [suite.text for suite in plan.suites if not any(suite.imports.values())]
    trees = [must_parse(text) for text in texts]
    statements = [s for text, tree in zip(texts, trees, strict=True) for s in split(text, tree)]
    undefined = undefined_names(statements) - {"candidate", GUARD}
    calls = (node.func for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call))
    return [func.id for func in calls if isinstance(func, ast.Name) and func.id in undefined]


def find_examples(prompt: str, entry_point: str | None) -> list[Check]:
    """The prompt's doctests and lines such as `f(1) => 2`. Unclear ones are left out."""
    session = _session(prompt)
    if not all(_stands_alone(source, want) for source, want in session):
        text = "".join(
            ">>> " + code.replace("\n", "\n... ") + f"\n{want}" for code, want in session
        )
        with contextlib.suppress(InputError):
            plan_checks([text])
            return [text]
    pairs = [(source, _value(want)) for source, want in session if _is_call(source)]
    if entry_point and entry_point.isidentifier():
        pairs += _inline(prompt, entry_point)
        pairs += _by_parameter(prompt, entry_point)
    checks = [_check(call, value) for call, value in dict.fromkeys(pairs) if value is not None]
    return checks or list(_asserts(prompt, entry_point))


def _asserts(prompt: str, entry_point: str | None) -> Iterator[Check]:
    """Lines such as `assert set(f(2)) == {1, 2}`, if they need only built-ins and `math`."""
    for line in re.findall(r"^assert .*", prompt, re.MULTILINE) if entry_point else ():
        with contextlib.suppress(SyntaxError, InputError):
            names = names_loaded(must_parse(line)) - BUILTINS
            if f"{entry_point}(" in line and names <= {entry_point, "math", "sys"}:
                imports = "".join(f"import {name}\n" for name in sorted(names - {entry_point}))
                plan_checks([imports + line])
                yield imports + line


def _session(prompt: str) -> list[tuple[str, str]]:
    """Doctest examples, read more leniently than `doctest` does: prompts are often untidy."""
    examples: list[tuple[str, str]] = []
    is_open, margin = False, ""
    for raw in prompt.splitlines():
        line, indent = raw.strip(), raw.removesuffix(raw.lstrip())
        last = line.endswith(('"""', "'''", "```"))
        line = line[:-3].rstrip() if last else line
        if start := re.match(r"""(?:"{3}|'{3})?\s*>>>\s*(.+)""", line):
            examples.append((start[1], ""))
            is_open, margin = True, indent
        elif is_open and line:
            source, want = examples[-1]
            if line.startswith("...") and not want:
                examples[-1] = f"{source}\n{line[4:]}", want
            else:
                extra = indent.removeprefix(margin) if indent.startswith(margin) else ""
                examples[-1] = source, f"{want}{extra}{line}\n"
        is_open = is_open and bool(line) and not last
    return examples


def _stands_alone(source: str, want: str) -> bool:
    """Whether an example depends on neither another example nor printed output."""
    try:
        body = must_parse(source).body
    except SyntaxError:
        return True
    if len(body) != 1 or isinstance(getattr(body[0], "value", None), ast.Compare):
        return not want or _value(want) == "True" or not body
    if isinstance(body[0], ast.Expr) and not want:
        return not isinstance(body[0].value, ast.Call) or _is_call(source)
    return _is_call(source) and _value(want) is not None


def _is_call(text: str) -> bool:
    """Whether the text is a call of a plain name, with literal arguments."""
    with contextlib.suppress(SyntaxError):
        match must_parse(text).body:
            case [ast.Expr(ast.Call(ast.Name(name)) as call)] if name != "print":
                return has_literal_arguments(call)
    return False


def _value(text: str) -> str | None:
    """The longest literal that the text starts with, if nothing but a remark follows it."""
    text = text[:_MAX_LENGTH]
    if text.lstrip()[:1] not in "[({":
        text = text.partition("\n")[0]
    for end in range(len(text), 0, -1):
        rest = text[end:].partition("\n")[0]
        piece = text[:end].strip()
        if not _AFTER_VALUE.match(rest) or piece.endswith((",", ".")):
            continue
        with contextlib.suppress(SyntaxError, ValueError, NotLiteral):
            match must_parse(_WORDS.get(piece, piece)).body:
                case [ast.Expr(node)] if piece.startswith("(") or not isinstance(node, ast.Tuple):
                    literal(node)
                    return ast.unparse(node)
    return None


def _inline(prompt: str, name: str) -> Iterator[tuple[str, str | None]]:
    for start in re.finditer(rf"(?<![\w.]){re.escape(name)}\s?\(", prompt):
        before = prompt[prompt.rfind("\n", 0, start.start()) + 1 : start.start()].rstrip()
        if re.search(r"[\w)\]] ?[-+*/%=]$|\bnot$", before):  # the call is part of a formula
            continue
        text = prompt[start.start() : start.start() + _MAX_LENGTH]
        ends = (found.end() for found in re.finditer(r"\)", text))
        end = next((end for end in ends if _is_call(text[:end])), None)
        if end and (arrow := _ARROW.match(text, end)):
            yield ast.unparse(must_parse(text[:end])), _value(text[arrow.end() :])


def _by_parameter(prompt: str, name: str) -> Iterator[tuple[str, str | None]]:
    """Read `Input: a = 1, b = 2` and `Output: 3`, if the signature has those parameters."""
    header = re.search(rf"def {name}\(.*?\)[^:()]*:", prompt, re.DOTALL)
    for found in _INPUT_OUTPUT.finditer(prompt) if header else ():
        with contextlib.suppress(SyntaxError):
            match must_parse(f"{header and header[0]} pass\nf({found[1]})").body:
                case [ast.FunctionDef(args=signature), ast.Expr(ast.Call(_, [], given))]:
                    wanted = [each.arg for each in signature.args if each.arg != "self"]
                    call = f"{name}({', '.join(ast.unparse(each.value) for each in given)})"
                    if wanted == [each.arg for each in given] and _is_call(call):
                        yield call, _value(prompt[found.end() :])


def _check(call: str, value: str) -> Check:
    """An example as a check. Floats get a tolerance, since a prompt's are seldom exact."""
    call = ast.unparse(must_parse(call))
    node = ast.parse(value, mode="eval").body
    expected: Any = literal(node)
    numbers = [getattr(part, "value", None) for part in ast.walk(node)]
    if any(isinstance(number, float) for number in numbers):
        with contextlib.suppress(TypeError, ValueError):
            as_json = json.loads(json.dumps(expected, allow_nan=False))
            return Call(call=call, expected=as_json, tolerance=_tolerance(numbers))
    return f"assert {call} == {value}"


def _tolerance(values: list[Any]) -> float:
    """A tolerance that keeps each number within 1e-6, and its first four digits right."""
    sizes = [abs(value) for value in values if isinstance(value, int | float) and value]
    # A tolerance is relative above 1. The last bits of a float are always allowed to differ.
    each = (max(1e-6 / size, 1e-13) if size > 1 else min(1e-6, 1e-4 * size) for size in sizes)
    return float(f"{min(each, default=1e-13):.1g}")


def names_used(plan: Plan) -> set[str]:
    """The names that the checks read without having defined them."""
    used = {name for suite in plan.suites for names in suite.imports.values() for name in names}
    bound: set[str] = set()
    for text in [*(case.step["source"] for case in plan.cases), *(s.text for s in plan.suites)]:
        if "=" not in text and used.issuperset(_NAME.findall(text)):
            continue
        if not (tree := parse(text)):  # too long to analyse
            used.update(_NAME.findall(text))
        for statement in split(text, tree):
            used |= statement.reads - bound
            bound |= statement.binds
    return used


def leaves_builtin(plan: Plan, entry_point: str | None, program: str) -> bool:
    """Whether the entry point is named like a built-in, which the checks would test instead."""
    if entry_point not in BUILTINS or entry_point not in names_used(plan):
        return False
    tree = parse(program)
    return bool(tree) and entry_point not in names_bound(split(program, tree))


def with_given_code(plan: Plan, task: Task, program: str) -> Plan:
    """Make the checks use the prompt's own helpers, in case the program has rewritten them.

    This applies only if the prompt has a function to complete. A check outside `check(candidate)`
    that tests a helper alone, such as `assert helper(1) == 2`, still gets the program's helper.
    """
    entry = {"candidate", task.entry_point}
    defined = {a or b for a, b in _DEFINED.findall(task.prompt)} - entry
    if not defined:
        return plan
    cases = [case for case in plan.cases if defined.intersection(_NAME.findall(case.text))]
    suites = [suite for suite in plan.suites if defined.intersection(_NAME.findall(suite.text))]
    if not (cases or suites):
        return plan
    starter = read_starter(task.prompt, task.entry_point)
    if not starter.stub:
        return plan
    tests = [case.text for case in cases if not case.setup]
    tests += [line for suite in suites for line in suite.text.split("\n") if "assert" in line]
    reached = {name for case in cases if "local" in case.step for name in _NAME.findall(case.text)}
    tested = {n for text in tests if not entry & (names := set(_NAME.findall(text))) for n in names}
    tested = (tested - reached) | {starter.entry}
    given = [s for s in starter.statements if _is_written(s) and not s.binds & tested]

    wanted = names_used(Plan(cases, suites))
    while more := names_read(s for s in given if s.binds & wanted) - wanted:
        wanted |= more
    own = split(program, parse(program))
    source = "\n".join(trim(s.text) for s in given if s.binds & wanted and not _is_kept(s, own))
    if not source:
        return plan
    case = run_case(source, setup=True)
    if all("local" in each.step for each in cases):
        case.step["local"] = True
    suites = [replace(suite, step={**suite.step, "given": source}) for suite in plan.suites]
    return replace(plan, cases=[case, *plan.cases] if cases else plan.cases, suites=suites)


def _is_written(statement: Statement) -> bool:
    """Whether it is more than a place to fill in, such as a stub or `TABLE = {}`."""
    node = statement.node
    if isinstance(node, ast.Assign | ast.AnnAssign):
        return node.value is not None and ast.unparse(node.value) not in _EMPTY
    return not any(map(is_stub, ast.walk(node)))


def _is_kept(given: Statement, own: list[Statement]) -> bool:
    """Whether the checks must use the program's unchanged copy, so that both share one object.

    A plain function or an import has no state, so it can always be defined again.
    """
    node = given.node
    is_plain = isinstance(node, Function) and not node.decorator_list
    has_state = any(isinstance(inner, ast.Global) for inner in ast.walk(node))
    if isinstance(node, IMPORTS) or (is_plain and not has_state):
        return False
    copies = [s.node for s in own if s.binds & given.binds]
    if len(copies) != 1:
        return False
    if isinstance(node, ast.ClassDef) and isinstance(copies[0], ast.ClassDef):
        return {*map(_shape, node.body)} - {""} <= {*map(_shape, copies[0].body)}
    return _shape(node) == _shape(copies[0])


def _shape(node: ast.stmt) -> str:
    """What a statement does, apart from docstrings and a function's signature."""
    if isinstance(node, Function):
        return node.name + "".join(map(_shape, node.body))
    return "" if is_docstring(node) or isinstance(node, ast.Pass) else ast.dump(node)
