import pytest
from langchain_openai import ChatOpenAI

from reflexion_graph import Budget, PythonTests, create_reflexion
from reflexion_graph.errors import InputError, ModelOutage
from reflexion_graph.models import resolve_model
from reflexion_graph.models.served import ServedChatModel
from reflexion_graph.reflexicoder import ReflexiCoder
from reflexion_graph.reflexicoder.trajectory import trajectory_grammar
from reflexion_graph.testing import ScriptedModel
from tests.support.openai_server import Fail, OpenAIServer, Say
from tests.support.trajectories import CHECKS, RIGHT, WRONG, answer, trajectory

TASK = {"prompt": "Write add.", "checks": CHECKS}


def outputs(result):
    return [attempt["output"].strip() for attempt in result["attempts"]]


def served(server, name="coder", **options):
    return ReflexiCoder(resolve_model(f"vllm:{name}", base_url=server.url), **options)


def test_with_no_evaluator_it_takes_one_call_and_stands_by_the_last_answer(run):
    model = ScriptedModel([trajectory(WRONG, RIGHT)])
    result = run(create_reflexion(ReflexiCoder(model)), "Write add.")
    assert (result["output"], result["passed"]) == (f"{RIGHT}\n", None)
    first, second = result["attempts"]
    assert (first["reasoning"], second["parent"]) == ("Plan.", first["id"])
    assert first["reflection"] == "STATUS: BUG_DETECTED\nThe sign is wrong."
    [[system, question]] = model.requests
    assert "<reflection>" in system.text and question.text == "Write add."


def test_a_rewrite_that_is_worse_is_not_returned(run):
    graph = create_reflexion(ReflexiCoder(ScriptedModel([trajectory(RIGHT, WRONG)])), PythonTests())
    result = run(graph, TASK)
    assert [attempt["verdict"]["passed"] for attempt in result["attempts"]] == [True, False]
    assert result["output"].strip() == RIGHT


def test_the_outer_loop_goes_on_without_the_claim_that_was_disproved(run):
    sure = trajectory(WRONG, WRONG, note="STATUS: OPTIMIZATION_ONLY\nIt is flawless.")
    model = ScriptedModel([sure, trajectory(RIGHT, RIGHT)])
    result = run(
        create_reflexion(
            ReflexiCoder(model), PythonTests(), lambda t, a: "Hm.", strategy="reflexion"
        ),
        TASK,
    )
    assert result["passed"] and result["best_id"] == "2"
    assert "actual: -1" in model.prompts[1] and "flawless" not in model.prompts[1]


def test_answers_and_reflections_are_streamed():
    graph = create_reflexion(ReflexiCoder(ScriptedModel([trajectory(WRONG, RIGHT)])))
    events = graph.stream({"task": "Write add."}, stream_mode="custom")
    seen = [(e["type"], e["attempt"]) for e in events if e["type"] in ("drafted", "reflected")]
    assert seen == [("drafted", "1"), ("reflected", "1"), ("drafted", "1.1")]


@pytest.mark.parametrize("reply", [trajectory(RIGHT, WRONG), f"Sure:\n```python\n{RIGHT}\n```"])
def test_single_mode_sends_no_system_prompt_and_takes_one_answer(run, reply):
    model = ScriptedModel([reply])
    result = run(create_reflexion(ReflexiCoder(model, mode="single"), PythonTests()), TASK)
    assert outputs(result) == [RIGHT] and result["attempts"][0]["reflection"] is None
    assert [message.type for message in model.requests[0]] == ["human"]


@pytest.mark.parametrize(
    "line",
    [
        Say(trajectory(WRONG, RIGHT, think="\n\n"), reasoning="Plan."),
        Say(trajectory(WRONG, RIGHT, think=""), "Plan.", reasoning_key="reasoning_content"),
        Say(trajectory(WRONG, RIGHT, think="Plan.\n</think>\n")),
        Say(None, reasoning=trajectory(WRONG, RIGHT, think="Plan.\n")),
        Say(trajectory(WRONG, RIGHT, "def add(a, b):")[:-16], finish="length"),
    ],
    ids=["vllm", "llama.cpp", "opened by the template", "never closed", "cut off"],
)
def test_every_complete_answer_is_salvaged_from_a_server(run, line):
    with OpenAIServer([line]) as server:
        result = run(create_reflexion(served(server)), "Write add.")
    assert outputs(result) == [WRONG, RIGHT]
    assert result["attempts"][0]["reasoning"] == "Plan."
    assert result["usage"]["output_tokens"] > 0


@pytest.mark.parametrize(
    "line",
    [Say(None, "Hm", finish="length"), Say("<answer>\n```python\ndef add(a,", finish="length")],
)
def test_a_reply_cut_off_before_any_answer_says_so(run, line):
    with OpenAIServer([line]) as server:
        graph = create_reflexion(served(server), PythonTests(), budget=Budget(attempts=1))
        assert run(graph, TASK)["attempts"][0]["verdict"]["status"] == "cut_off"


def test_the_grammar_goes_to_either_server_and_fits_the_budget(run):
    own = {"chat_template_kwargs": {"enable_thinking": False}}
    with OpenAIServer([trajectory(WRONG, RIGHT)]) as server:
        model = ServedChatModel(model="coder", base_url=server.url, extra_body=own)
        run(create_reflexion(ReflexiCoder(model, enforce=True), budget=Budget(attempts=3)))
    [request] = server.requests
    assert request["structured_outputs"] == {"grammar": trajectory_grammar(3)}
    assert request["grammar"] == trajectory_grammar(3) != trajectory_grammar(5)
    assert request["chat_template_kwargs"] == {"enable_thinking": False}
    assert model.extra_body.keys() == {"chat_template_kwargs"}


def test_a_server_that_ignores_the_grammar_is_reported(run):
    with OpenAIServer([answer(RIGHT)]) as server, pytest.warns(match="did not enforce"):
        assert outputs(run(create_reflexion(served(server, enforce=True)))) == [RIGHT]


def test_a_server_that_refuses_the_grammar_is_an_outage(run):
    refusal = Fail(400, "Invalid grammar specification.")
    with OpenAIServer([refusal]) as server, pytest.raises(ModelOutage, match="Invalid grammar"):
        run(create_reflexion(served(server, enforce=True)))


def test_a_missing_adapter_is_named(run):
    server = OpenAIServer(models=["base", "coder"])
    with server, pytest.raises(ModelOutage, match=r"codr at .* was not found"):
        run(create_reflexion(served(server, "codr")))


def test_mistakes_fail_when_it_is_built():
    with pytest.raises(InputError, match="Did you mean 'multiple'"):
        ReflexiCoder("vllm:coder", mode="multi")
    with pytest.raises(InputError, match="no format to enforce"):
        ReflexiCoder("vllm:coder", mode="single", enforce=True)
    for model in (ScriptedModel([]), ChatOpenAI(model="gpt-4o", api_key="none")):
        with pytest.raises(InputError, match="Only vLLM"):
            ReflexiCoder(model, enforce=True)
