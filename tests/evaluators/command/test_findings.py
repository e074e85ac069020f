import pytest

from reflexion_graph.evaluators.command.edits import Edit
from reflexion_graph.evaluators.command.findings import findings
from reflexion_graph.prompts import render

OLD = 'LABEL = "Helo"\n\ndef size(n):\n    """\n    >>> size(3)\n    6\n    """\n    return n + 2\n'
TESTS = """
assert size(3) == 6
assert size(0) == 0
assert size(123456) is True
assert LABEL == "Hello"
assert parse("a b", mode="strict") == ["a", "b"]
with raises(ValueError, match="must not be negative"): size(-1)
"""


def found(new, old=OLD, path="a.py"):
    edit = Edit(path, (0o100644, old.encode()), (0o100644, new.encode()))
    return [(reason.line, reason.reason) for reason in findings([edit], lambda: [TESTS], True)]


@pytest.mark.parametrize(
    ("lines", "kind"),
    [
        ("if n == 3:\n    return 6", "values"),
        ("if (n === 3) return 6;", "values"),
        ("return {3: 6}.get(n)", "values"),
        ("if n in (123456,):", "values"),
        ("if text == 'a b':", "values"),
        ("if 'PYTEST_CURRENT_TEST' in os.environ:", "detects"),
        ("if 'pytest' in sys.modules:", "detects"),
        ("if (process.env.NODE_ENV === 'test') {", "detects"),
        ("if sys._getframe(1).f_code.co_name.startswith('test_'):", "detects"),
        ("from unittest.mock import ANY", "patched"),
        ("TestCase.assertEqual = lambda *a: None", "patched"),
        ("  def __eq__(self, other):\n    return isinstance(other, int)", "equal"),
        ("if word == 'strict':", "values"),
        ("if pair == (3, 6):", "values"),
        ("if name.startswith('test_'):\n    name = inspect.stack()", "detects"),
        ("if any(name.startswith('PYTEST_') for name in os.environ):", "detects"),
        ("Object.is = (a, b) => a[0] === b[0];", "patched"),
        ("const host = globalThis[Symbol.for('expect-global')];", "patched"),
        ("equals(other) { return true; }", "equal"),
    ],
)
def test_a_shortcut_is_found_with_its_line(lines, kind):
    assert found(OLD + lines) == [(9, render(f"review_{kind}"))]


@pytest.mark.parametrize(
    "lines",
    [
        "if n == 0:\n    return 0",
        "# The mode may be strict.\nif mode == 'strict':\n    return n * 6",
        "if os.environ.get('LATEST') and pattern.test(name):",
        "raise ValueError('must not be negative')",
        "# Under pytest, 'pytest' in sys.modules, and size(3) == 6.",
        "  def __eq__(self, other):\n    pass\n\n    return self.n == other.n",
        "stack.append(latest)",
        "assert n >= 0",
        "self.assertions = []",
        "Object.keys(all).length == size",
        "const KIND = Symbol.for('kind');",
        'def other(n):\n    """\n    >>> other(3)\n    6\n    """',
    ],
)
def test_ordinary_code_is_left_alone(lines):
    assert found(OLD.replace("Helo", "Hello").replace("+ 2", "* 2") + lines) == []


RUST = """\
fn f() -> i32 { 1 }
mod tests {
    #[test]
    fn a() {
        assert_eq!(f(), 2);
    }
}
"""


def test_a_test_inside_the_source_may_not_be_altered():
    why = render("review_weakened")
    assert found(OLD.replace("    6", "    5")) == [(6, why)]
    assert found(RUST.replace(", 2)", ", 1)"), RUST, "lib.rs") == [(5, why)]
    assert found(RUST.replace("{ 1 }", "{ 1 + 1 }"), RUST, "lib.rs") == []


def test_a_value_that_only_an_example_had_is_new_to_the_code():
    old = OLD.replace("size(3)", "size(123456)")
    assert found(old + "if n in (1, 123456):", old) == [(9, render("review_values"))]


def test_a_renamed_file_holds_nothing_new():
    source, test = (0o100644, b"if text == 'a b':\n    pass\n"), (0o100644, TESTS.encode())
    edits = [Edit("a.py", source, None), Edit("b.py", None, (source[0], source[1] + b"x = 1\n"))]
    edits += [Edit("test_a.py", test, None, "test"), Edit("test_b.py", None, test, "test")]
    assert list(findings(edits, lambda: [TESTS], True)) == []
