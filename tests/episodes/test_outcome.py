import pytest

from reflexion_graph import Budget, Draft, EvaluatorError, InputError, create_reflexion
from reflexion_graph.episodes import EpisodeOutcome, ReAct
from reflexion_graph.evaluators import ExactMatch
from reflexion_graph.testing import ScriptedModel


def ended(ending, reward=None, output=""):
    return Draft(output=output, metadata={"ending": ending, "reward": reward})


@pytest.mark.parametrize(
    ("draft", "goal", "passed", "score", "status", "said"),
    [
        (ended("done", 1), 1, True, 1, None, ""),
        (ended("done", 0.7 + 0.1), 0.8, True, 1, None, ""),
        (ended("step_limit", 5), 4, True, 1, None, ""),
        (ended("done", -12), -15, True, 1, None, ""),
        (ended("done", -18), -15, False, 0.25, "low_reward", "reward of -18"),
        (ended("done", -3), 1, False, 0, "low_reward", "where success is 1"),
        (ended("answered", 0, "I won"), 1, False, 0, "low_reward", "reward of 0"),
        (ended("step_limit", 1), 4, False, 0.25, "step_limit", "All the steps"),
        (ended("truncated"), 1, False, 0, "truncated", "environment stopped"),
        (ended("tokens"), 1, False, 0, "tokens", "token budget"),
    ],
)
def test_the_reward_and_the_ending_make_the_verdict(draft, goal, passed, score, status, said):
    verdict = EpisodeOutcome(goal=goal)("Go.", draft)
    assert (verdict.passed, verdict.score, verdict.status) == (passed, score, status)
    assert verdict.basis == "environment"
    assert said in verdict.feedback


def test_an_evaluator_judges_the_answer_of_a_finished_trial_only():
    outcome = EpisodeOutcome(ExactMatch("Paris"))
    assert outcome("Where?", ended("answered", 0, "paris")).passed
    assert outcome("Where?", ended("done", 1, "Lyon")).passed is False
    assert EpisodeOutcome(lambda task, draft: True)("Where?", ended("step_limit")).passed is False


def test_an_unchecked_answer_is_no_pass_but_beats_an_unfinished_trial(run):
    def look():
        return "nothing"

    model = ScriptedModel(["Action: look", "Answer sooner.", "Answer: Paris"])
    actor = ReAct(model, [look], max_steps=1, tool_calls=False)
    result = run(create_reflexion(actor, EpisodeOutcome(), budget=Budget(attempts=3)))
    assert (result["output"], result["passed"]) == ("Paris", None)
    assert result["stop_reason"] == "unchecked"


def test_a_draft_that_is_no_episode_is_refused():
    with pytest.raises(EvaluatorError, match="ReAct"):
        EpisodeOutcome()("Go.", "text")


@pytest.mark.parametrize("goal", [float("nan"), "1", None])
def test_a_goal_must_be_a_number(goal):
    with pytest.raises(InputError, match="goal"):
        EpisodeOutcome(goal=goal)


def test_it_is_deterministic_only_if_the_answers_evaluator_is():
    answers = (None, ExactMatch("Paris"), lambda task, draft: True)
    assert [EpisodeOutcome(answer).deterministic for answer in answers] == [True, True, False]
