import ast
import contextlib
import json
import sys
import textwrap
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reflexion_graph import PythonTests
from reflexion_graph._util.text import MAX_REPLY
from reflexion_graph.errors import InputError
from reflexion_graph.extraction import extract_code

PROMPT = 'def add(a, b):\n    """The sum."""\n'
GOOD = "def add(a, b):\n    return a + b  # the sum\n"
BAD = "def add(a, b):\n    return a - b\n"
OTHER = "def mul(a, b):\n    return a * b\n"


def fence(code, label="python", mark="```"):
    return f"{mark}{label}\n{code.rstrip()}\n{mark}\n"


def extract(reply, prompt=PROMPT, entry_point="add", **options):
    """Every case also shows that extracting twice changes nothing."""
    options |= {"prompt": prompt, "entry_point": entry_point}
    code = extract_code(reply, **options)
    assert extract_code(code, **options) == code
    return code


def run(code):
    names = {"__name__": "__main__"}
    exec(code, names)
    return names


WRAPPINGS = {
    "plain": GOOD,
    "no fence amid prose": f"Here's how (it's easy:\n\n{GOOD}\nThat is all, isn't it?",
    "no fence under a heading": f"Sure!\n\n{GOOD}\n## Explanation\nIt adds.",
    "indented without a fence": "Use this:\n\n" + textwrap.indent(GOOD, "    ") + "\nDone.",
    "unclosed": f"Sure.\n```python\n{GOOD}",
    "unclosed, then prose": f"```python\n{GOOD}\nThis adds the numbers.",
    "unclosed, then another": f"```python\n{BAD}\nNo, wait:\n```python\n{GOOD}```",
    "only a closing fence": f"{GOOD}```\nThis adds them.\n" + fence("print(add(1, 2))"),
    **{f"label {x}": fence(GOOD, x) for x in ("", "py", "Python3", " python", "{.python}", "text")},
    "label with a title": fence(GOOD, 'python title="add.py"'),
    "label with a file": fence(GOOD, "python:add.py"),
    "tildes": fence(GOOD, mark="~~~"),
    "four backticks": fence(GOOD, mark="````"),
    "inside markdown": fence("Look:\n" + fence(GOOD), "markdown", "````"),
    "in a list": "1. Write:\n" + textwrap.indent(fence(GOOD), "   ") + "2. Run it.",
    "in a quote": textwrap.indent(fence(GOOD), "> "),
    "fence after prose": "Here it is: " + fence(GOOD),
    "code on the fence's line": f"```python {GOOD}```",
    "code straight after the fence": f"```{GOOD}```",
    "crlf": fence(GOOD).replace("\n", "\r\n"),
    "no-break spaces": fence(GOOD.replace("    ", "\xa0" * 4)),
    "after think": f"<think>Hm.</think>{fence(GOOD)}",
    "draft in think": f"<think>\n{fence(BAD)}</think>\n{GOOD}",
    "think opened by the template": f"Try:\n{fence(BAD)}</think>\n{GOOD}",
    "fence left open in think": f"<think>\n```python\n{BAD}</think>\n{fence(GOOD)}",
    "only in think": f"{fence(GOOD)}</think>\nCall it so:\n{fence('add(1, 2)')}",
    "think never closed": f"<think>\n{fence(GOOD)}But maybe",
    "answer tags": f"<answer>{GOOD}</answer>\nCompare:\n{fence(BAD)}",
    "second answer": f"<answer>{fence(BAD)}</answer><reflection>No.</reflection>"
    f"<answer>{fence(GOOD)}</answer>",
    "llama tags": f"[PYTHON]\n{GOOD}[/PYTHON]\n[TESTS]\nassert add(1, 1) == 3\n[/TESTS]",
    "html": f'<pre><code class="language-python">{GOOD}</code></pre>',
    "end token": f"{GOOD}<|im_end|>",
    "json": json.dumps({"code": GOOD}),
    "json in a fence": fence(json.dumps({"thought": "x", "code": GOOD}), "json"),
    "repl after the code": fence(f"{GOOD}\n>>> add(1, 2)\n3"),
    "notebook magic": fence(f"%%writefile add.py\n!pip install x\n{GOOD}"),
    "usage and output": fence(GOOD) + fence("print(add(1, 2))") + "Output:\n" + fence("3", ""),
    "shell blocks": fence("pip install x", "bash") + fence(GOOD) + fence("python add.py", ""),
    "another language": fence(GOOD) + fence("function add(a, b) {\n  return a + b;\n}", "js"),
    "worked example first": fence(OTHER + "print(mul(1, 2))") + fence(GOOD),
    "related example last": fence(GOOD) + fence(OTHER),
    "corrected": fence(BAD) + "That is wrong. The corrected code:\n" + fence(GOOD),
    "corrected without fences": f"{BAD}\nThat is wrong, so use this:\n\n{GOOD}",
    "buggy version quoted": fence(GOOD) + "The original code was:\n" + fence(BAD),
    "buggy version labelled": fence(GOOD) + fence("# Buggy version\n" + BAD),
    "your code, fixed": fence(BAD) + "Here is your code with the fix:\n" + fence(GOOD),
    "fragment": fence(GOOD) + "The key line:\n" + fence("    return a + b"),
    "elided": fence(GOOD) + fence("def add(a, b):\n    # ... as above\n    return total"),
    "prompt echoed": fence(GOOD) + fence(PROMPT),
    "cut off": fence(GOOD) + "Or:\n```python\ndef add(a, b):\n    return (a +",
    "cut off between lines": fence(GOOD) + "Or:\n```python\ndef add(a, b):\n    total = a",
    "pytest last": fence(GOOD) + fence("from s import add\ndef test_add():\n    assert add(1, 1)"),
    "demo calls": fence(f"{GOOD}\n# Try it\nx, y = 1, 2\nresult = add(x, y)\nprint(result)"),
    "demo loop": fence(f"{GOOD}cases = [(1, 2)]\nfor a, b in cases:\n    print(add(a, b))"),
    "bare call": fence(f"{GOOD}add(1, None)"),
    "wrong asserts": fence(f"{GOOD}assert add(1, 1) == 3"),
    "input at the top": fence(f"{GOOD}a = int(input())\nb = a + 1\nadd(a, b)"),
    "instead of": fence(GOOD) + "instead of:\n" + fence(BAD),
    "called old, but the only one": fence(OTHER) + "Your solution:\n" + fence(GOOD),
    "channels": f"<|channel|>analysis<|message|>Try\n{fence(BAD)}"
    f"<|end|><|start|>assistant<|channel|>final<|message|>{GOOD}",
    "own doctest": fence(f"{GOOD}doctest.testmod()"),
}


@pytest.mark.parametrize("reply", WRAPPINGS.values(), ids=WRAPPINGS)
def test_finds_exactly_the_solution(reply):
    assert extract(reply) == GOOD
    assert extract(reply, entry_point=None) == GOOD


@pytest.mark.parametrize("margin", ["", "    "])
@pytest.mark.parametrize("wrap", [fence, str, "Sure:\n```python\n{}".format])
def test_a_fence_in_a_docstring_is_text(wrap, margin):
    usage = textwrap.indent(fence("add(1, 2)"), margin)
    code = f'def add(a, b):\n    """Use:\n\n{usage}    """\n    return a + b\n'
    assert extract(wrap(code)) == code


@pytest.mark.parametrize("text", ["```", "</think>", "<answer>", "~~~"])
def test_markers_in_strings_are_text(text):
    code = f'def add(a, b):\n    return a + "{text}" + b\n'
    assert extract(fence(code)) == extract(f"Sure thing:\n{code}") == code


def test_an_unclosed_docstring_does_not_swallow_the_correction():
    code = f"{PROMPT}    return a + b\n"
    assert extract(fence('def add(a, b):\n    """The sum') + "Oops.\n" + fence(code)) == code


BODIES = {
    "indented": "    return a + b",
    "flush": "total = a + b\nreturn total",
    "two spaces": "  if a:\n    return a + b\n  return b",
    "tabs": "\tif a:\n\t\treturn a + b\n\treturn b",
    "first line stripped": "total = a + b\n    return total",
    "nested helper": "    def go(x):\n        return x + b\n    return go(a)",
    "import above": "import operator\n\n    return operator.add(a, b)",
    "helper and demo below": "    return go(a, b)\n\ndef go(a, b):\n    return a + b\nprint(1 / 0)",
    "a string of lines": 's = """\n"""\nreturn a + b * len(s)',
}


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
@pytest.mark.parametrize("wrap", [fence, str])
@pytest.mark.parametrize(
    "prompt",
    [
        PROMPT,
        "def add(a, b): ...",
        "Complete this.\n" + fence(PROMPT + "    raise NotImplementedError") + "Be brief.",
        "Complete this function:\n\ndef add(a, b):\n",
    ],
)
def test_a_body_gets_the_signature(body, wrap, prompt):
    assert run(extract(wrap(body), prompt))["add"](2, 3) == 5


def test_a_body_keeps_an_import_inside_the_stub():
    prompt = 'def add(a, b):\n    import math\n    """The sum."""\n'
    assert run(extract("  return math.fsum([a, b])", prompt))["add"](2, 3) == 5


USES = "def add(a, b):\n    return plus(a, b)\n"
PLUS = "def plus(a, b):\n    return a + b\n"
PROGRAMS = {
    "import in the block before": fence("from operator import add as plus") + fence(USES),
    "star import": fence("from math import *") + fence("def add(a, b):\n    return fsum([a, b])"),
    "helper before": fence(PLUS + "print(plus(1, None))") + fence(USES),
    "helper after": fence(USES) + "With:\n" + fence(PLUS),
    "helper from the first version": fence(PLUS + BAD) + "Fixed:\n" + fence(USES),
    "table in the block before": fence("T = {}\nfor i in range(9):\n    T[i] = i")
    + fence("def add(a, b):\n    return T[a + b]"),
    "future import": fence(PLUS) + fence("from __future__ import annotations\n" + USES),
    "table filled by a call": "T = []\ndef fill():\n    T.extend(range(9))\nfill()\n"
    "def add(a, b):\n    return T[a + b]\nprint(add(1, 99))",
    "global set by a call": "def start():\n    global K\n    K = 0\nstart()\n"
    "def add(a, b):\n    return a + b + K",
    "constant also in a demo": "K = 0\ndef add(a, b, K=K):\n    return a + b + K\nprint(K)",
    "wrapped afterwards": f"import functools\n{GOOD}add = functools.cache(add)",
    "attribute on the function": "def add(a, b):\n    return a + b + add.k\nadd.k = 0",
    "import with a fallback": "try:\n    import nowhere\nexcept ImportError:\n    print('no')\n"
    "    nowhere = 0\ndef add(a, b):\n    return a + b + nowhere",
    "nested helper and demos": "def add(a, b):\n    def go():\n        return a + b\n"
    "    return go()\nprint(add(5))\nassert add(1, 1) == 3",
    "helper named check": "def check(x):\n    assert x\n    return x\n"
    "def add(a, b):\n    return check(a) + b",
    "demo hides a built-in": "def add(a, b):\n    return sum([a, b])\nsum = 5\nprint(sum)",
    "example hides a built-in": fence("def sum(x):\n    return 0")
    + fence("def add(a, b):\n    return sum([a, b])"),
    "lambda": "Simply:\n" + fence("add = lambda a, b: a + b"),
    "on one line": "```python def add(a, b): return a + b```",
    "fence on the last line": "```python\ndef add(a, b):\n    return a + b```\nDone.",
    "escaped html": "<code>def add(a, b):\n    return a + b if a &lt; 9 else 0</code>",
    "body after the echoed prompt": fence(PROMPT) + "Its body:\n" + fence("return a + b"),
    "body after a thought": f"<think>{fence(BAD)}</think>" + fence("    return a + b"),
}


@pytest.mark.parametrize("reply", PROGRAMS.values(), ids=PROGRAMS)
def test_makes_a_runnable_program(reply):
    assert run(extract(reply))["add"](2, 3) == 5


def test_an_import_stays_although_only_a_demo_uses_it():
    code = f"import math\n{GOOD}"
    assert extract(code + "print(add(math.pi, 1))") == code


def test_settings_and_spare_constants_stay():
    code = f"import sys\nsys.setrecursionlimit(9999)\nLIMIT = 3\n\n{GOOD}"
    assert extract(code + "print(add(1, 2))") == code


def test_takes_from_the_prompt_what_the_reply_lacks():
    prompt = f"import os\nfrom typing import List\n\n\n{PLUS}\n\n{PROMPT}"
    reply = "def add(a: List, b):\n    return plus(a, b)\n"
    assert extract(reply, prompt) == f"from typing import List\n\n\n{PLUS}\n\n{reply}"


def test_checks_may_use_the_helpers_of_starter_code():
    assert run(extract(GOOD, OTHER + PROMPT))["mul"](2, 3) == 6


def test_the_prompts_own_buggy_function_is_not_the_answer():
    assert extract(fence(GOOD) + "Compare:\n" + fence(BAD), "Fix this:\n" + fence(BAD)) == GOOD


def test_a_forgotten_import_is_the_models_mistake():
    code = "def add(a, b):\n    return math.fsum([a, b])\n"
    assert extract(code) == code


@pytest.mark.parametrize("reply", ["return a + b", "def add(self, a, b):\n    return a + b"])
@pytest.mark.parametrize("entry_point", [None, "Solution().add", "Solution.add", "add"])
def test_a_method_gets_its_class(reply, entry_point):
    prompt = "Add them.\n" + fence("class Solution:\n    def add(self, a, b):\n        ")
    assert run(extract(fence(reply), prompt, entry_point))["Solution"]().add(2, 3) == 5


def test_without_an_entry_point_the_last_definition_is_the_answer():
    reply = fence(BAD) + fence(GOOD) + fence("def test_a():\n    assert 0")
    assert extract(reply, "Add two numbers.", None) == GOOD


def test_without_an_entry_point_values_stay():
    code = f"{GOOD}FIVE = add(2, 3)\n"
    assert extract(code, "Define FIVE.", None) == code
    code = extract(fence("x = 5\nprint(x)"), "Define x.", None, keep=["x"])
    assert code == f"x = 5\n{GUARD}    print(x)\n"


MAIN = "\n\ndef main():\n    print(add(*sys.argv[1:]))\n"
GUARD = '\n\nif __name__ == "__main__":\n'


@pytest.mark.parametrize("prompt", [PROMPT, "Fix add in calc.py."])
@pytest.mark.parametrize(
    "rest",
    [
        f"{MAIN}{GUARD}    main()\n",
        "def test_add():\n    assert add(1, 1) == 3\n",
        "TABLE = [add(n, n) for n in range(3)]\n",
        "COMMANDS = {}\nCOMMANDS['add'] = lambda a: print(add(a, a))\n",
        "handler = logging.StreamHandler(sys.stdout)\nhandler.setLevel(10)\n",
    ],
)
def test_what_is_harmless_on_import_stays(prompt, rest):
    code = f"import logging, sys\n{GOOD}{rest}"
    assert extract(fence(code + "print(add(1, 2))"), prompt).startswith(code)
    assert extract(fence(code), prompt) == code


@pytest.mark.parametrize(
    ("prompt", "head", "tail"),
    [
        ("Write add(a, b).", f"import sys\n{GOOD}{MAIN}", ["main()"]),
        (
            "Write add(a, b).",
            f"import csv\n{GOOD}",
            ["r = csv.reader(open('a'))", "print(add(*r))"],
        ),
        ("Write a script that prints add(a, b) of 1 and 2.", GOOD, ["print(add(1, 2))"]),
    ],
)
def test_code_that_may_be_wanted_goes_under_a_main_guard(prompt, head, tail):
    guarded = head + GUARD + "".join(f"    {line}\n" for line in tail)
    assert extract(fence(head + "\n".join(tail)), prompt) == guarded


@pytest.mark.parametrize("entry_point", [None, "read_csv"])
def test_a_program_that_nothing_imports_is_whole(entry_point):
    code = "import pandas\ndef load(f):\n    return pandas.read_csv(f)\nprint(load('a').sum())\n"
    assert extract(fence(code), "Print the sums, with read_csv(f).", entry_point) == code


def test_calls_that_fill_a_table_are_no_examples():
    code = "OPS, ARGS = {}, []\ndef add(a, b):\n    OPS[a] = b\nadd('x', 1)\nARGS.append(1)\n"
    assert extract(code, "Fix add.") == code


def test_what_the_checks_use_stays():
    code = f"{GOOD}sums = []\nfor n in (1, 2):\n    sums.append(add(n, n))\n"
    reply = fence(code + "print(sums)") + fence(OTHER)
    assert extract(reply) == GOOD
    assert extract(reply, keep=["sums", "mul"]) == f"{code}\n\n{OTHER}"


SCRIPT = "def main():\n    print(int(input()) + 1)\n\nif __name__ == '__main__':\n    main()\n"


@pytest.mark.parametrize(
    "reply",
    [
        SCRIPT,
        f"Read a number.\n\n{SCRIPT}\nThat is all.",
        fence(SCRIPT) + "Input:\n" + fence("3", "") + "Test:\n" + fence("print(3 + 1)"),
        fence("print(input())") + "Corrected:\n" + fence(SCRIPT),
    ],
)
def test_a_script_is_kept_whole(reply):
    assert extract(reply, "Add one.", None, script=True) == SCRIPT


def test_a_script_takes_its_helper_from_another_block(monkeypatch, capsys):
    monkeypatch.setattr("builtins.input", lambda: "3")
    reply = fence("def up(n):\n    return n + 1") + fence("print(up(int(input())))")
    run(extract(reply, "Add one.", None, script=True))
    assert capsys.readouterr().out == "4\n"


def test_a_function_under_another_name_is_the_models_mistake():
    code = GOOD.replace("add", "Add")
    verdict = PythonTests()({"prompt": PROMPT, "checks": "assert add(2, 3) == 5"}, fence(code))
    assert "name 'add' is not defined" in verdict.feedback


def test_a_method_of_solution_stands_for_the_function():
    reply = fence("class Solution:\n    def add(self, a, b):\n        return a + b") + fence(OTHER)
    assert PythonTests()({"prompt": PROMPT, "checks": "assert add(2, 3) == 5"}, reply).passed


@pytest.mark.parametrize(
    "reply",
    [
        "",
        " \n",
        "Sorry",
        "Answer: no",
        "42",
        "I cannot help (sorry).\n\nif you like, ask again.\nreturn the sum of both",
        "The fix is to `return a + b` instead.",
        "<think>Let me see",
        "```python\n",
        "```python\n# to do\n```",
        fence("pip install add", "bash"),
        fence("function add(a, b) {\n  return a + b;\n}", ""),
        fence("int x = 1;\nx = 2;", "c"),
    ],
)
def test_no_code(reply):
    assert extract(reply) == ""


@pytest.mark.parametrize(
    "code",
    [
        "def add(a, b)\n    return a + b\n",
        "def add(a, b):\n    return (a +\n",
        "def add(a, b):\nreturn a + b\n",
        f"TABLE = {{1: 2\n\n{GOOD}",
        f"{GOOD}def plus(:\n",
    ],
)
def test_a_syntax_error_is_left_to_be_reported(code):
    assert extract(fence(OTHER) + fence(code)) == extract(code) == code


def test_nothing_is_run(tmp_path):
    canary = tmp_path / "canary"
    extract(f"x = open({str(canary)!r}, 'w')\ndef add(a, b):\n    return x")
    assert not canary.exists()


def test_the_parser_does_not_warn():
    code = 'def add(a, b):\n    return "\\d"\n'
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert extract(code + "print(add(1, 2))") == code


@pytest.mark.parametrize(
    "value",
    ["(" * 5000 + "1" + ")" * 5000, "-" * 50000 + "1", "1+" * 40000 + "1", "1+" * 900 + "1"],
    ids=["brackets", "signs", "too long a sum", "a long sum"],
)
def test_deep_nesting(value):
    code = f"def add(a, b):\n    return {value}\n"
    assert extract(fence(code)) == code


def test_too_long_a_reply_is_refused():
    with pytest.raises(InputError, match="limit is 1,000,000"):
        extract_code("x" * (MAX_REPLY + 1))


def test_threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            assert set(pool.map(extract, list(WRAPPINGS.values()) * 3)) == {GOOD}
    finally:
        sys.setswitchinterval(interval)


PARTS = [*GOOD.splitlines(), BAD, OTHER, USES, PLUS, "```", "```python", "Some prose.", ""]
PARTS += ["<think>", "</think>", "print(add(1, 2))", "import os", "x = add(1, 2)", "K = 1"]
NOISE = ['"""', "(", ">>> ", "\t", "\r", "\x0c", "\x00", "\\", "@x", "class A:", "~~~", "é; 1"]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PARTS), max_size=9))
def test_a_program_that_parses_is_final(parts):
    code = extract_code("\n".join(parts), prompt=PROMPT)
    with contextlib.suppress(SyntaxError):
        ast.parse(code)
        assert extract_code(code, prompt=PROMPT) == code


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PARTS + NOISE + ["\n"] * 9), max_size=20), st.booleans())
def test_any_text_gives_text(parts, script):
    text = "".join(parts)
    code = extract_code(text, prompt=text, script=script)
    assert code == "" or (code.strip() and code.endswith("\n"))


def test_small_models_rambling(shared_data):
    """Two of these are prose alone, and two end inside their only block."""
    outcomes = []
    for line in (shared_data / "replies/smollm3_messy.jsonl").read_text("utf-8").splitlines():
        row = json.loads(line)
        code = extract(row["reply"], "", row["entry_point"])
        try:
            outcomes.append("whole" if callable(run(code).get(row["entry_point"])) else code)
        except SyntaxError:
            outcomes.append("cut off")
    assert sorted(outcomes) == [""] * 2 + ["cut off"] * 2 + ["whole"] * 16


SETTING_UP = {
    "print to a file": "print('5', file=page)",
    "print with options": "options = {'file': page}\nprint(5, **options)",
    "pprint to a stream": "pprint.pprint(5, page)",
    "redirected": "with contextlib.redirect_stdout(page):\n    print(5)",
    "print of a write": "print(page.write('5'))",
    "assert of a write": "assert page.write('5')",
    "a loop that reports": "for n in [5]:\n    page.write(str(n))\n    print('wrote', n)",
    "a helper that reports": "def fill():\n    print(page.write('5'))\nfill()",
    "a helper's result shown": "def fill():\n    return page.write('5')\nprint(fill())",
    "through another variable": "out = io.StringIO()\nprint(5, file=out)\npage = out",
    "an attribute named input": "page.input = page.write('5')",
}


@pytest.mark.parametrize("lines", SETTING_UP.values(), ids=SETTING_UP)
@pytest.mark.parametrize("above", [True, False])
def test_a_statement_that_makes_the_programs_data_is_no_demo(lines, above):
    head = "import contextlib, io, pprint\npage = io.StringIO()\n"
    function = "def add(a, b):\n    return int(page.getvalue())\n"
    code = f"{head}{lines}\n{function}" if above else f"{head}{function}{lines}\n"
    found = extract(fence(code + "assert add(1, 1) == 3"))
    assert found == code
    assert run(found)["add"](2, 3) == 5


@pytest.mark.parametrize(
    "demo",
    [
        "assert add(K, 1) == 9",
        "print(add(K, 1), file=sys.stderr)",
        "n = int(input())\nprint(add(n, K))",
        "def menu():\n    return input() * K\nmenu()",
        "xs = [1]\nassert xs.pop() == 9",
        "xs = [1]\nxs.append(2)\nfor x in xs:\n    assert add(x, x) == 9",
    ],
)
def test_a_demo_goes_although_the_program_has_a_variable(demo, capsys):
    code = "import sys\nK = 0\ndef add(a, b):\n    return a + b + K\n"
    assert run(extract(fence(code + demo)))["add"](2, 3) == 5
    assert capsys.readouterr() == ("", "")


def test_a_setting_keeps_the_variable_that_it_shares_with_a_demo():
    code = f"import sys\n{GOOD}n = 10**4\nsys.setrecursionlimit(n)\n"
    assert extract(code + "print(add(n, n))") == code
