"""A prompt that holds the user's file, and a reply that is a new version of it."""

import pytest
from langchain.agents import create_agent

from reflexion_graph import PythonTests, ReflexionMiddleware, create_reflexion
from reflexion_graph.extraction import extract_code
from reflexion_graph.testing import ScriptedModel

BUGGY = "def add(a, b):\n    return a - b\n"
FIXED = "def add(a, b):\n    return a + b\n"
MAIN = "\n\ndef main():\n    print(add(*map(int, sys.argv[1:])))\n"
GUARD = '\n\nif __name__ == "__main__":\n    main()\n'
HEAD = '#!/usr/bin/env python3\n"""Adds."""\n\nimport sys  # for argv\n\n\n'
SCRIPT = HEAD + BUGGY + MAIN + GUARD

FILES = {
    "script": SCRIPT,
    "prints": BUGGY + "\n\ntotal = add(1, 2)\nprint(total)  # shown on import\n",
    "own tests": BUGGY + "\n\ndef test_add():\n    assert add(1, 0) == 1\n\n\ntest_add()\n",
    "asserts": BUGGY + "\n\nassert add(1, 0) == 1\n",
    "table": BUGGY + "\n\nTABLE = [add(n, n) for n in range(3)]\n",
    "registry": BUGGY + "\n\nCOMMANDS = {}\nCOMMANDS['add'] = lambda a: print(add(a, a))\n",
    "logging": "import logging, sys\n\nhandler = logging.StreamHandler(sys.stdout)\n"
    "logging.getLogger('x').addHandler(handler)\n\n\n" + BUGGY,
    "strings and comments": BUGGY + '\n\nLIMIT = 3\n"""The most."""\n\n# The end.\n',
    "doctest": BUGGY
    + '\n\nif __name__ == "__main__":\n    import doctest\n\n    doctest.testmod()\n',
    "old version": "def f(): return 1\n\n\n# The original version\ndef f(): return 2\n\n\n" + BUGGY,
}
PROMPTS = {
    "file": "{}",
    "windows": "\ufeff{}",
    "fenced": "Fix this:\n\n```python\n{}```\nThanks.",
    "amid prose": "Please fix my file.\n\n{}\nIt gives the wrong sum.",
}


def fence(code):
    return f"Here:\n```python\n{code}```\n"


def fixed(file):
    return file.replace(BUGGY, FIXED)


@pytest.mark.parametrize("entry_point", ["add", None])
@pytest.mark.parametrize("prompt", PROMPTS.values(), ids=PROMPTS)
@pytest.mark.parametrize("file", FILES.values(), ids=FILES)
def test_all_that_the_model_kept_stays(file, prompt, entry_point):
    code = extract_code(fence(fixed(file)), prompt=prompt.format(file), entry_point=entry_point)
    assert code == fixed(file)


@pytest.mark.parametrize("file", FILES.values(), ids=FILES)
def test_the_models_own_example_is_still_dropped(file):
    reply = fence(fixed(file) + "\n# Try it\nx = add(1, int(input()))\nassert x == 9\n")
    code = extract_code(reply, prompt=file, entry_point="add")
    if file.endswith("# The end.\n"):  # it is not clear where the user's comments end
        assert fence(code) == reply
    else:
        assert code.split() == fixed(file).split()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (SCRIPT.replace("return a - b", "..."), fixed(SCRIPT)),
        (SCRIPT.replace("b):", "b)"), fixed(SCRIPT)),
        (BUGGY + 'print "sum", add(1, 2)\n', FIXED + 'print("sum", add(1, 2))\n'),
        (BUGGY + "print(add(1))\n", FIXED + "print(add(1, 2))\n"),
        (HEAD + BUGGY + "print(add(*sys.argv[1:]))\n", fixed(SCRIPT)),
        (SCRIPT, fixed(SCRIPT).replace("    main()", "    sys.exit(main())")),
        (HEAD + BUGGY + MAIN, fixed(SCRIPT)),
        (SCRIPT, FIXED),
        ("total = 1 - 2\nprint(total)\n", "total = 1 + 2\nprint(total)\n"),
    ],
    ids=[
        "stub",
        "syntax error",
        "python 2",
        "edited call",
        "moved into main",
        "edited guard",
        "added guard",
        "removed by the model",
        "no function",
    ],
)
def test_the_models_edits_stand(before, after):
    assert extract_code(fence(after), prompt=before, entry_point="add") == after


@pytest.mark.parametrize(
    "blocks", [[fixed(SCRIPT), FIXED], [HEAD + FIXED, MAIN + GUARD]], ids=["excerpt", "halves"]
)
def test_a_file_over_several_blocks_is_whole(blocks):
    reply = "".join(map(fence, blocks))
    assert extract_code(reply, prompt=SCRIPT, entry_point="add") == fixed(SCRIPT)


def test_a_broken_line_of_the_users_is_reported_and_not_dropped():
    file = BUGGY + 'print "sum"\n'
    assert extract_code(fence(fixed(file)), prompt=file, entry_point="add") == fixed(file)


@pytest.mark.slow
def test_the_graph_and_the_middleware_return_the_whole_file():
    task = {"prompt": SCRIPT, "checks": ["assert add(1, 2) == 3"]}
    graph = create_reflexion(ScriptedModel([fence(fixed(SCRIPT))]), PythonTests())
    result = graph.invoke({"task": task})["result"]
    assert (result["passed"], result["output"]) == (True, fixed(SCRIPT))

    file = SCRIPT.replace(
        "    return a - b", '    """\n    >>> add(1, 2)\n    3\n    """\n    return 0'
    )
    mended = file.replace("return 0", "return a + b")
    middleware = ReflexionMiddleware(PythonTests())
    agent = create_agent(ScriptedModel([fence(mended)]), middleware=[middleware])
    state = agent.invoke({"messages": [("user", f"Fix this.\n```python\n{file}```")]})
    assert (state["result"]["passed"], state["result"]["output"]) == (True, mended)
    assert mended in state["messages"][-1].text


@pytest.mark.parametrize("file", ["script", "table", "registry", "logging", "doctest"])
def test_a_file_that_is_not_in_the_prompt_stays_whole(file):
    """As when an agent has read it with a tool."""
    reply, prompt = fence(fixed(FILES[file])), "Fix add in calc.py."
    assert extract_code(reply, prompt=prompt, entry_point="add") == fixed(FILES[file])


@pytest.mark.slow
def test_the_verdict_is_on_the_file_that_is_returned():
    file = BUGGY + "\n\nprint(add(1))\n"
    verdict = PythonTests()({"prompt": file, "checks": "assert add(1, 2) == 3"}, fence(fixed(file)))
    assert verdict.passed is False
    assert "print(add(1))" in verdict.feedback
