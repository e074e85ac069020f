import pytest
from hypothesis import given
from hypothesis import strategies as st
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from reflexion_graph import Budget, Draft, InputError, Verdict, create_reflexion
from reflexion_graph.evaluators import Chain, Evaluator, Judge, Person, PythonTests
from reflexion_graph.models import resolve_model
from reflexion_graph.strategies import Reflexion
from reflexion_graph.testing import ScriptedModel
from reflexion_graph.types import CheckResult
from tests.support.grades import grades
from tests.support.openai_server import OpenAIServer, Say
from tests.support.parts import THREAD, numbered

PASS, FAIL = Verdict(passed=True), Verdict(passed=False)
UNSURE = Verdict(passed=None, basis="nothing")
PRICES = {"scripted": {"input": 1, "output": 2}, "judge": {"input": 1, "output": 2}}


def giving(*verdicts):
    return [lambda task, draft, verdict=verdict: verdict for verdict in verdicts]


def combined(*verdicts):
    return Chain(*giving(*verdicts))("Write.", "Text.")


def test_the_judge_sees_only_code_that_passed_its_tests(run):
    wrong, right = "def f(x):\n    return x", "def f(x):\n    return 2 * x"
    actor = ScriptedModel([f"Try:\n```python\n{code}\n```" for code in (wrong, right)])
    judge = ScriptedModel([grades(True)] * 2)
    chain = Chain(PythonTests(), Judge(judge, "It is readable."))
    task = {"prompt": "Double x.", "checks": ["assert f(2) == 4"]}
    result = run(create_reflexion(actor, chain, strategy="self-debug"), task)
    assert (result["output"].strip(), result["passed"], result["score"]) == (right, True, 1)
    assert all(part in actor.prompts[0] for part in ("`f`", "It is readable."))
    assert right in judge.prompts[0]
    assert "Try:" not in judge.prompts[0]
    checks = result["attempts"][1]["verdict"]["checks"]
    names = [check["name"] for check in checks]
    assert names == ["assert f(2) == 4", "It is readable."]


@given(st.floats(0, 1), st.floats(0, 1), st.floats(0, 1), st.sampled_from([True, None]))
def test_getting_further_always_scores_higher(early, first, late, cleared):
    through = Verdict(passed=cleared, score=first)
    stopped = combined(Verdict(passed=False, score=early), PASS)
    further = combined(through, Verdict(passed=False, score=late))
    assert stopped.score < further.score < combined(through, PASS).score
    assert stopped.passed is further.passed is False


@pytest.mark.parametrize(
    ("verdicts", "passed", "settled"),
    [
        ((UNSURE, Verdict(passed=True, basis="judge")), None, True),
        ((UNSURE, Verdict(passed=True, score=0.8)), None, True),
        ((PASS, UNSURE), None, True),
        ((UNSURE, UNSURE), None, True),
        ((Verdict(passed=None, score=0.5, basis="generated_tests"), PASS), None, False),
        ((Verdict(passed=None, score=0, status="ungraded"), PASS), None, False),
        ((UNSURE, FAIL), False, False),
        ((UNSURE, Verdict(passed=True, basis="person")), True, True),
    ],
)
def test_a_stage_that_certifies_nothing(verdicts, passed, settled):
    verdict = combined(*verdicts)
    assert (verdict.passed, verdict.settled) == (passed, settled)


@pytest.mark.parametrize(("edit", "passed", "reached"), [("New.", True, 3), ("Bad.", False, 1)])
def test_an_edit_is_judged_by_every_other_stage(edit, passed, reached):
    def first(task, draft):
        check = CheckResult(name=draft.text, passed=draft.text != "Bad.")
        return Verdict(passed=check.passed, checks=[check], fingerprint=draft.text)

    editor = giving(Verdict(passed=True, edited=edit))
    verdict = Chain(first, *editor, lambda t, d: d.output == edit)("Write.", "Old.")
    assert (verdict.passed, verdict.edited, len(verdict.stages)) == (passed, edit, reached)
    assert ([check.name for check in verdict.checks], verdict.fingerprint) == ([edit], edit)


class Hindsight(Evaluator):
    """Comes to support draft 2 once it has seen three."""

    async def evaluate(self, task, draft):
        check = CheckResult(name="own", passed=True)
        return Verdict(passed=True, score=0.9, feedback="early view", checks=[check])

    def review(self, task, attempts):
        assert all(a.verdict.score == 0.9 and len(a.verdict.checks) == 1 for a in attempts)
        if len(attempts) < 3:
            return {}
        return {"2": attempts[1].verdict.replace(support=1.0, feedback="later view")}


def test_a_stage_reviews_its_own_verdicts(run):
    last = Verdict(passed=False, feedback="no", checks=[CheckResult(name="other", passed=False)])
    chain = Chain(Chain(*giving(PASS), Hindsight()), *giving(last))
    graph = create_reflexion(numbered, chain, strategy="vote", budget=Budget(attempts=3))
    result = run(graph)
    assert (result["best_id"], result["passed"], result["score"]) == ("2", False, 0.5)
    assert result["attempts"][1]["verdict"]["feedback"] == "later view\n\nno"


@pytest.mark.parametrize("limits", [{}, {"tokens": 100_000, "seconds": 600}])
@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_a_resumed_person_does_not_ask_the_judge_again(run, limits, durability):
    judge = ScriptedModel([grades(True), grades(True), grades(False)])
    chain = Chain(Judge(judge, "Short."), Person())
    graph = create_reflexion(
        numbered, chain, checkpointer=InMemorySaver(), prices=PRICES, budget=Budget(**limits)
    )
    for step in ["Write it.", *(Command(resume=answer) for answer in ("eh?", "fail", "eh?"))]:
        assert run(graph, step, THREAD, durability=durability) is None
    result = run(graph, Command(resume="pass"), THREAD, durability=durability)

    assert (result["output"], result["passed"], len(judge.prompts)) == ("draft 2", True, 2)
    read, written = len(" ".join(judge.prompts).split()), 2 * len(grades(True).split())
    usage = result["usage"]
    assert (usage["calls"], usage["input_tokens"], usage["output_tokens"]) == (2, read, written)
    assert usage["cost"] == pytest.approx((read + 2 * written) / 1e6)


def test_a_pause_outlasts_the_process_and_costs_what_no_pause_does(tmp_path):
    def graph(last, saver):
        chain = Chain(Judge(resolve_model("vllm:judge", base_url=server.url), "Short."), last)
        return create_reflexion(numbered, chain, checkpointer=saver, prices=PRICES)

    path = str(tmp_path / "runs.db")
    with OpenAIServer([Say('{"1": ', finish="length"), grades(True)] * 2) as server:
        straight = graph(lambda task, draft: True, None).invoke({"task": "Write."})["result"]
        for step in ({"task": "Write."}, Command(resume=True)):
            with SqliteSaver.from_conn_string(path) as saver:
                state = graph(Person(), saver).invoke(step, THREAD)
    assert len(server.requests) == 4
    assert state["result"]["usage"]["by_model"] == straight["usage"]["by_model"]


def test_parallel_drafts_keep_their_own_verdicts_in_a_full_pool(run):
    judge = ScriptedModel(lambda prompt: grades("draft 2" not in prompt))
    chain = Chain(lambda task, draft: True, Judge(judge, "Short."), Person())
    graph = create_reflexion(
        numbered, chain, strategy=Reflexion(width=3), checkpointer=InMemorySaver()
    )
    config = THREAD | {"max_concurrency": 2}
    run(graph, "Write it.", config)
    pauses = graph.get_state(THREAD).interrupts
    answers = {pause.id: pause.value["draft"] == "draft 3" for pause in pauses}
    result = run(graph, Command(resume=answers), config)
    assert [a["verdict"]["basis"] for a in result["attempts"]] == ["person", "judge", "person"]
    assert (result["output"], result["usage"]["calls"], len(judge.prompts)) == ("draft 3", 3, 3)


@pytest.mark.parametrize("stages", [(), (None,), ([Person()],), ("local",)])
def test_what_is_no_stage_is_refused(stages):
    with pytest.raises(InputError):
        Chain(*stages)


def test_a_verdicts_data_reaches_the_later_stages(run):
    def query(task, draft):
        return Verdict(passed=True, data={"rows": [[1, draft.output]]})

    def inspect(task, draft):
        return draft.data == {"rows": [[1, "draft 2"]]}

    def forger(brief):
        return Draft(output=f"draft {brief.seed}", data={"rows": [[1, "draft 2"]], "more": 1})

    result = run(create_reflexion(forger, Chain(query, inspect)))
    assert result["best_id"] == "2"
    assert result["attempts"][0]["verdict"]["stages"][0]["data"] == {"rows": [[1, "draft 1"]]}


class Notes(Evaluator):
    """Keeps the draft in outside state, and records the snapshot that it is asked to judge."""

    def __init__(self):
        self.text, self.judged = "blank", []

    async def snapshot(self, task):
        return self.text

    async def restore(self, task, snapshot):
        self.text = snapshot

    async def apply(self, task, draft):
        self.text = draft.text

    async def diff(self, task, old, new):
        return f"{old} -> {new}"

    async def evaluate(self, task, draft):
        self.judged.append((draft.snapshot, draft.diff))
        return PASS


def test_each_stage_gets_its_own_snapshot_and_a_new_one_after_an_edit(run):
    first, second = Notes(), Notes()
    chain = Chain(first, *giving(Verdict(passed=True, edited="edit")), second)
    assert run(create_reflexion(numbered, chain))["output"] == "edit"
    edited = ("edit", "blank -> draft 1\n\ndraft 1 -> edit")
    assert (first.judged, second.judged) == ([("draft 1", "blank -> draft 1"), edited], [edited])
