"""Mending: which faults are asked for, and that nothing else in a draft can change."""

import json
import random
from typing import Literal

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel, ConfigDict, Field

from reflexion_graph import Attempt, Budget, FaultyPart, Result, Verdict, create_reflexion
from reflexion_graph.actors.mending import mended, parts_of
from reflexion_graph.evaluators import Chain, Grounded, Schema
from reflexion_graph.models import resolve_model
from reflexion_graph.models.reply import Reply
from reflexion_graph.strategies import Move
from reflexion_graph.strategies.adaptive import kind_of
from reflexion_graph.testing import ScriptedModel
from tests.support.openai_server import Fail, OpenAIServer


class Line(BaseModel):
    model_config = ConfigDict(extra="forbid")
    name: str = Field(max_length=8)
    price: int | float


class Order(BaseModel):
    model_config = ConfigDict(extra="forbid")
    customer: str
    state: Literal["open", "paid"]
    lines: list[Line]
    note: str | None = "none"


LINES = [{"name": "tea", "price": 3}, {"name": "cake", "price": 4.5}]
ORDER = {"customer": "Ada Lovelace of St James's Square", "state": "paid", "lines": LINES}
TEXT = "The bridge opened in 1932. It is 90 m long. Tolls ended in 1960. It is painted red."


def solve(replies, evaluator, **options):
    model = ScriptedModel([r if isinstance(r, str) else json.dumps(r) for r in replies])
    graph = create_reflexion(model, evaluator, budget=Budget(attempts=len(replies)), **options)
    return Result.load(graph.invoke({"task": "Write it."})["result"]), model


def mend(output, faults, reply):
    faults = [FaultyPart(feedback="Wrong.", **fault) for fault in faults]
    parts = parts_of(Attempt(id="1", output=output, verdict=Verdict(faults=faults)))
    text = reply if isinstance(reply, str) else json.dumps(reply)
    return parts and mended(output, parts, Reply.of(ScriptedModel([text]).invoke("")))


def length_is_wrong(task, draft):
    fault = {"quote": "It is 90 m long.", "feedback": "It is 60 m long."}
    return "90" not in draft.text or Verdict(faults=[fault])


def test_only_a_faulty_field_is_asked_for_and_the_whole_is_checked_again(run, build):
    model = ScriptedModel([json.dumps(ORDER | {"state": "Paid"}), '{"state": "paid"}'])
    result = run(build(model, Schema(Order)))
    assert (result["passed"], result["output"]) == (True, ORDER)
    assert result["attempts"][1]["move"]["mend"]
    first, said, asked = model.requests[1]
    assert (first.text, said.type) == (model.prompts[0], "ai")
    assert "Input should be 'open' or 'paid'" in asked.text
    assert '{"state": ...}' in asked.text
    assert "<remove>" not in asked.text


@pytest.mark.parametrize(
    ("change", "reply", "told"),
    [
        ({"lines": [LINES[0], {"name": "cake"}]}, {"lines.1.price": 4.5}, "is now: missing"),
        ({"lines": [LINES[0], {"name": "cake", "price": "a"}]}, {"lines.1.price": 4.5}, "number"),
        (
            {"lines": [{"name": "green tea", "price": 3}, LINES[1]]},
            {"lines.0.name": "tea"},
            "has 9",
        ),
        ({"paid": True}, {"paid": "<remove>"}, "The fields are customer, lines, note, state"),
    ],
    ids=["missing", "a union", "a count against its limit", "unknown"],
)
def test_schema_locates_each_kind_of_error_and_names_what_is_allowed(change, reply, told):
    result, model = solve([ORDER | change, reply], Schema(Order))
    assert (result.output, kind_of(result.best)) == (ORDER, "mend")
    assert told in model.requests[1][-1].text


def test_what_passed_cannot_break_even_if_the_model_sends_everything_again():
    whole = ORDER | {"customer": "Eve", "lines": []}
    result, _ = solve([ORDER | {"state": None}, whole], Schema(Order))
    assert result.output == ORDER


def test_a_list_that_is_sent_whole_is_not_read_by_position():
    draft = mend({"a": ["one", "two", "three"]}, [{"path": "a.0"}], {"a": ["two", "three"]})
    assert (draft.output, draft.reply) == (
        {"a": ["one", "two", "three"]},
        '{"a": ["two", "three"]}',
    )
    assert draft.invalid


@pytest.mark.parametrize(
    "new", ["60 m", " 60 m ", "is 60 m", "60 m long.", "It is 60 m long.", TEXT.replace("90", "60")]
)
def test_words_around_a_quote_that_the_model_repeats_are_not_doubled(new):
    assert mend(TEXT, [{"quote": "90 m"}], {"1": new}).output == TEXT.replace("90", "60")


@pytest.mark.parametrize("new", ["s", "this", "along", "about 60 m", "(60 m)"])
def test_a_new_part_that_only_shares_letters_with_its_neighbours_is_kept_whole(new):
    assert mend(TEXT, [{"quote": "90 m"}], {"1": new}).output == TEXT.replace("90 m", new)


def test_an_object_with_none_of_the_fields_is_written_again():
    result, _ = solve([{"order": ORDER}, ORDER], Schema(Order))
    assert (result.output, kind_of(result.best)) == (ORDER, "repair")


def test_fewer_faults_are_a_gain_and_none_are_a_pass():
    def check(task, draft):
        wrong = [word for word in ("1932", "red") if word in draft.text]
        return Verdict(faults=[FaultyPart(quote=word, feedback="No.") for word in wrong])

    replies = [TEXT, {"1": "1933"}, {"1": "blue"}]
    assert solve(replies[:2], check)[0].output == TEXT.replace("1932", "1933")
    result, _ = solve(replies, check)
    assert (result.passed, kind_of(result.best)) == (True, "mend")
    assert Verdict.load(Verdict(passed=None).dump()).passed is None
    assert Verdict(faults=FaultyPart(path="a", feedback="No.")).feedback == "a: No."


def test_a_function_quotes_a_span_and_its_faults_are_its_feedback():
    result, _ = solve([TEXT, {"1": "It is 60 m long."}], length_is_wrong)
    assert result.output == TEXT.replace("90", "60")
    verdict = result.attempts[0].verdict
    assert (verdict.passed, verdict.feedback) == (False, '"It is 90 m long.": It is 60 m long.')


def test_a_chain_passes_on_the_faults_of_the_stage_that_failed_through_a_checkpoint():
    model = ScriptedModel([TEXT, '{"1": "It is 60 m long."}'])
    evaluator = Chain(lambda task, draft: True, length_is_wrong)
    graph = create_reflexion(model, evaluator, checkpointer=InMemorySaver())
    config = {"configurable": {"thread_id": "1"}}
    graph.invoke({"task": "Write it."}, config, interrupt_after=["evaluate"])
    assert graph.invoke(None, config)["result"]["output"] == TEXT.replace("90", "60")


@pytest.mark.parametrize("structured", [False, True])
def test_grounded_locates_a_claim_and_lets_it_go_only_if_no_source_bears_on_it(structured):
    def grades(*each):
        return json.dumps({n: {"quotes": q, "verdict": v} for n, (q, v) in enumerate(each, 1)})

    opened, tolls = (["opened in 1932"], "supported"), (["ended in 1960"], "supported")
    length = ["60 m long"]
    looks = [grades(opened, (length, "contradicted"), tolls, ([], "unsupported"))]
    looks += [grades(opened, (length, "supported"), tolls)] * 2
    sources = "The bridge opened in 1932. It is 60 m long. Tolls ended in 1960."
    text = TEXT.replace("bridge", "old iron bridge over the river")
    checks = [Schema(dict[str, str])] * structured + [Grounded(ScriptedModel(looks), sources)]
    first = {"answer": text} if structured else text
    result, model = solve([first, {"1": "It is 60 m long.", "2": "<remove>"}], Chain(*checks))
    fixed = text.replace("90", "60").removesuffix(" It is painted red.")
    assert (result.passed, result.output) == (True, {"answer": fixed} if structured else fixed)
    assert model.requests[1][-1].text.count("<remove>") == 1


@pytest.mark.parametrize(
    "reply",
    ["Sorry.", '{"1": "..."}', '{"2": "No."}', '{"1": 60}', '{"1": "<remove>"}', '{"1": ""}'],
)
def test_an_unusable_reply_loses_nothing_and_the_next_move_is_another_kind(reply):
    result, model = solve([TEXT, reply, "It is 60 m long."], length_is_wrong)
    assert (result.attempts[1].output, result.attempts[1].verdict.passed) == (TEXT, False)
    assert [kind_of(attempt) for attempt in result.attempts[1:]] == ["mend", "repair"]
    assert "It is 60 m long." in model.prompts[2]


@pytest.mark.parametrize(
    ("output", "faults"),
    [
        (TEXT, [{"quote": "It is"}]),
        (TEXT, [{"quote": "nowhere"}]),
        (TEXT, [{"quote": "90 m"}, {"quote": "m long"}]),
        (TEXT, [{"quote": "90 m"}, {}]),
        (TEXT, [{"quote": TEXT[:60]}]),
        (TEXT, [{"path": "length"}]),
        (ORDER, [{"quote": "Ada"}]),
        (ORDER, [{"path": "lines.2.name"}]),
        (ORDER, [{"path": "lines.0"}, {"path": "lines.0.name"}]),
        (ORDER, [{"path": "payer.name"}]),
    ],
)
def test_faults_that_are_not_each_in_one_small_place_are_not_mended(output, faults):
    assert not mend(output, faults, "{}")


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("Keep this one. Drop. Keep that one.", "Keep this one. Keep that one."),
        ("Drop. Keep all of this one.", "Keep all of this one."),
        ("- Keep this one\n- Drop.\n- Keep that one", "- Keep this one\n- Keep that one"),
        ("1. Keep all of this one\n2. Drop.", "1. Keep all of this one"),
        ("Drop.\nKeep all of this one", "Keep all of this one"),
    ],
)
def test_a_part_that_goes_leaves_no_gap(text, left):
    assert mend(text, [{"quote": "Drop.", "optional": True}], {"1": "<remove>"}).output == left


def test_a_quote_with_a_space_at_its_end_joins_no_words():
    fault = {"quote": "very ", "optional": True}
    assert mend("It is very fast indeed.", [fault], {"1": ""}).output == "It is fast indeed."


def test_any_set_of_items_can_be_replaced_or_taken_out_together():
    rng = random.Random(0)
    for _ in range(100):
        items = [f"item {n}" for n in range(14)]
        new = {n: rng.choice(["<remove>", None, "", 0, [n]]) for n in rng.sample(range(14), 4)}
        faults = [{"path": ["items", n], "optional": True} for n in new]
        draft = mend({"items": items}, faults, {f"items.{n}": value for n, value in new.items()})
        wanted = [new.get(n, item) for n, item in enumerate(items)]
        assert draft.output == {"items": [item for item in wanted if item != "<remove>"]}
        assert len(items) == 14


def test_an_actor_that_cannot_mend_is_asked_for_a_whole_repair():
    def strategy(tree):
        return [Move(parent=tree.latest, mend=True) if tree else Move()]

    graph = create_reflexion(lambda b: b.feedback[-16:] or TEXT, length_is_wrong, strategy=strategy)
    result = Result.load(graph.invoke({"task": "Write it."})["result"])
    assert (result.output, kind_of(result.best)) == ("It is 60 m long.", "repair")


@pytest.mark.parametrize("refuses", [False, True])
def test_a_server_is_asked_to_enforce_the_form_unless_it_refuses(refuses):
    refusal = [Fail(400, "response_format is not supported")] * refuses
    with OpenAIServer([TEXT, *refusal, '{"1": "It is 60 m long."}']) as server:
        graph = create_reflexion(resolve_model("vllm:m", base_url=server.url), length_is_wrong)
        assert graph.invoke({"task": "Write it."})["result"]["passed"]
    assert server.requests[1]["response_format"]["json_schema"]["schema"]["required"] == ["1"]
    assert ("response_format" in server.requests[-1]) is not refuses
