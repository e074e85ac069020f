"""Drafts that include state outside their text."""

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver

from reflexion_graph import (
    Budget,
    EvaluatorError,
    Outage,
    ReflexionMiddleware,
    Verdict,
    create_reflexion,
)
from reflexion_graph.evaluators import Chain, Evaluator
from reflexion_graph.testing import ScriptedModel
from tests.support.parts import THREAD, calling


class Board(Evaluator):
    """Scores a string that the actor appends to."""

    deterministic = True
    released = 0

    def __init__(self, **scores):
        self.text, self.scores, self.judged = "_", scores, []

    def actor(self, brief):
        self.text += str(brief.seed)
        return "Done."

    async def snapshot(self, task):
        return self.text

    async def restore(self, task, snapshot):
        self.text = snapshot

    async def diff(self, task, old, new):
        return f"+{new.removeprefix(old)}"

    async def release(self, task):
        self.released += 1

    async def evaluate(self, task, draft):
        if isinstance(score := self.scores.get(self.text, 0.0), Exception):
            raise score
        self.judged.append(self.text)
        return Verdict(score=score, feedback=f"fault in {self.text}")


@pytest.mark.parametrize(
    ("strategy", "judged"),
    [
        ("reflexion", ["_1", "_12", "_13"]),
        ("resample", ["_1", "_2", "_3"]),
        ("vote", ["_1", "_2", "_3"]),
        ("tree", ["_1", "_2", "_3"]),
    ],
)
def test_each_draft_starts_from_its_parents_state_and_the_best_is_left(
    run, build, strategy, judged
):
    board = Board(_1=0.5)
    result = run(build(board.actor, board, strategy=strategy, budget=Budget(attempts=3)))
    assert board.judged == [attempt["snapshot"] for attempt in result["attempts"]] == judged
    assert (result["best_id"], board.text) == ("1", "_1")
    assert (result["snapshot"], board.released) == ("_1", 1)


def test_a_draft_that_leaves_the_same_state_shares_its_verdict(run, build):
    board = Board()
    result = run(build(lambda brief: "Done.", board, budget=Budget(attempts=9)))
    assert (board.judged, result["stop_reason"]) == (["_"], "stalled")


def test_an_error_leaves_the_best_state_and_a_resume_judges_the_waiting_one(run, build):
    board = Board(_1=0.5, _12=Outage("down"))
    graph = build(board.actor, board, checkpointer=InMemorySaver())
    with pytest.raises(Outage):
        run(graph, config=THREAD)
    assert board.text == "_1"
    board.scores["_12"] = 1.0
    assert run(graph, None, THREAD)["passed"]
    assert (board.judged, board.text) == (["_1", "_12"], "_12")


def test_with_no_judged_attempt_the_state_is_as_it_was_found(run, build):
    board = Board(_1=Outage("down"))
    with pytest.raises(Outage):
        run(build(board.actor, board))
    assert board.text == "_"


def test_a_failed_restore_at_the_end_carries_the_result(run, build):
    class Stuck(Board):
        async def restore(self, task, snapshot):
            if self.judged:
                raise OSError("read-only")

    board = Stuck(_1=1.0)
    with pytest.raises(EvaluatorError, match="read-only") as caught:
        run(build(board.actor, board))
    assert caught.value.result["passed"] is True


def test_a_chain_saves_and_restores_the_state_of_its_stages(run, build):
    board = Board(_1=0.5)
    check = Chain(lambda t, d: True, board)
    run(build(board.actor, check, budget=Budget(attempts=3), strategy="reflexion"))
    assert (board.judged, board.text) == (["_1", "_12", "_13"], "_1")


def test_the_middleware_restores_too():
    board = Board(_a=0.5)

    def append(letter: str) -> str:
        """Append a letter."""
        board.text += letter
        return "ok"

    script = [line for letter in "abc" for line in (calling("append", letter=letter), "Done.")]
    check = ReflexionMiddleware(
        board, lambda task, attempt: "Again.", budget=Budget(attempts=3), strategy="reflexion"
    )
    create_agent(ScriptedModel(script), [append], middleware=[check]).invoke({"messages": "Go."})
    assert (board.judged, board.text) == (["_a", "_ab", "_ac"], "_a")


def test_the_reflector_is_shown_the_diff(run, build):
    board, reflector = Board(_12=1.0), ScriptedModel(["why"])
    result = run(build(board.actor, Chain(board), reflector))
    assert [attempt["diff"] for attempt in result["attempts"]] == ["+1", "+2"]
    assert "The changes that it made:\n```\n+1\n```" in reflector.prompts[0]


@pytest.mark.parametrize(("score", "left"), [(0.2, "_"), (0.6, "_1")])
def test_the_state_is_never_left_worse_than_it_was_found(run, build, score, left):
    class Guarded(Board):
        def improves(self, task, verdict):
            return verdict.score > 0.5

    board = Guarded(_1=score)
    run(build(board.actor, Chain(board), strategy="once"))
    assert board.text == left


def test_ctrl_c_releases_the_state():
    def actor(brief):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        create_reflexion(actor, board := Board()).invoke({"task": "Go."})
    assert board.released == 1


def test_the_run_ends_on_a_persons_edit(run, build):
    class Written(Board):
        async def apply(self, task, draft):
            self.text = draft.text

        async def evaluate(self, task, draft):
            return Verdict(passed=True, edited="mine")

    result = run(build(lambda brief: "theirs", board := Written()))
    assert (board.text, result["snapshot"], result["output"]) == ("mine", "mine", "mine")
