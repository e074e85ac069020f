"""A checkpointer that fails. tests/memory/test_checkpoints.py does this on a real PostgreSQL."""

import sqlite3

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from reflexion_graph import Outage, create_reflexion
from tests.support.parts import THREAD, Recorder, outputs, scoring


class Failing(InMemorySaver):
    error = None

    def put(self, *args):
        if self.error:
            raise self.error
        return super().put(*args)


def breaking_at_the_second_draft(saver, error):
    def actor(brief):
        saver.error = error if brief.seed == 2 else saver.error
        return f"draft {brief.seed}"

    return create_reflexion(actor, scoring(0.1, 0.2, 1), checkpointer=saver)


@pytest.mark.parametrize(
    "error", [sqlite3.OperationalError("disk is full"), ConnectionError("lost db://me:hunter22@db")]
)
def test_a_database_failure_is_an_outage_with_the_attempts_and_the_run_resumes(run, error):
    saver = Failing()
    with pytest.raises(Outage, match=r"checkpointer \(Failing\) failed.*resume") as caught:
        run(breaking_at_the_second_draft(saver, error), config=THREAD, durability="sync")
    assert outputs(caught.value.result) == ["draft 1", "draft 2"]
    assert "hunter22" not in f"{caught.value}{caught.value.__cause__}"

    saver.error = None
    graph = create_reflexion(Recorder(), scoring(0.1, 0.2, 1), checkpointer=saver)
    assert outputs(run(graph, None, THREAD)) == ["draft 1", "draft 2", "draft 3"]


def test_a_failure_in_the_background_keeps_the_finished_run(run):
    graph = breaking_at_the_second_draft(Failing(), ConnectionError("lost"))
    with pytest.raises(Outage) as caught:
        run(graph, config=THREAD)
    assert outputs(caught.value.result)[:2] == ["draft 1", "draft 2"]


def test_a_bug_in_a_checkpointer_is_no_outage(run):
    with pytest.raises(ZeroDivisionError):
        run(breaking_at_the_second_draft(Failing(), ZeroDivisionError()), config=THREAD)
