import pytest

from reflexion_graph import Command, Draft, Task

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
