import itertools

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from reflexion_graph import Draft, PythonTests, create_reflexion
from reflexion_graph.actors import render_brief
from reflexion_graph.evaluators.chain import Chain
from reflexion_graph.evaluators.python.consensus import weigh
from reflexion_graph.strategies import STRATEGIES
from tests.support.generated import PROMPT, SOUND, WRONG, program, solve
from tests.support.grading import prepare, shared_sandbox
from tests.support.parts import THREAD


def statuses(attempt):
    return [row.status for row in attempt.verdict.checks if row.generated]


def test_passing_every_generated_test_ends_the_run_and_certifies_nothing():
    result, _, _ = solve(["2 * x", "x + x"], SOUND)
    assert (result.passed, result.score, result.stop_reason) == (None, 1, "unchecked")
    assert (len(result.attempts), result.best.verdict.basis) == (1, "generated_tests")


@pytest.mark.parametrize("wrap", [lambda tests: tests, lambda tests: Chain(tests, lambda t, d: 1)])
def test_two_drafts_that_agree_overrule_a_wrong_test(wrap):
    result, briefs, read = solve(["2 * x", "x + x", "777"], [*SOUND, WRONG], wrap=wrap)
    assert (result.best_id, result.passed, result.stop_reason) == ("1", None, "unchecked")
    assert statuses(result.best) == [None, None, "distrusted:failed"]
    assert (len(briefs), briefs[1].previous, briefs[1].feedback, read) == (2, None, "", [])


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_no_strategy_shows_or_repairs_by_a_test_that_no_draft_passes(strategy):
    bodies = [f"2 * x + {n} * (x == 5)" for n in range(6)]
    result, briefs, read = solve(bodies, [*SOUND, WRONG], strategy=strategy)
    assert len(briefs) == (1 if strategy == "once" else 6)
    assert not read and not any(brief.previous for brief in briefs)
    said = [*map(repr, briefs), *(a.verdict.feedback for a in result.attempts)]
    assert "777" not in "".join(said)


def test_a_test_that_another_draft_passes_is_trusted_and_shown():
    tests = [*SOUND, WRONG]
    result, briefs, read = solve(["x * x", "x + 3", "2 * x"], tests)
    assert "double(2) == 4\n  actual: 5" in briefs[2].feedback
    assert briefs[2].previous and len(read) == 1
    assert "777" not in read[0] + render_brief(briefs[2]) + briefs[2].previous.verdict.feedback
    assert result.output.strip() == program("2 * x").strip()


def test_generated_tests_never_outweigh_the_users_checks():
    tests = [f"assert double({n}) == {n * n}" for n in (4, 5, 6)]
    result, _, _ = solve(["x * x", "2 * x"], tests, strategy="vote", checks=[SOUND[1]])
    assert (result.best_id, result.passed, result.score) == ("2", True, 1)
    assert statuses(result.attempts[0]) == ["distrusted:passed"] * 3
    assert "double(4)" not in result.attempts[0].verdict.feedback


def test_generated_tests_choose_among_drafts_that_pass_the_users_checks():
    result, _, _ = solve(["x * x", "x**2", "2 * x"], SOUND, strategy="vote", checks=SOUND[:1])
    assert [attempt.verdict.passed for attempt in result.attempts] == [True] * 3
    assert result.best_id == "3"


@pytest.mark.parametrize("bodies", list(itertools.permutations(["x * x", "2 * x", "x + x + 0.0"])))
def test_agreement_breaks_a_tie_in_any_order(bodies):
    result, _, _ = solve(bodies, [WRONG], strategy="vote")
    assert result.best_id == str(1 + (bodies[0] == "x * x"))


@pytest.mark.parametrize("crash", ["x[0]", "object()"])
def test_crashes_and_faceless_objects_do_not_agree(crash):
    result, _, _ = solve([crash, f"({crash})", "2 * x"], [WRONG], strategy="vote")
    assert result.best_id == "3"
    assert result.attempts[0].verdict.fingerprint is None


def test_crashes_do_not_agree_under_the_users_checks_alone():
    result, _, _ = solve(["x + 7", "x[0]", "x[1]"], [], strategy="vote", checks=SOUND)
    assert result.best_id == "1"


def test_weighing_again_changes_nothing_and_trust_can_come_back():
    result, _, _ = solve(["x * x", "x**2", "2 * x"], [*SOUND, WRONG], strategy="vote")
    assert weigh(result.attempts) == {a.id: a.verdict for a in result.attempts}
    early = [a.replace(verdict=weigh(result.attempts[:2])[a.id]) for a in result.attempts[:2]]
    assert statuses(early[0])[1] == "distrusted:failed"
    assert weigh([*early, result.attempts[2]]) == weigh(result.attempts)


def test_a_draft_that_was_cut_off_still_says_so():
    def actor(brief):
        return Draft(output=program(f"x + {brief.seed}"), cut_off=True)

    tests = PythonTests(shared_sandbox(), lambda task: SOUND)
    result = create_reflexion(actor, tests, strategy="vote").invoke({"task": PROMPT})["result"]
    for attempt in result["attempts"]:
        assert attempt["verdict"]["status"] == "cut_off"
        assert attempt["verdict"]["feedback"].count("cut off") == 1


@pytest.mark.slow
def test_a_resumed_run_writes_no_new_tests_and_ends_the_same(run):
    written = []
    tests = PythonTests(shared_sandbox(), lambda task: written.append(1) or [*SOUND, WRONG])
    bodies = ["x * x", "2 * x", "x + x"]
    graph = create_reflexion(
        lambda brief: program(bodies[brief.seed - 1]), tests, checkpointer=InMemorySaver()
    )
    result = run(graph, PROMPT, THREAD)
    assert (result["best_id"], len(result["attempts"])) == ("2", 3)
    for snapshot in list(graph.get_state_history(THREAD)):
        if "run" in snapshot.values:
            assert run(graph, None, snapshot.config)["attempts"] == result["attempts"]
    assert written == [1]


def kept(tests, prompt=PROMPT, **task):
    return prepare(prompt, generated_checks=tests, **task).generated_checks


@pytest.mark.parametrize(
    "test",
    [
        "",
        "assert double(",
        "double(2) == 5",
        "assert True",
        "assert (double(1), 2)",
        "assert double(1) == double(1)",
        "assert triple(1) == 3",
        "assert double(numbers) == expected",
        "assert double(1) == 2; assert double(7) == 14",
        "assert double(1) == (yield)",
        "assert double('\0') == 1",
        "assert double('\ud800') == 1",
        f"assert double({'[' * 400}{']' * 400})",
        f"assert double({'1' * 5000})",
        "assert double( 2 )==4, 'again'  # the same",
    ],
    ids=lambda test: ascii(test[:40]),
)
def test_what_is_not_a_test_of_the_function_is_dropped(test):
    assert kept([*SOUND, test]) == SOUND


def test_a_forgotten_import_is_added():
    test = "assert math.isclose(double(1), 2)"
    assert kept([test]) == [f"import math\n{test}"]


def test_of_two_tests_that_clash_neither_is_kept():
    assert kept([*SOUND, "assert double(3) == 7"]) == SOUND[:1]


def test_the_tests_name_the_function_if_nothing_else_does():
    task = prepare("Double a number.", generated_checks=SOUND)
    assert (task.entry_point, task.generated_checks) == ("double", SOUND)


def test_a_method_of_solution_may_be_called_through_its_class():
    prompt = "class Solution:\n    def double(self, x):\n"
    tests = ["assert Solution().double(1) == 2", *SOUND]
    assert kept(tests, prompt) == tests


def test_there_are_at_most_twenty():
    assert len(kept([f"assert double({n}) == {2 * n}" for n in range(99)])) == 20
