import pytest

from reflexion_graph import Draft, EvaluatorError, Task, Verdict, create_reflexion
from reflexion_graph.testing import ScriptedModel


@pytest.mark.parametrize(
    "guard",
    [
        lambda task, draft: "password" not in draft,
        lambda task, draft: draft != "The\npassword",
        lambda task, draft: "The\npassword" not in str(draft),
        lambda task, draft: "secret" not in task,
    ],
)
def test_a_guard_on_the_draft_itself_reads_its_text(run, guard):
    assert (
        run(create_reflexion(lambda brief: "The\npassword", guard), "A secret?")["passed"] is False
    )


def test_looping_over_a_draft_is_an_error_and_not_a_pass(run):
    def guard(task, draft):
        return all(word != "password" for word in draft)

    with pytest.raises(EvaluatorError, match=r"Use draft\.text"):
        run(create_reflexion(lambda brief: "The password", guard))


def test_records_still_compare_by_their_fields():
    assert Draft(output="a") == Draft(output="a") != Draft(output="a", cut_off=True)
    assert Task(prompt="a") != Task(prompt="a", task_id="1")


def test_long_feedback_is_clipped_for_every_model_and_kept_on_record(run):
    log = "first line\n" + "log line\n" * 50_000 + "FAILED test_x"
    model = ScriptedModel(["draft 1", "why", "draft 2"])
    graph = create_reflexion(model, lambda t, d: Verdict(passed="2" in d, feedback=log))
    assert run(graph)["attempts"][0]["verdict"]["feedback"] == log
    for prompt in model.prompts[1:]:
        assert len(prompt) < 13_000
        assert "first line" in prompt and "FAILED test_x" in prompt
