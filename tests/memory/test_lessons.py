import asyncio
import json
import runpy
from datetime import UTC, datetime
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore

from reflexion_graph import InputError, Verdict, create_reflexion, nodes
from reflexion_graph.components.base import Evaluator
from reflexion_graph.memory import Lessons
from reflexion_graph.testing import ScriptedModel
from tests.support.lessons import DATES, HAIKU, MORE_DATES, ZONES, learner, teach, texts, use
from tests.support.parts import THREAD, outputs


def counts(lessons):
    return [(lesson.recalled, lesson.helped, lesson.failed) for lesson in lessons.list()]


def test_a_lesson_from_one_task_saves_a_retry_on_the_next(open_lessons, run):
    lessons = open_lessons(shared=True)
    graph = learner(lessons)
    assert outputs(run(graph, DATES)) == ["bad 1", "good"]
    second = run(graph, MORE_DATES)
    assert (outputs(second), texts(second["lessons"])) == (["good"], [ZONES])
    (kept,) = lessons.list()
    assert (kept.id, kept.tasks) == (second["lessons"][0]["id"], [DATES])
    assert counts(lessons) == [(1, 1, 0)]
    assert lessons.recall(HAIKU) == []


def test_the_store_is_the_graphs_unless_one_is_given(run):
    graphs, own = InMemoryStore(), InMemoryStore()
    run(learner(Lessons(own), store=graphs), DATES)
    assert (texts(Lessons(own).list()), Lessons(graphs).list()) == ([ZONES], [])
    run(learner(Lessons(), store=graphs), DATES)
    assert texts(Lessons(graphs).list()) == [ZONES]


def test_with_no_store_the_model_is_not_called(run):
    model = ScriptedModel(["draft"])
    with pytest.raises(InputError, match=r"no store.*store=InMemoryStore"):
        run(create_reflexion(model, memory=Lessons()))
    assert model.prompts == []


def test_with_no_store_the_evaluator_does_not_prepare_the_task(run):
    class Costly(Evaluator):
        async def prepare(self, task):
            pytest.fail("tokens were spent")

        evaluate = None

    graph = StateGraph(nodes.ReflexionState)
    graph.add_node("prepare", nodes.prepare_node(Costly(), memory=Lessons()))
    with pytest.raises(InputError, match="no store"):
        run(graph.add_edge(START, "prepare").compile())


def test_a_replayed_remember_counts_once(open_lessons, run):
    lessons = open_lessons(shared=True)
    teach(lessons)
    graph = learner(lessons, "Strip the line first.", checkpointer=InMemorySaver())
    run(graph, MORE_DATES, THREAD)
    before = next(s for s in graph.get_state_history(THREAD) if s.next == ("remember",))
    assert run(graph, None, before.config)["passed"]
    assert counts(lessons) == [(0, 0, 0), (1, 0, 1)]
    run(graph, MORE_DATES, THREAD)
    assert counts(lessons) == [(1, 1, 0), (2, 1, 1)]


def test_a_lesson_that_is_taught_again_gains_the_task_and_keeps_its_counts(open_lessons):
    lessons = open_lessons()
    teach(lessons)
    use(lessons, lessons.list()[0], True, None)
    teach(lessons, "Sort meetings by their start.")
    assert (texts(lessons.list()), counts(lessons)) == ([ZONES], [(2, 1, 0)])
    assert texts(lessons.recall("Sort these meetings.")) == [ZONES]


@pytest.mark.parametrize(
    "pair",
    [
        ("Round the total of an invoice up.", "Round the total of an invoice down."),
        ("Strip the line before it is parsed.", "Never strip the line before it is parsed."),
        ("Put '.' before the decimals.", "Put ',' before the decimals."),
        ("Give sizes in MB.", "Give sizes in Mb."),
        ("Indent with '  '.", "Indent with '    '."),
        ("报价单里的金额要包含增值税。", "报价单里的金额不要包含增值税。"),
        ("見積書の金額には消費税を含める。", "見積書の金額には消費税を含めない。"),
        ("Preise im Angebot sind netto zu nennen.", "Preise im Angebot sind nie netto zu nennen."),
        ("Fiyata vergiyi ekle.", "Fiyata vergiyi ekleme."),
    ],
)
def test_opposite_rules_are_both_kept_and_recalled_however_near_their_embeddings(pair):
    store = InMemoryStore(index={"dims": 1, "embed": lambda texts: [[1.0]] * len(texts)})
    lessons = Lessons(store, user_id="ada")
    for text in (*pair, *pair):
        teach(lessons, DATES, text)
    assert sorted(texts(lessons.list())) == sorted(texts(lessons.recall(DATES))) == sorted(pair)


def test_a_lesson_that_never_helps_retires_though_every_run_teaches_it_again(run):
    lessons = Lessons(InMemoryStore())

    def actor(brief):
        return "good" if brief.feedback else "bad"

    graph = create_reflexion(
        actor, lambda task, draft: Verdict(passed=draft == "good", feedback=ZONES), memory=lessons
    )
    recalled = [len(run(graph, DATES)["lessons"]) for _ in range(14)]
    assert recalled == [0, *[1] * 5, *[0] * 8]
    assert [(lesson.text, lesson.retired) for lesson in lessons.list()] == [(ZONES, True)]


def test_each_run_that_a_lesson_helps_earns_it_five_more_failures():
    lessons = Lessons(InMemoryStore())
    teach(lessons)
    use(lessons, lessons.list()[0], True, *[False] * 9, None)
    assert texts(lessons.recall(DATES)) == [ZONES]
    use(lessons, lessons.list()[0], False)
    assert (lessons.recall(DATES), lessons.list()[0].retired) == ([], True)
    lessons.delete(lessons.list()[0].id)
    teach(lessons)
    assert texts(lessons.recall(DATES)) == [ZONES]


def test_a_lesson_that_helps_comes_before_one_that_does_not():
    lessons = Lessons(InMemoryStore(), per_task=2)
    for text in ("Helps.", "Untried.", "Fails."):
        teach(lessons, DATES, text)
    fails, _, helps = lessons.list()
    use(lessons, helps, True, True)
    use(lessons, fails, False)
    assert texts(lessons.recall(MORE_DATES)) == ["Helps.", "Untried."]


def test_the_worst_and_then_the_stalest_are_evicted_with_their_counts(open_lessons):
    lessons = open_lessons(per_user=3)
    teach(lessons, DATES, "Theirs.", user_id="other")
    for text in ("Helps.", "Stale.", "Fails."):
        teach(lessons, DATES, text)
    fails, _, helps = lessons.list()
    use(lessons, helps, True)
    use(lessons, fails, False)
    teach(lessons, DATES, "Newer.")
    assert texts(lessons.list()) == ["Newer.", "Stale.", "Helps."]
    teach(lessons, DATES, "Newest.")
    assert texts(lessons.list()) == ["Newest.", "Newer.", "Helps."]
    assert texts(lessons.list(user_id="other")) == ["Theirs."]
    left = lessons.find_store().search(("reflexion", "counts"))
    assert [item.namespace[-1] for item in left] == [helps.id]


def test_a_full_set_of_proven_lessons_still_takes_a_new_one():
    lessons = Lessons(InMemoryStore(), per_user=1)
    teach(lessons)
    use(lessons, lessons.list()[0], True)
    teach(lessons, DATES, "New.")
    assert texts(lessons.list()) == ["New."]


def test_lessons_are_deleted_and_a_run_under_way_does_not_bring_them_back(open_lessons):
    lessons = open_lessons()
    teach(lessons)
    teach(lessons, HAIKU, "Count the syllables.")
    syllables, zones = lessons.list()
    use(lessons, zones, True)
    with pytest.raises(InputError, match="no lesson 'nope'"):
        lessons.delete(zones.id, "nope")
    with pytest.raises(InputError, match="no lesson"):
        lessons.delete(zones.id, user_id="other")
    lessons.delete(zones.id)
    use(lessons, zones, True)
    assert asyncio.run(lessons.alist()) == [syllables]
    assert lessons.clear() == 1
    assert lessons.find_store().search(("reflexion",)) == []


@pytest.mark.parametrize("user", [None, "ada"])
def test_any_text_is_stored_as_text_and_within_bounds(open_lessons, user):
    lessons = open_lessons(user_id=user)
    teach(lessons, DATES + " z" * 50_000, "{x} %s '; -- \x00 \U0001f600 " + "y " * 50_000)
    (kept,) = lessons.list()
    assert kept.text.startswith("{x} %s '; -- \ufffd \U0001f600 y")
    assert len(json.dumps(kept.dump())) < 10_000


@pytest.mark.slow
def test_recall_by_meaning_finds_what_words_cannot(open_lessons, index, run):
    by_words, by_meaning = Lessons(InMemoryStore()), open_lessons(index=index, shared=True)
    for lessons in (by_words, by_meaning):
        teach(lessons, DATES, ZONES)
        teach(lessons, "Merge overlapping intervals.", "Sort by the start first.")
        teach(lessons, "Merge overlapping intervals.", "Not yours.", user_id="other")
    asked = "Combine ranges that intersect."
    assert by_words.recall(asked) == []
    assert texts(run(learner(by_meaning, ""), asked)["lessons"]) == ["Sort by the start first."]
    assert by_meaning.recall(HAIKU) == []


@pytest.mark.slow
def test_lessons_from_before_the_index_are_found_by_words_until_reindexed(tmp_path, index):
    teach(Lessons(tmp_path / "l.db"), "Merge overlapping intervals.", "Sort first.")
    lessons = Lessons(tmp_path / "l.db", index=index)
    assert texts(lessons.recall("Count the overlapping intervals.")) == ["Sort first."]
    assert lessons.recall("Combine ranges that intersect.") == []
    assert lessons.reindex() == 1
    assert texts(lessons.recall("Combine ranges that intersect.")) == ["Sort first."]


@pytest.fixture
def sample():
    store = InMemoryStore()
    for item in json.loads(Path(__file__).with_name("format-1.json").read_text()):
        store.put(tuple(item["namespace"]), item["key"], item["value"])
    return store


def test_format_1_is_read(sample):
    lessons = Lessons(sample, user_id="ada@example.com")
    teach(lessons)  # it is found by its text, though its id was made in another way
    (kept,) = lessons.list()
    assert (kept.text, kept.recalled, kept.helped, kept.failed) == (ZONES, 61, 41, 15)
    assert kept.last_recalled == datetime(2026, 3, 2, tzinfo=UTC)


def test_what_an_interrupted_total_of_format_1_left_behind_is_not_counted_twice(sample):
    place = sample.search(("reflexion", "counts"))[0].namespace
    sample.put(place, "run", {"format": 1, "at": "2026-03-01T00:00:00Z", "helped": 1})
    sample.put(place, "older", {"at": "2026-02-20T00:00:00Z", "total": True, "recalled": 30})
    assert counts(Lessons(sample, user_id="ada@example.com")) == [(61, 41, 15)]


def test_a_recall_reads_a_bounded_number_of_counts_and_a_listing_reads_all():
    class Counting(InMemoryStore):
        def batch(self, ops):
            results = super().batch(ops)
            sizes.extend(len(found) for found in results if isinstance(found, list))
            return results

    sizes, lessons = [], Lessons(Counting())
    teach(lessons)
    use(lessons, lessons.list()[0], *[True] * 150)
    assert (texts(lessons.recall(DATES)), max(sizes)) == ([ZONES], 100)
    assert counts(lessons) == [(150, 150, 0)]


@pytest.mark.parametrize(
    ("value", "message"), [({"format": 3}, "format 3.*Upgrade"), ({"text": 1}, "odd.*Delete it")]
)
def test_a_later_or_damaged_lesson_is_named_and_can_be_deleted(sample, value, message):
    (item,) = sample.search(("reflexion", "lessons"))
    sample.put(item.namespace, "odd", value)
    lessons = Lessons(sample, user_id="ada@example.com")
    with pytest.raises(InputError, match=message):
        lessons.recall(DATES)
    lessons.delete("odd")
    assert texts(lessons.recall(DATES)) == [ZONES]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"per_task": 0}, "per_task"),
        ({"per_user": "5"}, "per_user"),
        ({"min_similarity": float("nan")}, "min_similarity"),
        ({"shared": "no"}, "True or False"),
        ({"shared": True, "user_id": "ada"}, "not both"),
        ({"user_id": ""}, "user_id is empty"),
        ({"index": {"dims": 3, "embed": len}}, "goes with a path"),
        ({"store": "l.db", "index": {"dims": 3}}, "embed"),
        ({"store": InMemoryStore}, "not ABCMeta"),
        ({"store": ":memory:"}, "InMemoryStore"),
        ({"store": "mysql://me:hunter2@db/x"}, "this mysql: address"),
        ({"store": Path("postgresql://me:hunter2@db/x")}, "as a string"),
    ],
)
def test_mistakes_are_refused_when_it_is_built(options, message):
    with pytest.raises(InputError, match=message) as raised:
        Lessons(**options)
    assert "hunter2" not in str(raised.value)


def test_an_index_whose_scores_are_not_cosines_is_refused():
    store = InMemoryStore(index={"dims": 1, "embed": list, "distance_type": "l2"})
    with pytest.raises(InputError, match="cosine, not by 'l2'"):
        Lessons(store).recall(DATES)


def test_the_example(capsys):
    advice = "Start a commit message with [shop]."
    model = ScriptedModel(
        ["Fix basket", "No tag.", "[shop] Fix basket", advice, "[shop] Add search"]
    )
    result = runpy.run_path(Path(__file__).parents[2] / "examples/memory.py")["main"](model)
    assert outputs(result) == ["[shop] Add search"]
    assert advice in model.prompts[4]
    assert f"Recalled 1, helped 1:\n{advice}" in capsys.readouterr().out
