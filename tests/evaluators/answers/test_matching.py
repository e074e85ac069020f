import json

import pytest

from reflexion_graph import Budget, EvaluatorError, InputError, create_reflexion
from reflexion_graph.evaluators import F1, ExactMatch
from reflexion_graph.testing import ScriptedModel


@pytest.mark.parametrize(
    ("expected", "reply", "passed"),
    [
        ("Paris", "It is on the Seine.\nAnswer: paris.", True),
        ("Paris", "Answer: Paris or Lyon", False),
        ("Paris", "Paris is a trap.\nAnswer: Lyon", False),
        (["NYC", "New York"], "new york", True),
        (0, "Answer: 0", True),
        (42.0, "42", True),
        (0.00001, "0.00001", True),
        ("A", "the", False),
        ("A", "", False),
    ],
)
def test_exact_match(expected, reply, passed):
    verdict = ExactMatch(expected)("Say.", reply)
    assert (verdict.passed, verdict.basis) == (passed, "checks")


@pytest.mark.parametrize(
    ("expected", "reply", "score"),
    [
        ("Richard Milhous Nixon", "Richard Nixon", 0.8),
        (["Ford", "Nixon"], "President Nixon", 2 / 3),
        ("New York", "york york york", 0.4),
        ("yes", "yes and no", 0),
        ("the Who", "Who", 1),
    ],
)
def test_f1(expected, reply, score):
    verdict = F1(expected)("Say.", reply)
    assert (verdict.score, verdict.passed) == (pytest.approx(score), score == 1)
    assert F1(expected, threshold=0.8)("Say.", reply).passed == (score >= 0.8)


@pytest.mark.parametrize("kind", [ExactMatch, F1])
def test_the_expected_answer_reaches_no_prompt_and_no_result(run, kind):
    async def key(task):
        return {"q1": "Port Zanzibar"}[task.task_id]

    model = ScriptedModel(["Answer: Port Said", "Think again.", "Answer: Lyon"])
    graph = create_reflexion(model, kind(key), strategy="reflexion", budget=Budget(attempts=2))
    result = run(graph, {"prompt": "Where?", "task_id": "q1"})
    assert result["passed"] is False
    assert '"Answer: "' in model.prompts[0]
    assert '"Port Said", is' in model.prompts[2]
    assert "zanzibar" not in json.dumps([result, model.prompts]).lower()


@pytest.mark.parametrize("evaluator", [ExactMatch(), F1(), ExactMatch(lambda task: None)])
def test_with_no_key_the_commonest_answer_wins_and_nothing_passes(run, evaluator):
    replies = ["", "Answer: Lyon", "Hm.\nAnswer: Paris", "The answer is paris."]
    result = run(create_reflexion(lambda b: replies[b.seed - 1], evaluator, strategy="vote"))
    assert (result["best_id"], result["passed"]) == ("3", None)
    assert result["attempts"][2]["verdict"]["fingerprint"] == "paris"


@pytest.mark.parametrize("expected", ["", [], ["a", None], {"a": 1}, float("nan"), lambda: 1])
def test_an_unusable_key_is_refused(expected):
    with pytest.raises(InputError, match="expected answer"):
        ExactMatch(expected)


def test_a_failed_look_up_ends_the_run_before_any_draft(run):
    model = ScriptedModel([])
    with pytest.raises(EvaluatorError, match="KeyError"):
        run(create_reflexion(model, ExactMatch(lambda task: task.metadata["answer"])))
    assert model.prompts == []


@pytest.mark.parametrize("threshold", [0, 80, float("nan"), "0.5"])
def test_an_unusable_threshold_is_refused(threshold):
    with pytest.raises(InputError, match="threshold"):
        F1("a", threshold=threshold)


@pytest.mark.parametrize("kind", [ExactMatch, F1])
def test_equal_drafts_may_share_a_verdict_unless_a_function_gives_the_key(kind):
    keys = (None, "Paris", lambda task: "Paris")
    assert [kind(key).deterministic for key in keys] == [True, True, False]


@pytest.mark.parametrize("kind", [ExactMatch, F1])
@pytest.mark.parametrize(
    ("key", "reply"),
    [
        ("Oslo", "By a fjord.\n\n✅ **Answer:** Oslo"),
        ("Oslo", "By a fjord.\n### 🎯 Final Answer\n➡️ **Oslo** ✔️"),
        ("Oslo", "By a fjord.\n• Answer: Oslo 🇳🇴 🎉"),
        ("👍", "Answer: 👍"),
        ("x^2", "Answer: x²"),
        ("2 1/2", "Answer: 2½"),
        ("5", "Answer: 5%"),
        ("$5", "Answer: 5"),
        ("H2O", "Answer: H₂O"),
        ("5 km", "Answer: 5 KM"),
        ("Spider-Man", "Answer: spiderman"),
        ("a T-shirt", "Answer: T-shirt"),
    ],
)
def test_decoration_and_notation_do_not_fail_a_right_answer(kind, key, reply):
    assert kind(key)("Say.", reply).passed


@pytest.mark.parametrize("kind", [ExactMatch, F1])
@pytest.mark.parametrize(
    ("key", "answer"),
    [
        ("102", "10²"),
        ("21/2", "2½"),
        ("12", "1;2"),
        ("12", "1 2"),
        ("53", "5*3"),
        ("$5", "5%"),
        ("5%", "5‰"),
        ("6'", '6"'),
        ("5 MW", "5 mW"),
        ("8 GB", "8 Gb"),
        ("-x", "x"),
        ("x-y", "xy"),
        ("B-", "B"),
        ("A, B, C", "B, C"),
        ("1, 2, 3", "3, 2, 1"),
        ("[0, 1)", "(0, 1]"),
        ("A♠", "A♥"),
        ("5 🍎", "5 🍌"),
    ],
)
def test_leniency_passes_no_wrong_answer(kind, key, answer):
    assert kind(key)("Say.", f"Answer: {answer}").passed is False
