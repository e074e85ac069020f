"""The work on a reply is bounded, whatever the reply holds."""

import subprocess
import sys

import pytest

from reflexion_graph.extraction import extract_code, fences

PROMPT = 'def add(a, b):\n    """The sum."""\n'
GOOD = "def add(a, b):\n    return a + b\n"
FENCED = f"```python\n{GOOD}```\n"


def filled(unit, size=990_000):
    return unit * (size // len(unit))


def extract(reply):
    return extract_code(reply, prompt=PROMPT, entry_point="add")


@pytest.mark.slow
@pytest.mark.parametrize(
    "unit",
    [
        "so = 1 + 2 + 3 + 4\n",
        "So, it is:\nx = 1\n",
        "```\nprint(add(1, 2))\n```\n",
        "<code>x = 1</code>",
        "Try `def f(): 1` ",
    ],
)
def test_a_model_that_loops_keeps_its_answer(unit):
    assert extract(FENCED + filled(unit, 50_000)) == GOOD


def test_the_answer_outranks_long_reasoning_that_is_full_of_code():
    draft = f"```python\ndef add(a, b):\n    return 0  # {'x' * 5_000}\n```\n"
    assert extract(f"<think>\n{draft * 100}</think>\n```python\n    return a + b\n```").endswith(
        "    return a + b\n"
    )


@pytest.mark.parametrize("lines", [9_000, 31_000])
@pytest.mark.parametrize("form", ["{}", "Here:\n```python\n{}```\nDone."])
def test_a_program_too_long_to_analyse_is_taken_whole(lines, form):
    code = "TABLE = [\n" + "    1234567,\n" * lines + f"]\n{GOOD}print(add(1, 2))\n"
    assert extract(form.format(code)) == code


def test_fences_in_strings_do_not_multiply_the_reading(monkeypatch):
    lines, scan = [], fences.scan
    monkeypatch.setattr(fences, "scan", lambda line, state: lines.append(line) or scan(line, state))
    reply = filled(f'```python\n"""{"x" * 1_000}\n```\n"""\n')
    extract(reply)
    assert sum(map(len, lines)) < 2 * len(reply)


@pytest.mark.skipif(sys.platform == "win32", reason="It has no limit on CPU time.")
@pytest.mark.parametrize(
    "reply",
    [
        '"~~~ " * 240_000 + "`"',
        '"Look:\\n```\\n" + ("So it is" + "." * 50 + "\\nx = 1\\n") * 14_000 + "```"',
        '"x;" * 490_000',
    ],
    ids=["tildes", "runs in a fence", "one line"],
)
@pytest.mark.slow
def test_what_would_take_quadratic_time_ends_under_a_cap(reply):
    script = (
        "import resource; resource.setrlimit(resource.RLIMIT_CPU, (30, 30))\n"
        "from reflexion_graph.extraction import extract_code\n"
        f"extract_code({reply})"
    )
    subprocess.run([sys.executable, "-c", script], check=True, timeout=900)
