import pytest
from langchain_core.messages import AIMessage

from reflexion_graph import EvaluatorError, InputError, Outage, PythonTests, create_reflexion
from reflexion_graph.dual import run_sync
from reflexion_graph.testing import ScriptedModel
from reflexion_graph.types import Task
from tests.support.generated import PROMPT, SOUND, program
from tests.support.grading import shared_sandbox


def written(generate, **task):
    return run_sync(PythonTests(None, generate).prepare(Task(prompt=PROMPT, **task)))


def graph_of(generate):
    return create_reflexion(lambda b: program("2 * x"), PythonTests(shared_sandbox(), generate))


def test_a_model_is_asked_once_before_any_draft_and_its_tokens_count(run):
    model = ScriptedModel(["\n".join(SOUND)])
    result = run(graph_of(model), {"prompt": PROMPT, "checks": "assert double(9) == 18"})
    (request,) = model.prompts
    assert PROMPT in request and "double(9) == 18" in request and "2 * x" not in request
    assert result["usage"]["by_role"]["evaluator"]["total_tokens"] == len(request.split()) + 8


@pytest.mark.parametrize(
    "reply",
    [
        "Here:\n```python\nassert double(2) == 4  # ok\nassert double(3) == 6\n```\nWe assert it.",
        "<think>\nassert double(1)==9\n</think>\n1. `assert double(2) == 4`\n- assert double(3)==6",
        "def test_it():\r\n    assert double(2) == 4\r\n    assert double(3) == 6\r\n",
        "assert double(2) == 4\nassert double([1, ==\nassert double(3) == 6",
        AIMessage(
            "assert double(2) == 4\nassert double(3) == 6\nassert double(60) == 12",
            response_metadata={"finish_reason": "length"},
        ),
    ],
)
def test_the_asserts_are_found_in_any_reply(reply):
    assert written(ScriptedModel([reply])).generated_checks == SOUND
    assert written(ScriptedModel([reply]).with_retry()).generated_checks == SOUND


def test_a_coroutine_function_writes_tests(run):
    async def generate(task):
        return tuple(SOUND)

    assert run(graph_of(generate), PROMPT)["score"] == 1


@pytest.mark.parametrize("nothing", [None, [], "I cannot.", ["assert ("]])
def test_nothing_usable_does_not_fail_the_run(nothing):
    graph = graph_of(lambda task: nothing)
    assert graph.invoke({"task": PROMPT})["result"]["stop_reason"] == "unchecked"
    assert graph.invoke({"task": {"prompt": PROMPT, "checks": SOUND}})["result"]["passed"]


def test_none_are_written_for_a_script_or_a_task_that_brings_its_own():
    model = ScriptedModel([])
    assert written(model, checks=[{"stdin": "2", "stdout": "4"}]).generated_checks == []
    assert written(model, generated_checks=SOUND).generated_checks == SOUND


def test_an_outage_is_not_an_empty_list_of_tests(no_backoff):
    def generate(task):
        raise Outage("down")

    with pytest.raises(Outage):
        graph_of(generate).invoke({"task": PROMPT})


def test_a_generator_of_the_wrong_kind_is_named():
    with pytest.raises(InputError, match="test generator"):
        PythonTests(generate=True)
    with pytest.raises(EvaluatorError, match=r"test generator .* returned \[7\]"):
        written(lambda task: [7])
