"""The page, in a real Chromium."""

import json
import shutil

import pytest

from reflexion_graph import Command, PythonTests, create_reflexion
from reflexion_graph.bench import bench
from reflexion_graph.report import render_report
from reflexion_graph.testing import ScriptedModel
from tests.support.bench import RIGHT, Fates, lines, write_dataset
from tests.support.browser import chromium
from tests.support.folders import fill

pytestmark = [pytest.mark.xdist_group("chromium"), pytest.mark.slow]

MARKUP = "</script></pre><!--<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"


@pytest.fixture(scope="module")
def browser():
    pytest.importorskip("playwright")
    if not shutil.which("chromium"):
        pytest.skip("chromium is not on PATH")
    with chromium() as browser:
        yield browser


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report on a phone's screen. It may log nothing, and load nothing else."""
    page = browser.new_page(viewport={"width": 360, "height": 740})
    page.set_default_timeout(200_000)
    file, events = tmp_path / "report.html", []
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", lambda error: events.append(str(error)))
    page.on("request", lambda request: events.append(request.url))

    def show(source):
        file.write_text(render_report(source), "utf-8")
        page.goto(file.as_uri())
        return page

    yield show
    assert page.evaluate("window.ran") is None
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert events == [file.as_uri()]
    page.close()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    place = tmp_path_factory.mktemp("bench")
    data = write_dataset(place / "data.jsonl", ["easy", "fixable", "overfit"])
    data.write_text(data.read_text().replace('"t1"', json.dumps(f't1">{MARKUP}')))
    bench(data, {MARKUP: ScriptedModel(Fates())}, out=place / "out")
    return place / "out"


def test_a_run_is_stepped_through_by_keyboard_and_markup_stays_text(show, tmp_path):
    wrong = f"def f(x):\n    return {MARKUP!r}"
    model = ScriptedModel([wrong, f"Why: {MARKUP}", RIGHT])
    task = {"prompt": f"Write f. {MARKUP}", "checks": ["assert f(1) == 2"]}
    result = create_reflexion(model, PythonTests()).invoke({"task": task})["result"]
    (tmp_path / "run.json").write_text(json.dumps({**result, "task": task, "model": MARKUP}))
    page = show(tmp_path / "run.json")
    assert MARKUP in page.inner_text(".reflection")
    assert "f(1)" in page.inner_text(".check")
    assert page.locator(".tree li li").count() == 1
    for key in ("Tab", "Tab", "ArrowDown"):
        page.keyboard.press(key)
    assert page.inner_text("article h2") == "Attempt 2"
    assert page.inner_text(".added") == "+    return x * 2"
    assert "<script>window.ran = 1</script>" in page.inner_text(".removed")


def test_an_attempt_that_edits_files_shows_their_diff(show, tmp_path):
    folder = fill(tmp_path / "project", {"a.txt": "old\n"})

    def actor(brief):
        fill(folder, {"a.txt": f"{MARKUP}\n"})
        return "Done."

    graph = create_reflexion(actor, Command("grep -q script a.txt", folder))
    (tmp_path / "run.json").write_text(json.dumps(graph.invoke({"task": "Go."})["result"]))
    page = show(tmp_path / "run.json")
    assert page.locator("article h3").first.inner_text() == "Changes from the start"
    assert page.locator(".added").all_inner_texts() == ["+++ b/a.txt", f"+{MARKUP}"]


def test_a_benchmark_is_filtered_and_opened_by_keyboard(show, folder):
    page = show(folder)
    titles = page.locator("figure h2").all_inner_texts()
    assert titles == ["Accuracy against cost", "Accuracy against trials"]
    assert page.inner_text("#count") == "3 of 3"
    page.fill("#search", "T2")
    assert page.locator("#tasks td").all_inner_texts() == ["visible only"] * 3
    page.fill("#search", "")
    for key in ("Tab", "ArrowDown", "ArrowDown", "ArrowDown"):
        page.keyboard.press(key)
    assert page.locator("#tasks td").all_inner_texts() == ["failed", "failed", "fixed"]
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    assert page.inner_text("#task-name") == f't1">{MARKUP}'
    assert "INSIGHT" in page.inner_text(".reflection")
    page.select_option("#task-strategy", "resample")
    assert page.locator(".tree > li").count() == 4
    page.keyboard.press("Escape")
    assert page.evaluate("document.activeElement.className") == "link"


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
    assert page.inner_text("#count") == "11 of 210"


def test_a_benchmark_with_nothing_finished(show, folder, tmp_path):
    shutil.copy(folder / "settings.json", tmp_path)
    assert "Finished 0 of 3 tasks" in show(tmp_path).inner_text(".notes")


def test_the_policy_stops_a_script_that_got_into_the_page(browser, folder, tmp_path):
    file = tmp_path / "report.html"
    file.write_text(render_report(folder).replace("<main>", "<script>ran = 1</script><main>"))
    with browser.new_page() as page:
        page.goto(file.as_uri(), timeout=200_000)
        assert page.evaluate("[window.ran, count.textContent]") == [None, "3 of 3"]
