import pytest

from reflexion_graph.extraction.assembly import join_to_prompt

HELPERS = "import math\n\ndef half(x):\n    return x / 2\n\n"
STUB = HELPERS + 'def f(x):\n    """Do it."""\n'
BODY = "    return math.floor(half(x))\n"


@pytest.mark.parametrize("continues", [True, False])
@pytest.mark.parametrize(
    "code",
    [
        BODY,
        BODY.replace("    ", "  ").replace("\n", "\r\n"),
        f"def f(x):\n{BODY}",
        f'"""Mine."""\nfrom __future__ import annotations\ndef f(x: Nothing):\n{BODY}',
    ],
)
@pytest.mark.parametrize(
    "prompt",
    [
        STUB,
        STUB.rstrip(),
        STUB + "    raise NotImplementedError\n",
        HELPERS + "def f(x):",
        f"Complete this:\n```python\n{STUB}```",
    ],
)
def test_code_may_use_the_prompts_imports_and_helpers(prompt, code, continues):
    program = join_to_prompt(code, prompt=prompt, entry_point="f", continues=continues)
    exec(compile(program, "program", "exec"), names := {})
    assert names["f"](5) == 2


def test_a_space_before_a_whole_function_does_not_make_it_a_body():
    exec(join_to_prompt(f" def f(x):\n{BODY}", prompt=STUB, entry_point="f"), names := {})
    assert names["f"](5) == 2


def test_a_prompts_examples_stay_out():
    prompt = "Echo it. For example:\n```\nfrom mine import echo\nshow(3)\n```"
    assert join_to_prompt("print(input())", prompt=prompt) == "print(input())"


def test_a_completion_may_go_on_in_the_middle_of_a_line():
    prompt = "def f(x):\n    return x +"
    assert join_to_prompt("1", prompt=prompt, continues=True) == prompt + "1"


@pytest.mark.parametrize("code", ["def f(x):\n    return x\nassert f(1) == 2\n", "```\nx\n```", ""])
def test_nothing_is_dropped_or_repaired(code):
    assert join_to_prompt(code, prompt="Write f.", continues=True) == code


@pytest.mark.parametrize("head", ["", "def f(x):\n"])
def test_code_too_long_to_parse_follows_the_prompt(head):
    prompt = 'import math\n\ndef f(x):\n    """Its root."""\n'
    code = f"{head}    # {'x' * 200_000}\n    return math.isqrt(x)"
    exec(join_to_prompt(code, prompt=prompt, entry_point="f"), names := {})
    assert names["f"](9) == 3
    assert join_to_prompt(code, prompt="Write f, please.") == code
