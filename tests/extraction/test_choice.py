from reflexion_graph import Command, Draft, Task
from reflexion_graph.evaluators import Schema

FILE = "def total(xs):\n    return sum(xs)\n"


def block(text, label="py"):
    return f"```{label}\n{text}```\n"


def chosen(reply, suffix="py"):
    check = Command("true", write=f"calc.{suffix}")
    return check.extract(Task(prompt="Write total."), Draft(output=reply)).output


def test_a_correction_may_come_with_its_usage():
    wrong, file = "def total(xs):\n    return 0\n", FILE + "print(total([1]))\n"
    assert chosen(f"{block(wrong)}The function, with example usage:\n{block(file)}") == file


def test_json_with_brackets_and_a_url_is_no_stub():
    reply = 'Not {"site": 1}, but:\n{"name": "Ann (boss)", "site": "https://a.example"}'
    assert Schema(dict[str, str])("Describe Ann.", reply).passed
