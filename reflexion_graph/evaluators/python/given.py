"""What the checks take from the program, and what they take from the prompt's starter code."""

import ast
import re
from dataclasses import replace

from reflexion_graph.evaluators.python.plan import CheckCase, Plan
from reflexion_graph.extraction.starter import read_starter
from reflexion_graph.extraction.syntax import (
    IMPORTS,
    Function,
    Statement,
    is_docstring,
    is_stub,
    names_read,
    parse,
    split,
    trim,
)
from reflexion_graph.types import Task

_DEFINED = re.compile(r"^(?:(?:async def|def|class) +(\w+)|(\w+) *(?::.*)?=)", re.MULTILINE)
_EMPTY = ("None", "...", "{}", "[]", "()", "set()", "''", "0")
_NAME = re.compile(r"[^\W\d]\w*")


def names_used(plan: Plan) -> set[str]:
    """The names that the checks read without having defined them."""
    used = {name for suite in plan.suites for names in suite.imports.values() for name in names}
    bound: set[str] = set()
    for text in [*(case.step["source"] for case in plan.cases), *(s.text for s in plan.suites)]:
        if "=" not in text and used.issuperset(_NAME.findall(text)):
            continue
        if not (tree := parse(text)):  # too long to analyse
            used.update(_NAME.findall(text))
        for statement in split(text, tree) if tree else ():
            used |= statement.reads - bound
            bound |= statement.binds
    return used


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
    own = split(program, tree) if (tree := parse(program)) else []
    source = "\n".join(trim(s.text) for s in given if s.binds & wanted and not _is_kept(s, own))
    if not source:
        return plan
    case = CheckCase(source, {"kind": "run", "source": source}, setup=True)
    if all("local" in each.step for each in cases):
        case.step["local"] = True
    return replace(
        plan,
        cases=[case, *plan.cases] if cases else plan.cases,
        suites=[replace(suite, step={**suite.step, "given": source}) for suite in plan.suites],
    )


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
