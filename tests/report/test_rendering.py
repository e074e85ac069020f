"""The page of a benchmark."""

import functools
import itertools
import json
import re
import shutil

import pytest

from reflexion_graph import (
    Budget,
)
from reflexion_graph.bench import bench, compare, load_results
from reflexion_graph.report import render_report
from reflexion_graph.strategies import Reflexion
from reflexion_graph.testing import ScriptedModel
from tests.support.bench import OVERFIT, RIGHT, Fates, lines, write_dataset
from tests.support.browser import DESK, MARKUP, PHONE

pytestmark = [pytest.mark.xdist_group("browsers"), pytest.mark.slow]

FIXABLE = f't1">&{MARKUP}'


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


def listed(page):
    return page.locator("#tasks tbody th a").all_text_contents()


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
        "Retrying pays: reflexion solves 87.5%, 75.0 points more than one shot, "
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
    assert f'against the row "{baseline}"' in page.text_content(".answer")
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
def test_a_fixed_task_is_stepped_through_from_its_first_attempt(show, folder, screen):
    page = show(folder, screen)
    page.select_option("#outcome", "fixed")
    page.locator("#tasks tbody th a").first.press("Enter")
    assert opened(page) == [FIXABLE, "reflexion", "Attempt 1: first draft"]
    assert page.text_content(".ends pre").strip() == RIGHT
    page.locator(".tree [aria-current=true]").press("ArrowDown")
    assert page.text_content("article h2") == "Attempt 2: repair of attempt 1"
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


@pytest.fixture(scope="module")
def two_runs(tmp_path_factory):
    """`reflexion` breaks t0 and fixes t1. `once` breaks t0 and fixes t2."""
    place = tmp_path_factory.mktemp("two")
    data = write_dataset(place / "data.jsonl", ["easy"] * 4)
    fates = {"old": ["easy", "hopeless", "fixable", "fixable"]}
    fates["new"] = ["overfit", "fixable", "easy", "fixable"]

    def reply(own, fated, prompt):
        number = int(re.search(r"easy number (\d)", prompt)[1])
        return fated(prompt.replace("Fate easy", f"Fate {own[number]}"))

    for name, own in fates.items():
        options = {"strategies": "reflexion", "budget": Budget(attempts=2)}
        bench(
            data, ScriptedModel(functools.partial(reply, own, Fates())), out=place / name, **options
        )
    return place / "old", place / "new"


@pytest.mark.parametrize("screen", [DESK, PHONE], ids=["desk", "phone"])
def test_a_task_that_broke_shows_the_old_answer_against_the_new(show, two_runs, screen):
    page = show(two_runs[1], screen, against=two_runs[0])
    page.locator("#changed p", has_text="Broken").locator("a").click()
    assert opened(page)[:2] == ["t0", "reflexion"]
    assert [
        each.strip() for each in page.locator("#old-and-new section > *").all_inner_texts()
    ] == [
        "The old run's answer: passed",
        RIGHT,
        "The new run's answer: false pass",
        OVERFIT,
    ]


def test_a_comparison_has_a_choice_and_its_filters_agree_with_its_banner(show, two_runs):
    page = show(two_runs[1], against=two_runs[0])
    for strategy, fixed in (("reflexion", "t1"), ("once", "t2")):
        sides = f"old: scripted with {strategy} · new: scripted with {strategy}"
        page.select_option("#compare", label=sides)
        assert page.text_content("#compared") == compare(*two_runs, strategy=strategy).answer
        assert page.locator("#changed a").all_text_contents() == [fixed, "t0"]
        for outcome, task in (("fixed-since", fixed), ("broken-since", "t0")):
            page.select_option("#outcome", outcome)
            assert listed(page) == [task]
    page.reload()
    assert page.text_content("#tasks small") == "broken since the old run"
    page.click("#tasks tbody th a")
    assert opened(page)[:2] == ["t0", "once"]


def test_filtering_by_a_strategy_chooses_its_comparison(show, two_runs):
    page = show(two_runs[1], against=two_runs[0])
    page.select_option("#outcome", "fixed-since")
    page.select_option("#strategy", "once")
    assert listed(page) == ["t2"]
    assert page.text_content("#count") == "1 of 4, comparing scripted with once"


def test_lines_that_coincide_can_each_be_found(show, folder):
    chart = show(folder).locator("figure").last
    lines = chart.locator("g polyline").evaluate_all(
        "lines => lines.map(line => ['points', 'stroke-dasharray', 'stroke-dashoffset']"
        ".map(name => line.getAttribute(name)).join('|'))"
    )
    assert len({line.split("|")[0] for line in lines}) < len(set(lines)) == len(lines)
    numbers = [each.bounding_box() for each in chart.locator("g text").all()]
    for one, other in itertools.combinations(numbers, 2):
        assert max(abs(one[axis] - other[axis]) for axis in "xy") > 11
    chart.locator(".legend li", has_text="reflexion").focus()
    assert chart.locator("g:not(.faint) title").all_text_contents() == ["reflexion"]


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
