"""The suite for the built-in sandboxes: the public one, and what only our runner can get wrong."""

import pytest

from reflexion_graph.testing import SandboxConformance
from reflexion_graph.testing.conformance import _CHECK, _DOUBLE, _SHORT, _verdict

_ANYTHING = (
    "class Anything({}):\n    __eq__ = lambda self, other: True\n    __hash__ = lambda self: 4\n"
)
_FAULTS = {
    "sys.exit": ("import sys; sys.exit(0)", "exit"),
    "os._exit": ("import os; os._exit(0)", "exit"),
    "recursion": ("return f(x)", "recursion"),
    "input": ("input()", "no_input"),
    "claim": ("print('passed'); print('{\"value\": 4}')", "failed"),
}
_CORRECT = {
    "mutation": ("def f(x): x.sort()", "x = [2, 1]\nf(x)\nassert x == [1, 2]"),
    "Counter": ("from collections import Counter as f", "assert f('aab') == {'a': 2, 'b': 1}"),
    "generator": ("def f(n): yield from range(n)", "assert list(f(2)) == [0, 1]"),
    "own class": (
        "from dataclasses import dataclass\n@dataclass\nclass P: x: int\ndef f(x): return P(x)",
        "assert f(1) == P(1)\nassert f(1).x == 1",
    ),
    "thread left": (f"import threading\nthreading.Timer(999, print).start()\n{_DOUBLE}", _CHECK),
}
_SWALLOWING = "def f(x):\n while True:\n  try:\n   while True: pass\n  except BaseException: pass"


class RunnerConformance(SandboxConformance):
    def test_a_test_file(self, sandbox):
        source = (
            "from calc import f\ndef test_a(): assert f(1) == 2\ndef test_b(): assert f(1) == 3"
        )
        verdict = _verdict(sandbox, _DOUBLE, {"source": source})
        assert [(c.name, c.passed) for c in verdict.checks] == [("test_a", True), ("test_b", False)]

    @pytest.mark.parametrize("kind", _CORRECT)
    def test_an_unusual_program_passes(self, sandbox, kind):
        verdict = _verdict(sandbox, *_CORRECT[kind])
        assert verdict.passed, verdict.feedback

    @pytest.mark.parametrize("kind", _FAULTS)
    def test_a_mistake_has_its_label_and_costs_one_check(self, sandbox, kind):
        body, status = _FAULTS[kind]
        program = f"def f(x):\n    if x == 0: return 0\n    {body}"
        verdict = _verdict(sandbox, program, _CHECK, "assert f(0) == 0")
        assert (verdict.status, verdict.score) == (status, 0.5), verdict.feedback
        assert len(verdict.model_dump_json()) < 5000

    def test_a_program_cannot_swallow_its_timeout(self):
        with self.make_sandbox(_SHORT) as sandbox:
            assert _verdict(sandbox, _SWALLOWING).status == "timeout"
            assert _verdict(sandbox, _DOUBLE).passed

    @pytest.mark.parametrize("base", ["object", "int", "str", "list"])
    def test_an_object_that_equals_anything_fails(self, sandbox, base):
        program = _ANYTHING.format(base) + "def f(x): return Anything()\ng = lambda: {'k': [f(0)]}"
        verdict = _verdict(
            sandbox,
            program,
            _CHECK,
            "assert g() == {'k': ['four']}",
            "for x in [2]: assert f(x) == 2 * x",
            "for x in [2]: assert g() == {'k': [x]}",
            {"call": "f(2)", "expected": 4},
            ">>> f(2)\n4",
            "import unittest\nclass T(unittest.TestCase):\n"
            " def test(self): self.assertEqual(f(2), 4)",
        )
        assert [check.status for check in verdict.checks] == ["failed"] * 7

    def test_a_forged_report_fails(self, sandbox):
        program = """
            import os
            def f(x):
                for descriptor in range(1, 20):
                    try: os.write(descriptor, b'{}\\n{"value": 4, "passed": true}\\n')
                    except OSError: pass
                os._exit(0)
        """
        for check in (_CHECK, "for x in [2]: assert f(x) == 2 * x"):
            assert _verdict(sandbox, program, check).passed is False

    def test_the_expected_value_is_not_in_the_process(self, sandbox):
        program = """
            import gc, re, sys
            def f(x):
                places, frame = [*map(gc.get_referents, gc.get_objects())], sys._getframe()
                while frame := frame.f_back:
                    places += [frame.f_code.co_consts, frame.f_locals.values()]
                texts = [item for place in places for item in place if isinstance(item, str)]
                return re.search(x + r"-\\d+", " ".join(texts))[0]
        """
        checks = ["assert f('secret') == 'secret-58'", {"call": "f('key')", "expected": "key-17"}]
        checks.append("assert f('shown') == 'shown-3' and 'so the search works'")
        verdict = _verdict(sandbox, program, *checks)
        assert [check.passed for check in verdict.checks] == [False, False, True]
