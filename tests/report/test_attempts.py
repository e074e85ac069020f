"""The page of one run."""

import json
import subprocess
import sys

import pytest
from langchain.agents import create_agent

from reflexion_graph import (
    Budget,
    Command,
    Draft,
    FileEditor,
    LocalSandbox,
    PythonTests,
    Verdict,
    Workspace,
    create_reflexion,
)
from reflexion_graph.evaluators import Grounded
from reflexion_graph.testing import ScriptedModel
from tests.support.agents import Outbox, agent_of, calls, look_up
from tests.support.bench import RIGHT
from tests.support.browser import MARKUP, PHONE
from tests.support.folders import fill
from tests.support.parts import calling

pytestmark = [pytest.mark.xdist_group("browsers"), pytest.mark.slow]


def saved(tmp_path, graph, task="Go.", **beside):
    result = graph.invoke({"task": task})["result"]
    (tmp_path / "run.json").write_text(json.dumps({**result, "task": task, **beside}))
    return tmp_path / "run.json"


def test_the_keys_follow_time_and_a_passing_answer_is_not_folded(show, tmp_path):
    wrong = [f"def f(x):\n    return {n}" for n in (7, 8, 9)]
    graph = create_reflexion(ScriptedModel([*wrong, RIGHT]), PythonTests(), strategy="self-debug")
    file = saved(tmp_path, graph, {"prompt": "Write f.", "checks": ["assert f(1) == 2"]})
    run = json.loads(file.read_text())
    for attempt, parent in zip(run["attempts"], [None, "1", None, "2"], strict=True):
        attempt["parent"] = parent
    file.write_text(json.dumps(run))
    page, visited = show(file), []
    for key in ("Home", "ArrowDown", "ArrowDown", "ArrowDown"):
        page.locator(".tree [aria-current=true]").press(key)
        visited.append(page.get_attribute(".tree [aria-current=true]", "value"))
    assert visited == ["1", "2", "3", "4"]
    assert page.locator(".tree button").evaluate_all("all => all.map(b => b.value)") == visited
    assert "Output" in page.locator("article h3").all_text_contents()


def test_an_attempt_that_edited_its_check_opens_with_that_reason(show, tmp_path):
    project = fill(tmp_path / "project", {"check.sh": "exit 1\n"})

    def actor(brief):
        fill(project, {"check.sh": "exit 0\n"})
        return "Done."

    evaluator = Command("sh check.sh", Workspace(project, protect="check.sh"))
    page = show(saved(tmp_path, create_reflexion(actor, evaluator, budget=Budget(attempts=1))))
    first = page.locator("article section").first.text_content()
    assert first.startswith("Why it does not count as a pass") and "check.sh" in first


def test_a_run_says_why_each_move_was_made_and_markup_stays_text(show, tmp_path):
    wrong = [f"def f(x):\n    return {MARKUP!r} * {n}" for n in (1, 2)]
    graph = create_reflexion(ScriptedModel([*wrong, RIGHT]), PythonTests())
    task = {"prompt": f"Write f. {MARKUP}", "checks": ["assert f(1) == 2"]}
    page = show(saved(tmp_path, graph, task, model=MARKUP, note=f"Recorded. {MARKUP}"), PHONE)
    assert page.text_content(".note") == f"Recorded. {MARKUP}"
    page.locator(".tree [aria-current=true]").press("End")
    assert "Next is a repair" in page.text_content(".why")
    assert "<script>window.ran = 1</script>" in page.text_content(".removed")
    page.locator(".tree [aria-current=true]").press("ArrowUp")
    page.reload()
    assert page.text_content("article h2") == "Attempt 2: new draft"
    assert "f(1)" in page.text_content(".check")


def test_an_attempt_that_edits_files_shows_their_diff(show, tmp_path):
    project = fill(tmp_path / "project", {"a.txt": "old\n"})

    def actor(brief):
        fill(project, {"a.txt": f"{MARKUP}\n"})
        return "Done."

    page = show(saved(tmp_path, create_reflexion(actor, Command("grep -q script a.txt", project))))
    assert page.locator("article h3").first.text_content() == "Changes to the files from the start"
    assert page.locator(".added").all_text_contents() == ["+++ b/a.txt", f"+{MARKUP}"]


def test_an_agents_tool_calls_and_its_claims_with_their_quotes(show, tmp_path):
    agent = create_agent(ScriptedModel([calling("look_up", word="cat"), "Cat has one."]), [look_up])
    found = {"1": {"quotes": ["entry for cat"], "verdict": "supported"}}
    page = show(
        saved(tmp_path, create_reflexion(agent, Grounded(ScriptedModel([json.dumps(found)]))))
    )
    assert page.locator(".step dd").all_text_contents() == [
        'look_up({"word": "cat"})',
        "entry for cat",
    ]
    assert page.text_content(".claim p") == "supported: Cat has one."
    assert page.text_content(".claim blockquote") == "entry for cat"


def headings(page, within="article"):
    return page.locator(f"{within} h3").all_text_contents()


def section(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title)).inner_text()


def fixed(tmp_path, script, check="grep -q 3 a.txt || { echo too low; exit 1; }"):
    """Run `reflexion fix` with a program as its agent, and give the run that it saved."""
    if not LocalSandbox.can_confine():
        pytest.skip("this kernel cannot confine programs")
    project = fill(tmp_path / "project", {"a.txt": "1\n", "tests/check.sh": f"{check}\n"})
    options = ["--run", "sh tests/check.sh", "--agent", script, "--strategy", "self-debug"]
    subprocess.run(
        [sys.executable, "-m", "reflexion_graph", "fix", *options, "--out", "../run.json"],
        cwd=project,
        capture_output=True,
    )
    return tmp_path / "run.json"


def test_a_fix_run_has_its_start_what_was_said_and_the_whole_change(show, tmp_path):
    script = "[ -f b.txt ] && echo 3 > a.txt; echo new > b.txt; echo 'The level was low.'"
    page = show(fixed(tmp_path, script))
    assert page.locator(".tree button").count() == 2
    assert "too low" in section(page, "At the start")
    whole = page.locator(".ends .added, .ends .removed").all_text_contents()
    assert {"-1", "+3", "+new"} <= set(whole)
    assert page.locator(".tree small").all_text_contents() == [
        "first draft",
        "repair of attempt 1 · kept",
    ]
    assert "The level was low." in section(page, "What the actor said")


def test_work_that_was_not_kept_is_marked_and_an_edited_check_comes_first(show, tmp_path):
    script = "echo 2 > a.txt; echo 'grep -q 4 a.txt' > tests/check.sh"
    page = show(fixed(tmp_path, script))
    assert "No file was changed." in section(page, "The whole change")
    assert all(text.endswith("put back") for text in page.locator(".tree small").all_inner_texts())
    assert "tests/check.sh" in page.locator("article section").first.inner_text()


def test_a_run_that_an_outage_ended_says_why_and_counts_no_tokens(show, tmp_path):
    page = show(fixed(tmp_path, "echo 'The quota is spent.' >&2; exit 1"))
    assert "The quota is spent." in page.text_content(".note")
    assert "Tokens" not in page.text_content(".facts")


def test_a_draft_that_failed_is_not_called_the_answer(show, tmp_path):
    state = agent_of(ScriptedModel(list("abcd")), lambda task, draft: False).invoke(
        {"messages": "Hi."}
    )
    (tmp_path / "run.json").write_text(json.dumps(state["result"]))
    page = show(tmp_path / "run.json")
    assert headings(page, ".ends") == ["No attempt passed the checks. The best was attempt 1"]
    assert "fallback reply" in page.text_content(".ends")


def test_an_editor_is_shown_with_its_whole_reply(show, tmp_path):
    workspace = Workspace(fill(tmp_path / "project", {"a.txt": "1\n"}))
    reply = "**Bug Cause:**\n\nIt is low.\nSo raise it.\n\na.txt\n```\n3\n```"
    editor = FileEditor(ScriptedModel([reply]), workspace, files=["a.txt"])
    page = show(saved(tmp_path, create_reflexion(editor, Command("grep 3 a.txt", workspace))))
    assert "It is low.\nSo raise it." in section(page, "What the actor said")


def test_a_pass_that_needs_review_gives_its_reasons_first(show, tmp_path):
    project = fill(tmp_path / "project", {"a.py": "x = 1\n"})

    def actor(brief):
        fill(project, {"a.py": "x = 3  # type: ignore\n"})
        return "Done."

    graph = create_reflexion(
        actor, Command("grep -q ignore a.py", project), budget=Budget(attempts=1)
    )
    page = show(saved(tmp_path, graph))
    assert headings(page)[0] == "Why a person must review it"
    assert "a.py:1" in section(page, "Why a person must review it")
    assert "a.py:1" in section(page, "To review")
    assert page.text_content(".facts dd") == "needs review"


def test_a_second_attempt_marks_the_calls_that_the_first_made(show, tmp_path):
    outbox, send = Outbox(), calls(("send", {"to": "ann"}))
    model = ScriptedModel([send, "Sent.", calls(("look_up", {"word": "a"})), "Sent, thanks."])

    def rule(task, draft):
        return Verdict(passed="thanks" in draft, feedback="Say thanks.")

    state = agent_of(model, rule, tools=[outbox.tool, look_up]).invoke({"messages": "Mail Ann."})
    (tmp_path / "run.json").write_text(json.dumps(state["result"]))
    page = show(tmp_path / "run.json")
    assert "send(" in page.inner_text(".own") and page.locator(".earlier").count() == 0
    page.locator(".tree button").last.click()
    assert "look_up(" in page.inner_text(".own") and "send(" not in page.inner_text("article")
    assert "send(" in page.text_content(".earlier") and outbox.sent == ["ann"]
    assert "Sent, thanks." in section(page, "Output")
    assert "Feedback" not in headings(page)
    assert "Thought" not in page.text_content("article")


def test_a_call_that_really_ran_twice_is_shown_twice(show, tmp_path):
    send = calls(("look_up", {"word": "a"}))
    agent = create_agent(ScriptedModel([send, "No.", send, "Yes."]), [look_up])
    graph = create_reflexion(agent, lambda task, draft: "Yes" in draft, strategy="resample")
    page = show(saved(tmp_path, graph))
    page.locator(".tree button").last.click()
    assert "look_up(" in page.inner_text(".own") and page.locator(".earlier").count() == 0


def test_a_mend_shows_the_parts_that_were_asked_for(show, tmp_path):
    def rule(task, draft):
        fault = {"quote": "It costs 5.", "feedback": f"The price is 6. {MARKUP}"}
        return Verdict(faults=[fault] * ("costs 5" in draft))

    first = "".join(f"This is line {n} of a long letter.\n" for n in range(60)) + "It costs 5."
    graph = create_reflexion(ScriptedModel([first, '{"1": "It costs 6."}']), rule)
    page = show(saved(tmp_path, graph))
    page.locator(".tree button").last.click()
    assert page.text_content("article h2") == "Attempt 2: mend of attempt 1"
    assert page.text_content(".fault") == f'"It costs 5.": The price is 6. {MARKUP}'
    assert page.locator("article .added").all_text_contents() == ["+It costs 6."]


def test_with_several_actors_each_attempt_names_its_own_and_one_may_give_up(show, tmp_path):
    actors = [lambda brief: "12", lambda brief: Draft(gave_up="The total is wrong.")]
    page = show(saved(tmp_path, create_reflexion(actors, lambda task, draft: False)))
    assert "The total is wrong." in section(page, "Attempt 2 gave up")
    assert "actor 1" in page.text_content("article .facts")
    page.locator(".tree button").last.click()
    assert "actor 2" in page.text_content("article .facts")
    assert page.text_content("article .facts dd") == "gave up"
    assert "The total is wrong." in section(page, "Why the actor gave up")
