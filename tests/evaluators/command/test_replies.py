import pytest

from reflexion_graph import Command, Draft, Task
from reflexion_graph.evaluators.command.replies import file_in

CODE = "class A {\n  int f() { return 1; }\n}\n"


@pytest.mark.parametrize(
    "reply",
    [
        CODE,
        f"Here:\n```java\n{CODE}```\nDone.",
        f"Here it is: ```\n{CODE}```".replace("\n", "\r\n"),
        f"~~~Java\n{CODE}",
        f"```java\n{CODE.strip()}```",
        f"<think>\n```java\nclass Old {{ {'int x;' * 20} }}\n```\n</think>\n```java\n{CODE}```",
        f"```java\nclass A {{ int f() {{ return 0; }} }}\n```\nNo, rather:\n```java\n{CODE}```",
        f"```java\n{CODE}```\nUse it so:\n```java\nnew A().f();\n```",
        f"```\n{CODE}```\nRun:\n```sh\njavac A.java && java -cp . -ea A --many --options\n```",
        f"A.java:\n```java\n{CODE}```\nMain.java:\n```java\nclass Main {{ {'int x;' * 20} }}\n```",
        f"```java\n{CODE}```\nTo test A.java:\n```java\nnew A().f();\n```",
        "1. Write:\n   ```java\n"
        + "".join(f"   {line}\n" for line in CODE.splitlines())
        + "   ```",
    ],
)
def test_the_file_is_found(reply):
    check, task = Command("true", write="src/A.java"), Task(prompt="Go.")
    draft = check.extract(task, Draft(output=reply))
    assert (draft.output, draft.reply) == (CODE, reply)
    assert check.extract(task, draft) == draft


@pytest.mark.parametrize("form", ["{}", "```markdown\n{}```", "Here:\n````md\n{}````"])
def test_markdown_keeps_its_own_fences(form):
    text = "# Use\n```sh\nrun\n```\nEnd.\n"
    check = Command("true", write="README.md")
    assert check.extract(Task(prompt="Go."), Draft(output=form.format(text))).output == text


@pytest.mark.parametrize("reply", [" ", "<think>Let me see"])
def test_a_reply_with_no_file_is_not_run(reply):
    check, task = Command("true", write="a.c"), Task(prompt="Go.")
    assert check.extract(task, Draft(output=reply)).output == ""


def block(label, text):
    return f"```{label}\n{text}```\n"


VERSIONS = [
    (
        "a.py",
        "python",
        "def f(xs):\n    n = 0\n    for x in xs[1:]:\n        n += x\n    return n\n",
        "f = sum\n",
    ),
    (
        "a.js",
        "js",
        "function add(a, b) {\n  let n = a;\n  n -= b;\n  return n;\n}\n",
        "const add = (a, b) => a + b;\n",
    ),
    (
        "a.c",
        "c",
        "int neg(int a) { return -a; }\nint add(int a, int b) { return a + neg(b); }\n",
        "int add(int x, int y) { return x + y; }\n",
    ),
    (
        "a.go",
        "go",
        "package a\n\nfunc Add(a, b int) int {\n\tn := a\n\tn -= b\n\treturn n\n}\n",
        "package a\nfunc Add(a, b int) int { return a + b }\n",
    ),
    ("a.sh", "bash", "for n in 1 2 3 4\ndo\n  printf '%s\\n' $n\ndone\n", "seq 3\n"),
    ("a.yml", "yaml", "name: shop\nport: 80\ndebug: true\nworkers: 4\n", "port: 8080\n"),
]


@pytest.mark.parametrize(("name", "label", "long", "short"), VERSIONS)
@pytest.mark.parametrize("between", ["", "Das ist falsch. Richtig ist:\n", "Corrected:\n"])
def test_a_later_version_wins_however_short(name, label, long, short, between):
    assert file_in(block(label, long) + between + block(label, short), name) == short
    assert file_in(block(label, short) + between + block(label, long), name) == long


@pytest.mark.parametrize(
    "after",
    [
        block("java", "class Main { void main() { System.out.println(new A().f() + 1000); } }\n"),
        "Die wichtige Zeile:\n" + block("java", "int f() { return 1; }\n"),
        "The original code was:\n" + block("java", "class A {\n  int f() { return 0; }\n}\n"),
        block("java", "class A {\n  // ... rest of the code\n}\n"),
        "Or:\n```java\nclass A {\n  int f() {",
        "Ausgabe:\n" + block("", "1\n"),
    ],
)
@pytest.mark.parametrize("label", ["java", ""])
def test_a_use_an_excerpt_or_an_old_version_does_not_replace_the_file(label, after):
    assert file_in(block(label, CODE) + after, "A.java") == CODE


def test_the_command_that_runs_a_script_is_not_the_script():
    assert file_in(block("sh", "seq 3\n") + block("sh", "sh count.sh\n"), "count.sh") == "seq 3\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.rs", "/// ```rust\n/// f();\n/// ```\nfn f() {}\n"),
        ("a.ts", "/**\n * ```ts\n * f()\n * ```\n */\nfunction f() {}\n"),
        ("a.html", "<pre>\n<code>x</code>\n</pre>\n<output></output>\n"),
        ("a.xml", "<tests>\n<answer>1</answer>\n</tests>\n"),
        ("a.py", 'def f():\n    """Use:\n\n```\nf()\n```\n    """\n'),
    ],
)
def test_a_files_own_fences_and_tags_are_its_text(name, text):
    assert file_in(text, name) == file_in(f"So:\n{block(name[2:], text)}Done.", name) == text


def test_an_indented_block_inside_a_file_does_not_end_it():
    text = "help: |\n  ```sh\n  run\n  ```\nport: 1\n"
    assert file_in(block("yaml", text) + block("sh", "run\n"), "a.yaml") == text


@pytest.mark.parametrize(
    ("name", "file", "lead", "after"),
    [
        ("count.sh", "wc -l data.txt", "Finally, run it:", "sh count.sh"),
        (
            "calc.py",
            "def f(x):\n    y = x + 1\n    return y",
            "The line that I fixed:",
            "y = x + 1",
        ),
    ],
)
def test_a_block_after_the_file_that_only_explains_it_is_not_the_file(name, file, lead, after):
    assert file_in(f"```\n{file}\n```\n{lead}\n```\n{after}\n```", name) == f"{file}\n"
