"""Results of a user's own code are reused only when the user says so, and are never lost."""

import random
import shutil
from pathlib import Path

import pytest
from langgraph.store.memory import InMemoryStore

from reflexion_graph import Budget, InputError, Judge, Lessons
from reflexion_graph.bench import bench, compare, load_results
from reflexion_graph.strategies import Move
from reflexion_graph.testing import ScriptedModel
from tests.support.bench import TASKS, Fates, exact, polite, says

HERE = Path(__file__).parent
TWO = Budget(attempts=2)


def interrupt(now):
    if now.finished:
        raise KeyboardInterrupt


def contents(folder):
    files = (path for path in folder.rglob("*.json*") if "earlier" not in path.parts[-4:-1])
    return {path.relative_to(folder): path.read_bytes() for path in files}


@pytest.fixture
def own(tmp_path):
    def own(agent=says, tasks=TASKS, **options):
        options = {"evaluator": polite, "grader": exact, "budget": TWO, **options}
        return bench(tasks, agent, out=tmp_path / "out", concurrency=1, **options)

    return own


@pytest.fixture
def ask(tmp_path):
    """Runs a plain model on questions, and returns the number of its calls."""

    def ask(**options):
        model = ScriptedModel(lambda prompt: "Answer: 1")
        tasks = [{"question": f"Is it {n}?", "answer": n} for n in range(2)]
        bench(tasks, model, out=tmp_path / "out", budget=TWO, **options)
        return len(model.prompts)

    return ask


class Notes:
    def recall(self, task):
        return []

    def remember(self, task, result):
        pass


def one_draft(tree):
    return [] if tree else [Move()]


PARTS = {
    "evaluator": lambda: {"evaluator": lambda task, draft: True},
    "grader": lambda: {"grader": lambda task, draft, expected: True},
    "reflector": lambda: {"reflector": lambda task, attempt: "Think."},
    "strategy": lambda: {"strategies": {"mine": one_draft}},
    "memory": lambda: {"memory": Notes()},
    "memory's writer": lambda: {"memory": Lessons(InMemoryStore(), writer=lambda t, f, p: "Do.")},
}


@pytest.mark.parametrize("part", PARTS)
def test_each_kind_of_own_code_runs_again_unless_the_user_resumes(ask, part, caplog):
    calls = ask(**PARTS[part]())
    assert ask(**PARTS[part](), resume=True) == 0
    assert ask(**PARTS[part]()) == calls > 0
    assert f"your own {part.split(chr(39))[0]}, which may have changed" in caplog.text


@pytest.mark.parametrize("memory", [False, True])
def test_a_plain_model_resumes_unasked(ask, memory, tmp_path):
    options = {"memory": Lessons(InMemoryStore())} if memory else {}
    assert (ask(**options) > 0, ask(**options)) == (True, 0)
    assert not (tmp_path / "out" / "earlier").exists()
    assert ask(**options, resume=False) > 0


def test_adding_a_strategy_of_ones_own_keeps_a_plain_models_results(ask):
    ask(strategies="once")
    assert ask(strategies={"mine": one_draft}) == 2  # one draft for each task


def test_the_earlier_results_are_kept_whole_and_can_be_compared(own, tmp_path):
    out, first = tmp_path / "out", own()
    saved = contents(out)
    (out / "notes.md").write_text("mine")
    assert own(grader=lambda *_: False).row().pass_at_1.value == 0
    own(tasks=TASKS[:1])
    assert load_results(out / "earlier" / "1") == first
    assert {name: (out / "earlier" / "1" / name).read_bytes() for name in saved} == saved
    assert len(compare(out / "earlier" / "1", out / "earlier" / "2").broken) == 4
    assert (load_results(out).finished, (out / "notes.md").read_text()) == (1, "mine")


@pytest.mark.parametrize("deleted", range(5))
def test_a_kill_while_results_are_set_aside_loses_none(own, tmp_path, monkeypatch, deleted):
    first, unlink, left = own(), Path.unlink, iter(range(deleted))

    def dying(path, **options):
        if next(left, None) is None:
            raise KeyboardInterrupt
        unlink(path, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "unlink", dying)
        own()
    assert load_results(tmp_path / "out" / "earlier" / "1") == first
    assert own().finished == 4


def test_an_unfinished_run_is_neither_reused_nor_paid_for_again_unasked(own, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        own(progress=interrupt)
    before, seen = contents(tmp_path / "out"), []
    for options in ({}, {"version": "new"}):
        with pytest.raises(InputError, match=r"unfinished.*--resume.*--no-resume"):
            own(**options)
    assert contents(tmp_path / "out") == before
    assert own(resume=True, progress=lambda now: seen.append(now.finished)).finished == 4
    assert seen[0] == 1


def test_resuming_gives_no_version_to_results_that_were_made_without_one(own, tmp_path):
    own()
    assert own(resume=True, version="new").settings.version is None
    assert own(version="new").settings.version == "new"
    assert (tmp_path / "out" / "earlier" / "1").exists()


def test_resuming_still_refuses_what_is_known_to_differ(own):
    def judge(rubric):
        reply = '{"1": {"reason": "It does.", "verdict": "pass"}}'
        return Judge(ScriptedModel(lambda prompt: reply), rubric)

    own(evaluator=judge("Is polite."), version="a")
    for options, message in (
        ({"evaluator": judge("Is short.")}, "evaluator had another rubric"),
        ({"grader": lambda *_: True}, 'grader.type was "exact"'),
        ({"version": "b"}, 'version was "a", not "b"'),
        ({"tasks": TASKS[::-1]}, "other contents"),
    ):
        with pytest.raises(InputError, match=message):
            own(**{"evaluator": judge("Is polite."), **options}, resume=True)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_over_any_history_no_result_is_lost_or_reused_without_the_users_word(own, tmp_path, seed):
    rng, out, logs, label = random.Random(seed), tmp_path / "out", set(), None
    for step in range(12):
        resume, version = rng.choice([None, None, True, False]), rng.choice([None, "a", "b"])
        stop = interrupt if rng.random() < 0.3 else None
        try:
            marker = f"run-{step}."
            own(lambda _, m=marker: m, TASKS[:2], resume=resume, version=version, progress=stop)
        except InputError:
            continue
        except KeyboardInterrupt:
            pass
        now = (out / "tasks.jsonl").read_text().splitlines()
        if any(marker not in line for line in now):
            assert resume or (resume is None and version is not None and version == label)
        label = load_results(out).settings.version
        logs |= set(now)
        assert logs == {x for log in out.rglob("tasks.jsonl") for x in log.read_text().splitlines()}


@pytest.mark.parametrize("name", ["format-1", "format-2", "format-3"])
def test_a_stored_folder_opens(name):
    results = load_results(HERE / name)
    assert results.row().pass_at_1.value > results.row("once").pass_at_1.value


def test_a_folder_of_format_1_finishes_when_the_user_resumes(go, tmp_path):
    shutil.copytree(HERE / "half-finished-0.1.0", tmp_path / "out")
    fates, model = ["fixable", "easy", "fixable"], ScriptedModel(Fates())
    with pytest.raises(InputError, match=r"release 0\.1\.0.*--resume"):
        go(fates, model, budget=TWO)
    with pytest.raises(InputError, match=r"strategies\.reflexion\.type"):
        go(fates, model, budget=TWO, strategies={"reflexion": "tree"}, resume=True)
    assert go(fates, model, budget=TWO, resume=True).finished == 3
    assert not any("number 0" in prompt and "Why:" in prompt for prompt in model.prompts)


FUNCTIONS = [{"prompt": f"Say {n}.", "expected": lambda text: "please" in text} for n in range(2)]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("half-finished-2-own", {"tasks": TASKS}),
        ("half-finished-2-function", {"tasks": FUNCTIONS, "grader": lambda t, d, e: e(d.text)}),
    ],
)
def test_an_agents_folder_of_format_2_finishes_when_the_user_resumes(own, tmp_path, name, options):
    log = Path(shutil.copytree(HERE / name, tmp_path / "out"), "tasks.jsonl")
    paid = log.read_text()
    with pytest.raises(InputError, match="--resume"):
        own(**options)
    with pytest.raises(InputError, match="other contents"):
        own(**options | {"tasks": options["tasks"][::-1]}, resume=True)
    results = own(**options, resume=True)
    assert (results.finished, results.row().pass_at_1.value) == (len(options["tasks"]), 1)
    assert log.read_text().startswith(paid) and log.read_text().count("\n") == results.finished


def test_a_memorys_folder_of_format_2_resumes(own, tmp_path):
    log = Path(shutil.copytree(HERE / "format-2", tmp_path / "out"), "tasks.jsonl")
    paid = log.read_text()
    tasks = [{"prompt": f"Say word {n}.", "expected": f"word {n}"} for n in range(2)]
    assert own(tasks=tasks, memory=Lessons(InMemoryStore()), resume=True).finished == 1
    assert log.read_text() == paid
