import ast

from reflexion_graph.evaluators.python.consensus import probes

TESTS = ("assert f([3, 1], 'a b', n=1) == 1", "assert len(f([2], 'c', n=7)) == 2", "assert f(x)")


def test_the_tests_own_calls_come_first_and_the_rest_is_always_the_same():
    found = probes("f", TESTS)
    assert found[:2] == ["f([3, 1], 'a b', n=1)", "f([2], 'c', n=7)"]
    assert len(set(found)) == 42
    assert found == probes.__wrapped__("f", TESTS)


def test_variants_keep_types_and_signs():
    for call in probes("f", TESTS):
        items, text, n = eval(call, {"f": lambda items, text, n: (items, text, n)})
        assert items and all(type(item) is int and item > 0 for item in items)
        assert isinstance(text, str) and text and n > 0


def test_any_literal_gives_valid_calls():
    test = "assert f({1: -2.5}, (True, None), {b'x'}, [], '', [[1], []], float('inf'), 2**9)"
    assert all(ast.parse(call) for call in probes("f", (test,)))
    assert probes("f", ("assert f() == 1",)) == ["f()"]
    assert probes("f", ("assert g(1) == 1",)) == []
