"""The layouts of data sets. To add one, write a `Layout` and list it in `_PUBLISHED`."""

from reflexion_graph._util.text import shorten
from reflexion_graph.datasets.layouts import contests, functions, humanevalpack, own, questions
from reflexion_graph.datasets.problem import Layout
from reflexion_graph.errors import InputError
from reflexion_graph.files.documents import is_blank, refuse_misspelt
from reflexion_graph.files.rows import DataRow

_PUBLISHED = (
    humanevalpack.WRITE,
    functions.EVALPLUS,
    functions.BIGCODEBENCH,
    contests.LEETCODE_HARD,
    functions.MBPP,
    functions.HUMANEVAL,
    functions.TYPED_MBPP,
    contests.LIVECODEBENCH,
    contests.CODEFORCES,
    contests.APPS,
    *questions.QUESTIONS,
    *questions.QUERIES,
)
LAYOUTS = (*_PUBLISHED, own.OWN, own.CONVERSATION)
"""A row is read by the first layout that fits it, so the most general ones come last."""

KEYS = frozenset(key for layout in LAYOUTS for key in layout.keys).union(
    own.KEYS, own.ID_KEYS, own.GRADED_KEYS
)


def layout_for_own_checks(row: DataRow, *, grader: bool) -> Layout:
    """The layout when the caller has an evaluator or a grader. A prompt alone is then enough."""
    if grader and "expected" in row.values:
        return own.GRADED
    published = next((layout for layout in _PUBLISHED if layout.fits(row)), None)
    has_tests = not all(is_blank(row.values.get(key)) for key in own.OWN_TESTS)
    return published or (layout_of(row) if has_tests else own.GRADED)


def layout_of(row: DataRow, *, fix: bool = False) -> Layout:
    """The layout that fits a row. With `fix`, the task is to repair the row's buggy solution."""
    if fix:
        if not humanevalpack.FIX.fits(row):
            keys = ", ".join(humanevalpack.FIX.keys)
            raise InputError(f":fix is for HumanEvalPack, whose rows have {keys}.")
        return humanevalpack.FIX
    for layout in LAYOUTS:
        if layout.fits(row):
            return layout
    refuse_misspelt(row.values, own.KEYS)
    offered = (*_PUBLISHED, own.OWN)
    nearest = max(offered, key=lambda each: sum(1 if k in row.values else -1 for k in each.keys))
    layouts = dict.fromkeys([nearest, own.OWN])
    known = "; ".join(f"{layout.name} has {', '.join(layout.keys)}" for layout in layouts)
    found = shorten(", ".join(row.values), 300) or "none"
    raise InputError(f"This row's keys ({found}) fit no layout: {known}.")
