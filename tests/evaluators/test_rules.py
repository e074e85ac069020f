"""Rules that assert, rules after a schema, and the names of a chain's stages."""

from datetime import date

import pytest
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel

from reflexion_graph import EvaluatorError, Verdict, create_reflexion
from reflexion_graph.evaluators import Chain, Judge, Person, Schema
from reflexion_graph.testing import ScriptedModel
from tests.engine.test_traces import descendants


class Invoice(BaseModel):
    due: date


def compiled(source):
    """A rule as Python itself compiles it, without pytest's rewriting of asserts."""
    names = {}
    exec(compile(source, "rule.py", "exec"), names)
    return Chain(names["rule"])


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_rule_may_assert(kind):
    rule = compiled(
        f"{kind} rule(task, draft):\n assert 'Dear' in draft, 'Greet first.'\n return True"
    )
    assert rule("Write.", "Dear Ada").passed is True
    assert (rule("Write.", "Oi").passed, rule("Write.", "Oi").feedback) == (False, "Greet first.")


def test_an_assert_with_no_message_is_quoted():
    def rule(task, draft):
        if draft.text:
            raise AssertionError

    assert "raise AssertionError" in Chain(rule)("Write.", "Oi").feedback


def test_a_rule_that_returns_nothing_is_no_pass():
    with pytest.raises(EvaluatorError, match="must end with `return True`"):
        compiled("def rule(task, draft):\n assert 'Dear' in draft")("Write.", "Dear Ada")


def test_a_rule_after_a_schema_gets_the_object_and_still_the_data():
    def rule(task, draft):
        assert draft.parsed == Invoice(due=date(2027, 1, 5))
        assert draft.output == {"due": "2027-01-05"}
        return True

    assert Chain(Schema(Invoice), lambda t, d: True, rule)("Read.", '{"due": "2027-01-05"}').passed


def test_the_object_is_there_for_a_repeated_draft_and_after_a_pause():
    years = []

    def rule(task, draft):
        years.append(draft.parsed.due.year)
        return len(years) > 1

    chain = Chain(Schema(Invoice), Person(), rule)
    graph = create_reflexion(lambda b: {"due": "2027-01-05"}, chain, checkpointer=InMemorySaver())
    config = {"configurable": {"thread_id": "1"}}
    for given in ({"task": "Read."}, Command(resume=True), Command(resume=True)):
        end = graph.invoke(given, config)
    assert end["result"]["passed"] and years == [2027, 2027]


def test_each_stage_is_named_in_the_verdict_and_the_trace():
    def short(task, draft):
        return True

    chain = Chain(Schema(Invoice), short, totals=Chain(short, signs=lambda task, draft: False))
    tracer = RunCollectorCallbackHandler()
    graph = create_reflexion(lambda brief: {"due": "2027-01-05"}, chain, strategy="once")
    result = graph.invoke({"task": "Read."}, {"callbacks": [tracer]})["result"]
    verdict, names = result["attempts"][0]["verdict"], ["Schema", "short"]
    names += ["totals.short", "totals.signs"]
    assert [stage["name"] for stage in verdict["stages"]] == names
    assert verdict["name"] == "totals.signs"
    [run] = [run for run in descendants(tracer.traced_runs[0]) if run.name == "evaluation 1"]
    assert [(child.name, child.outputs["passed"]) for child in run.child_runs] == list(
        zip(names, [True, True, True, False], strict=True)
    )


def test_a_judge_sees_what_an_earlier_stage_found():
    model = ScriptedModel(['{"1": {"reason": "It does.", "verdict": "pass"}}'])
    rows = Verdict(passed=True, data={"rows": [["Ada", 15]]})
    assert Chain(lambda task, draft: rows, Judge(model, "It answers."))("Who?", "SELECT").passed
    assert '[["Ada", 15]]' in model.prompts[0]
