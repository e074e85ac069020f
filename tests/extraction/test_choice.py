import pytest

from reflexion_graph import Command, Draft, Task
from reflexion_graph.evaluators import Schema

FILES = {
    "py": "def total(xs):\n    return sum(xs)\n",
    "js": "function total(xs) {\n  // Add them up.\n  return xs.reduce((a, b) => a + b, 0);\n}\n",
}
USAGE = "from calc import total\nprint(total([1, 2]))\n"


def block(text, label="py"):
    return f"```{label}\n{text}```\n"


def chosen(reply, suffix="py"):
    check = Command("true", write=f"calc.{suffix}")
    return check.extract(Task(prompt="Write total."), Draft(output=reply)).output


@pytest.mark.parametrize(
    ("suffix", "stub"),
    [
        ("py", "def total(xs):\n    pass\n"),
        ("py", "def total(xs): ...\n"),
        ("py", "def total(xs: list) -> int:\n"),
        ("py", 'def total(xs):\n    """The\n    sum."""\n    raise NotImplementedError\n'),
        ("js", "function total(xs) {\n  // TODO\n}\n"),
        ("js", "function total(xs) { ... }\n"),
    ],
)
def test_a_stub_is_chosen_only_if_there_is_nothing_else(suffix, stub):
    file = FILES[suffix]
    assert chosen(f"{block(file, suffix)}The signature is:\n{block(stub, suffix)}", suffix) == file
    assert chosen(block(stub, suffix) + block("node calc.js\n", "sh"), suffix) == stub


@pytest.mark.parametrize("words", ["Usage:", "**Example usage**", "You can call it like this:"])
def test_a_usage_example_is_not_the_file(words):
    file, usage = FILES["py"], f"{words}\n{block(USAGE)}"
    assert chosen(f"{usage}The file:\n{block(file, '')}") == file
    assert chosen(f"Your solution:\n{block(file)}{usage}") == file


def test_a_correction_may_come_with_its_usage():
    wrong, file = "def total(xs):\n    return 0\n", FILES["py"] + "print(total([1]))\n"
    assert chosen(f"{block(wrong)}The function, with example usage:\n{block(file)}") == file


def test_json_with_brackets_and_a_url_is_no_stub():
    reply = 'Not {"site": 1}, but:\n{"name": "Ann (boss)", "site": "https://a.example"}'
    assert Schema(dict[str, str])("Describe Ann.", reply).passed
