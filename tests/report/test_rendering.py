"""The page, in a real Chromium and a real Firefox."""

import json
import shutil

import pytest
from langchain.agents import create_agent

from reflexion_graph import Budget, Command, PythonTests, Workspace, create_reflexion
from reflexion_graph.bench import bench, load_results
from reflexion_graph.evaluators import Grounded
from reflexion_graph.report import render_report
from reflexion_graph.strategies import Reflexion
from reflexion_graph.testing import ScriptedModel
from tests.support.agents import look_up
from tests.support.bench import RIGHT, Fates, lines, write_dataset
from tests.support.browser import launched, program
from tests.support.folders import fill
from tests.support.parts import calling

pytestmark = [pytest.mark.xdist_group("browsers"), pytest.mark.slow]

MARKUP = "</script></pre><!--<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
FIXABLE = f't1">&{MARKUP}'
PHONE, DESK = {"width": 360, "height": 740}, {"width": 1280, "height": 800}


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def tab(request):
    pytest.importorskip("playwright")
    if not program(request.param):
        pytest.skip(f"{request.param} is not on PATH")
    with launched(request.param) as browser:
        page, events = browser.new_page(), []
        page.set_default_timeout(120_000)
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", lambda error: events.append(str(error)))
        page.on("request", lambda sent: sent.url.startswith("file:") or events.append(sent.url))
        yield page, events


@pytest.fixture
def show(tab, tmp_path):
    """Opens a report. It may log nothing, load nothing else, and never scroll sideways."""
    page, events = tab
    events.clear()

    def show(source, screen=DESK, **options):
        (file := tmp_path / "report.html").write_text(render_report(source, **options), "utf-8")
        page.set_viewport_size(screen)
        page.goto(file.as_uri())
        return page

    yield show
    assert page.evaluate("[window.ran, document.documentElement.scrollWidth <= innerWidth]") == [
        None,
        True,
    ]
    assert events == []


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """`reflexion` fixes a task on which `vote`, in the last column, fails."""
    place = tmp_path_factory.mktemp("bench")
    data = write_dataset(place / "data.jsonl", ["easy", "fixable", "overfit", *["fixable"] * 5])
    text = data.read_text().replace('"t1"', json.dumps(FIXABLE))
    data.write_text(text.replace("Fate overfit", "Call it twice_over. Fate overfit"))
    options = {"strategies": ["vote", "reflexion", "self-debug"], "budget": Budget(attempts=2)}
    bench(data, {f"tiny-7b{MARKUP}": ScriptedModel(Fates())}, out=place / "out", **options)
    return place / "out"


def saved(tmp_path, graph, task="Go.", **beside):
    result = graph.invoke({"task": task})["result"]
    (tmp_path / "run.json").write_text(json.dumps({**result, "task": task, **beside}))
    return tmp_path / "run.json"


def listed(page):
    return page.locator("#tasks tbody th").all_text_contents()


def opened(page):
    page.wait_for_selector("dialog[open]")
    return [
        page.text_content("#task-name"),
        page.input_value("#task-strategy"),
        page.text_content("article h2"),
    ]


def travel(page, steps):
    """Back or Forward, once the page has heard of it."""
    page.evaluate(
        "n => new Promise(done => { addEventListener('hashchange', () => setTimeout(done), "
        "{once: true}); history.go(n) })",
        steps,
    )


def test_it_opens_with_the_winner_and_the_table_and_chart_agree(show, folder):
    page, row = show(folder), load_results(folder).row("reflexion")
    ratio = row.tokens / load_results(folder).row("once").tokens
    assert page.text_content(".answer strong") == (
        "Use reflexion: it solves 87.5%, 75.0 points more than one shot, "
        f"for {ratio:.1f} times the tokens."
    )
    table = {
        cells[0]: cells[1:]
        for cells in page.evaluate(
            "[...document.querySelector('.figures').rows]"
            ".map(row => [...row.cells].map(cell => cell.innerText))"
        )
    }
    assert table["reflexion"][0].startswith("87.5%") and table["reflexion"][1].startswith("+75.0")
    [baseline] = [name for name in table if name.startswith("resample matched to reflexion")]
    assert table[baseline][-1] == table["reflexion"][-1]
    assert baseline in page.locator("figure g.hollow title").all_text_contents()
    assert {"once", "reflexion", "Points", "False passes"} <= {
        *page.locator(".terms dt").all_text_contents()
    }


def test_an_open_task_has_an_address_that_survives_reloading_going_back_and_sharing(show, folder):
    page = show(folder)
    page.locator("#tasks tbody th a").nth(1).click()
    opened(page)
    page.select_option("#task-strategy", "resample")
    page.locator(".tree button").nth(1).click()
    wanted, address = [FIXABLE, "resample", "Attempt 2: new draft"], page.evaluate("location.href")
    page.reload()
    assert opened(page) == wanted
    page.keyboard.press("Escape")
    page.wait_for_selector("dialog", state="hidden")
    travel(page, -1)
    assert opened(page) == wanted
    page.goto("about:blank")
    page.goto(address)
    assert opened(page) == wanted


def test_controls_and_list_agree_after_back_and_forward(show, folder):
    page = show(folder)
    page.select_option("#outcome", "false-pass")
    page.select_option("#outcome", "fixed")
    for steps, outcome, count in ((-1, "false-pass", 1), (-1, "", 8), (2, "fixed", 6)):
        travel(page, steps)
        assert (page.input_value("#outcome"), len(listed(page))) == (outcome, count)
    page.reload()
    assert (page.input_value("#outcome"), page.text_content("#count")) == ("fixed", "6 of 8")


@pytest.mark.parametrize("screen", [DESK, PHONE], ids=["desk", "phone"])
def test_a_fixed_task_opens_on_the_fix_with_its_reflection_beside_the_diff(show, folder, screen):
    page = show(folder, screen)
    page.select_option("#outcome", "fixed")
    page.locator("#tasks tbody th a").first.press("Enter")
    assert opened(page) == [FIXABLE, "reflexion", "Attempt 2: repair of attempt 1"]
    assert "INSIGHT" in page.text_content(".reflection")
    assert page.text_content(".added") == "+    return x * 2"
    one, other = (page.locator(part).bounding_box() for part in (".reflection", ".diff"))
    assert other["y"] + other["height"] - one["y"] < screen["height"] / 2
    assert (other["x"] > one["x"]) is (screen is DESK)


@pytest.mark.parametrize(
    ("address", "lacks"), [("task=t99", "task t99"), ("task=t0&run=tree", "run of t0 with tree")]
)
def test_an_address_that_names_nothing_says_so(show, folder, address, lacks):
    page = show(folder)
    assert page.is_hidden("#missing")
    page.evaluate("address => { location.hash = address }", address)
    page.wait_for_selector("#missing")
    assert page.text_content("#missing") == f"This report has no {lacks}."
    assert page.is_hidden("dialog")


def test_on_a_phone_the_tasks_are_near_and_closing_one_keeps_the_place(show, folder):
    page = show(folder, PHONE | {"height": 500})
    page.click("#to-tasks")
    assert 0 <= page.locator("#search").bounding_box()["y"] < 500
    link = page.locator("#tasks tbody th a").nth(1)
    link.scroll_into_view_if_needed()
    place = page.evaluate("scrollY")
    link.click()
    opened(page)
    page.mouse.move(180, 300)
    for turn in (-9000, 9000):
        page.mouse.wheel(0, turn)
    page.evaluate("document.querySelector('dialog').scrollTop = 9000")
    assert page.evaluate("document.querySelector('dialog').scrollTop") > 100
    assert 0 <= page.locator("#close").bounding_box()["y"] < 100
    page.click("#close")
    page.wait_for_selector("dialog", state="hidden")
    assert page.evaluate("scrollY") == place > 500


def test_the_keys_follow_time_and_a_passing_answer_is_not_folded(show, tmp_path):
    wrong = [f"def f(x):\n    return {n}" for n in (7, 8, 9)]
    graph = create_reflexion(ScriptedModel([*wrong, RIGHT]), PythonTests(), strategy="self-debug")
    file = saved(tmp_path, graph, {"prompt": "Write f.", "checks": ["assert f(1) == 2"]})
    run = json.loads(file.read_text())
    for attempt, parent in zip(run["attempts"], [None, "1", None, "2"], strict=True):
        attempt["parent"] = parent
    file.write_text(json.dumps(run))
    page, visited = show(file), []
    assert "Output" in page.locator("article h3").all_text_contents()
    for key in ("Home", "ArrowDown", "ArrowDown", "ArrowDown"):
        page.locator(".tree [aria-current=true]").press(key)
        visited.append(page.get_attribute(".tree [aria-current=true]", "value"))
    assert visited == ["1", "2", "3", "4"]


def test_an_attempt_that_edited_its_check_opens_with_that_reason(show, tmp_path):
    project = fill(tmp_path / "project", {"check.sh": "exit 1\n"})

    def actor(brief):
        fill(project, {"check.sh": "exit 0\n"})
        return "Done."

    evaluator = Command("sh check.sh", Workspace(project, protect="check.sh"))
    page = show(saved(tmp_path, create_reflexion(actor, evaluator, budget=Budget(attempts=1))))
    first = page.locator("article section").first.text_content()
    assert first.startswith("Why it does not count as a pass") and "check.sh" in first


def test_a_false_pass_is_not_shown_as_a_pass(show, folder):
    page = show(folder)
    page.fill("#search", "t2")
    assert set(page.locator("#tasks td").all_text_contents()) == {"false pass"}
    page.click("#tasks tbody th a")
    opened(page)
    assert page.locator("dialog .passed").count() == 0
    assert "failed the hidden ones" in page.text_content("dialog .note")


def test_search_finds_a_function_a_model_or_a_task(show, folder):
    page = show(folder)
    for words, count in (("TWICE_over", 1), ("tiny-7b", 8), ("tiny-7b t7", 1), ("nothing", 0)):
        page.fill("#search", words)
        assert len(listed(page)) == count


def test_many_series_can_be_told_apart_and_their_tables_fit(show, tmp_path):
    data = write_dataset(tmp_path / "data.jsonl", ["easy"])
    strategies = {f"a-long-named-strategy-{n}": Reflexion() for n in range(10)}
    bench(data, ScriptedModel(Fates()), out=tmp_path / "out", strategies=strategies)
    chart = show(tmp_path / "out").locator("figure").first
    assert chart.locator("g text").all_text_contents() == [str(n) for n in range(1, 13)]
    assert chart.locator(".legend li").last.text_content().strip() == "12. a-long-named-strategy-9"


def test_on_a_phone_every_figure_is_whole_and_has_its_heading(show, folder):
    clipped = show(folder, PHONE).evaluate(
        "[...document.querySelectorAll('tbody :is(th, td:not(:empty))')].filter(cell => "
        "cell.getBoundingClientRect().right > innerWidth "
        "|| cell.scrollWidth > cell.clientWidth + 1 "
        "|| (cell.tagName == 'TD' && getComputedStyle(cell, '::before').content == 'none')).length"
    )
    assert clipped == 0


def test_two_runs_are_compared_and_a_fixed_task_opens(show, folder, tmp_path):
    data = folder.parent / "data.jsonl"
    bench(data, ScriptedModel(Fates()), out=tmp_path / "old", strategies="once", limit=2)
    new = shutil.copytree(folder, tmp_path / "new")
    settings = json.loads((new / "settings.json").read_text())
    settings["strategies"] = {k: v for k, v in settings["strategies"].items() if k != "vote"}
    (new / "settings.json").write_text(json.dumps(settings))
    page = show(new, against=tmp_path / "old")
    assert "It fixes 1 and breaks 0 of 2" in page.text_content("#comparison")
    page.click("#comparison a")
    assert opened(page)[:2] == [FIXABLE, "reflexion"]


def test_a_run_says_why_each_move_was_made_and_markup_stays_text(show, tmp_path):
    wrong = [f"def f(x):\n    return {MARKUP!r} * {n}" for n in (1, 2)]
    graph = create_reflexion(ScriptedModel([*wrong, RIGHT]), PythonTests())
    task = {"prompt": f"Write f. {MARKUP}", "checks": ["assert f(1) == 2"]}
    page = show(saved(tmp_path, graph, task, model=MARKUP, note=f"Recorded. {MARKUP}"), PHONE)
    assert page.text_content(".note") == f"Recorded. {MARKUP}"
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


def test_a_long_table_is_shown_in_parts_and_searched_whole(show, folder, tmp_path):
    large = tmp_path / "large"
    large.mkdir()
    shutil.copy(folder / "settings.json", large)
    line = next(line for line in lines(folder / "tasks.jsonl") if line["task_id"] == "t0")
    rows = (json.dumps(line | {"task_id": f"t{n}"}) + "\n" for n in reversed(range(210)))
    (large / "tasks.jsonl").write_text("".join(rows))
    page = show(large)
    page.locator("#more").press("Enter")
    assert page.evaluate("document.activeElement.textContent") == "t200"
    assert page.is_hidden("#more")
    page.fill("#search", "t20")
    assert page.text_content("#count") == "11 of 210"


def test_a_benchmark_with_nothing_finished(show, folder, tmp_path):
    shutil.copy(folder / "settings.json", tmp_path)
    assert "Finished 0 of 8 tasks" in show(tmp_path).text_content(".notes")


def test_the_policy_stops_a_script_that_got_into_the_page(tab, folder, tmp_path):
    file, page = tmp_path / "report.html", tab[0]
    file.write_text(render_report(folder).replace("<main>", "<script>ran = 1</script><main>"))
    page.goto(file.as_uri())
    assert page.evaluate("[window.ran, count.textContent]") == [None, "8 of 8"]
