"""The middleware beside other middleware, in both orders."""

import pytest
from langchain.agents import create_agent
from langchain.agents import middleware as built_in
from langchain.agents.middleware import AgentMiddleware
from langchain_core.decisions import BaseDecisionModel, ClassifierResponse
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from reflexion_graph import Budget, Outage, ReflexionMiddleware
from reflexion_graph.evaluators import Person
from reflexion_graph.middleware import best_draft
from reflexion_graph.testing import ScriptedModel
from tests.support.agents import calls, hint, look_up, texts
from tests.support.parts import THREAD, calling, outputs, scoring


@pytest.fixture(params=["ours first", "ours last"])
def beside(request):
    def beside(other, model, evaluator, reflector=hint, **options):
        pair = [ReflexionMiddleware(evaluator, reflector, **options), other]
        middleware = pair if request.param == "ours first" else pair[::-1]
        return create_agent(model, [look_up], middleware=middleware, checkpointer=InMemorySaver())

    return beside


class Classifier(BaseDecisionModel):
    """Finds no call risky, and takes the only route."""

    model: str = "scripted"

    @property
    def _provider(self):
        return "scripted"

    def _classify(self, state, questions):
        route = {"type": "choice", "choice": "only", "probabilities": {"only": 1}, "confidence": 1}
        answers = {"model_route": route, "is_risky": {"type": "noul", "noul": 0}}
        return ClassifierResponse(
            model=self.model, answers={id_: answers[id_] for id_ in questions}
        )


class Selector(ScriptedModel):
    def with_structured_output(self, schema, **options):
        return self | (lambda reply: {"tools": ["look_up"]})


def always(reply):
    return ScriptedModel(lambda prompt: reply)


BUILT_IN = {
    "AutoModeMiddleware": lambda m: {"tools": ["look_up"], "classifier": Classifier()},
    "ContextEditingMiddleware": lambda m: {
        "edits": [built_in.ClearToolUsesEdit(trigger=1, keep=1)]
    },
    "FilesystemFileSearchMiddleware": lambda m: {"root_path": "."},
    "HumanInTheLoopMiddleware": lambda m: {"interrupt_on": {"look_up": True}},
    "LLMToolEmulator": lambda m: {"model": always("an entry")},
    "LLMToolSelectorMiddleware": lambda m: {"model": Selector(lambda prompt: "")},
    "ModelCallLimitMiddleware": lambda m: {"run_limit": 4, "exit_behavior": "error"},
    "ModelFallbackMiddleware": lambda m: {"first_model": always("never asked")},
    "ModelRefusalMiddleware": lambda m: {},
    "ModelRetryMiddleware": lambda m: {},
    "ModelRouterMiddleware": lambda m: {
        "choices": {"only": built_in.ModelChoice(m, "Anything.")},
        "instructions": "Choose.",
        "classifier": Classifier(),
    },
    "PIIMiddleware": lambda m: {
        "pii_type": "email",
        "apply_to_output": True,
        "apply_to_tool_results": True,
    },
    "ProviderToolSearchMiddleware": lambda m: {},
    "ShellToolMiddleware": lambda m: {},
    "SummarizationMiddleware": lambda m: {
        "model": always("So far."),
        "trigger": ("messages", 4),
        "keep": ("messages", 2),
    },
    "TodoListMiddleware": lambda m: {},
    "ToolCallLimitMiddleware": lambda m: {"run_limit": 2, "exit_behavior": "error"},
    "ToolErrorMiddleware": lambda m: {"on_error": lambda error, request: "failed"},
    "ToolRetryMiddleware": lambda m: {},
    "ToolSearchMiddleware": lambda m: {"searchable_tools": []},
}


def test_the_list_has_only_built_in_middleware_and_all_that_there_was():
    names = [name for name in built_in.__all__ if name.endswith(("Middleware", "Emulator"))]
    assert BUILT_IN.keys() <= set(names)
    if new := set(names) - {"AgentMiddleware", *BUILT_IN}:
        pytest.skip(f"this release of LangChain also has {sorted(new)}")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainBetaWarning")
@pytest.mark.parametrize("name", BUILT_IN)
def test_it_works_beside_each_built_in_middleware(chat, beside, name):
    script = [calling("look_up", word="cat"), "draft 1", calling("look_up", word="dog"), "draft 2"]
    model = ScriptedModel(script)
    agent = beside(getattr(built_in, name)(**BUILT_IN[name](model)), model, scoring(0, 1))
    state = chat(agent, "Write it.", THREAD)
    while "__interrupt__" in state:
        state = chat(agent, Command(resume={"decisions": [{"type": "approve"}]}), THREAD)
    result = state["result"]
    assert (outputs(result), result["passed"]) == (["draft 1", "draft 2"], True)
    assert [text for text in texts(state) if "draft" in text or "hint" in text] == ["draft 2"]
    assert texts(state)[-1] == "draft 2"
    steps = result["attempts"][1]["steps"]
    assert [step["action"][18:21] for step in steps] == ["cat", "dog"]
    assert all("entry" in step["observation"] for step in steps)
    assert [message.type for message in model.requests[3]][-4:] == ["ai", "human", "ai", "tool"]
    assert "hint 1" in model.requests[3][-3].text


class Redacts(AgentMiddleware):
    """It edits the request, and leaves the thread as it is."""

    def wrap_model_call(self, request, handler):
        edited = [
            m.model_copy(update={"content": m.text.replace("kim@", "")}) for m in request.messages
        ]
        return handler(request.override(messages=edited))

    async def awrap_model_call(self, request, handler):
        return await self.wrap_model_call(request, handler)


@pytest.mark.parametrize("pauses", [False, True])
@pytest.mark.parametrize("pii", [True, False])
def test_the_evaluator_and_the_reflector_see_no_more_than_the_model(chat, beside, pii, pauses):
    tasks = []

    def evaluator(task, draft):
        tasks.append((task.prompt, task.messages, draft.steps))
        return draft == "draft 2"

    evaluator.pauses = pauses
    redactor = built_in.PIIMiddleware("email", apply_to_tool_results=True) if pii else Redacts()
    model = ScriptedModel([calling("look_up", word="cat"), "draft 1", "why", "draft 2"])
    state = chat(beside(redactor, model, evaluator, None), "I am kim@example.com.", THREAD)
    assert (len(tasks), state["result"]["passed"]) == (2, True)
    assert "I am" in tasks[0][0]
    assert "kim@" not in str([tasks, model.prompts])


@pytest.mark.parametrize("way", ["passed", "best", "person", "limit"])
def test_the_answer_goes_through_other_middlewares_output_checks(chat, way):
    check = ReflexionMiddleware(
        Person()
        if way == "person"
        else lambda task, draft: way == "passed" or 0.5 * ("kim" in draft),
        hint,
        budget=Budget(attempts=2),
        on_fail=best_draft,
    )
    middleware = [
        built_in.PIIMiddleware("email", apply_to_output=True),
        built_in.ModelCallLimitMiddleware(run_limit=1 if way == "limit" else 9),
        check,
    ]
    model = ScriptedModel(["Ask kim@example.com", "worse"])
    agent = create_agent(model, middleware=middleware, checkpointer=InMemorySaver())
    state = chat(agent, "Who?", THREAD)
    state = chat(agent, Command(resume="pass"), THREAD) if way == "person" else state
    assert texts(state) == ["Who?", "Ask [REDACTED_EMAIL]"]


@pytest.mark.parametrize(
    ("other", "script"),
    [
        (lambda: built_in.ModelCallLimitMiddleware(run_limit=1), []),
        (lambda: built_in.ModelRetryMiddleware(max_retries=0), [KeyError("lost")]),
        (
            lambda: built_in.ToolCallLimitMiddleware(run_limit=1, exit_behavior="end"),
            [calls(("look_up", {"word": "a"}), ("look_up", {"word": "b"}))],
        ),
    ],
)
def test_another_middlewares_notice_is_no_attempt_and_the_best_answer_stands(
    chat, beside, other, script
):
    model, judged = ScriptedModel(["draft 1", *script]), []
    state = chat(
        beside(other(), model, lambda t, d: judged.append(d.text) or 0.5, on_fail=best_draft),
        "Go.",
        THREAD,
    )
    assert judged == outputs(state["result"]) == ["draft 1"]
    assert [m.text for m in state["messages"] if m.type == "ai" and m.text] == ["draft 1"]
    assert len(model.requests) == 1 + len(script)


@pytest.mark.parametrize("on_fail", [None, "Try later."])
def test_a_notice_with_no_attempt_before_it_is_not_a_pass(chat, beside, on_fail):
    retry, model = built_in.ModelRetryMiddleware(max_retries=0), ScriptedModel([KeyError("lost")])
    state = chat(beside(retry, model, lambda task, draft: True, on_fail=on_fail), "Go.", THREAD)
    _, reply = state["messages"]
    assert reply.text.startswith(on_fail or "Model call failed")
    assert (reply.response_metadata["reflexion"]["passed"], state["result"]["attempts"]) == (
        None,
        [],
    )


def test_a_retry_of_the_model_does_not_repeat_the_reflection(chat, beside):
    retry = built_in.ModelRetryMiddleware(initial_delay=0, jitter=False)
    model = ScriptedModel(["draft 1", "my hint", KeyError("lost"), "draft 2"])
    result = chat(beside(retry, model, scoring(0, 1), None, strategy="reflexion"), "Go.", THREAD)[
        "result"
    ]
    assert (result["output"], result["usage"]["by_role"]["reflector"]["calls"]) == ("draft 2", 1)
    assert "my hint" in model.prompts[3]


@pytest.mark.parametrize("fallback", [False, True])
def test_an_evaluators_outage_is_not_taken_for_the_models(chat, beside, fallback):
    def evaluator(task, draft):
        raise Outage("the judge is down")

    model = ScriptedModel(lambda prompt: "draft 1")
    other = built_in.ModelFallbackMiddleware(model) if fallback else built_in.ModelRetryMiddleware()
    with pytest.raises(Outage, match="judge is down"):
        chat(beside(other, model, evaluator), "Go.", THREAD)
    assert len(model.requests) == 1


@pytest.mark.slow
def test_checked_subagents_run_in_parallel_under_a_checked_parent(chat):
    deepagents = pytest.importorskip("deepagents")

    def check():
        return [ReflexionMiddleware(lambda task, draft: "good" in draft, hint)]

    worker = ScriptedModel(lambda prompt: "good part" if "hint" in prompt else "bad part")
    subagent = {"name": "w", "description": "w", "system_prompt": "w", "model": worker}
    jobs = calls(*[("task", {"description": f"job {n}", "subagent_type": "w"}) for n in (1, 2)])
    agent = deepagents.create_deep_agent(
        ScriptedModel([jobs, "good whole"]),
        subagents=[subagent | {"tools": [], "middleware": check()}],
        middleware=check(),
    )
    state = chat(agent)
    assert texts(state) == ["Write it.", "", "good part", "good part", "good whole"]
    assert (outputs(state["result"]), state["result"]["usage"]["calls"]) == (["good whole"], 6)


@pytest.mark.parametrize(
    "script", [["draft 2"], [calling("look_up", word="a"), "draft 1", "draft 2"]]
)
def test_a_call_limit_counts_the_models_calls_and_not_the_reply(chat, beside, script):
    limit = built_in.ModelCallLimitMiddleware(run_limit=len(script), exit_behavior="error")
    agent = beside(limit, ScriptedModel([*script]), scoring(0, 1))
    assert texts(chat(agent, "Go.", THREAD))[-1] == "draft 2"
    assert agent.get_state(THREAD).values["thread_model_call_count"] == len(script)


def test_a_hook_at_the_end_of_the_turn_runs_once_and_sees_the_answer(chat, beside):
    seen = []
    logs = built_in.after_agent(lambda state, runtime: seen.append(texts(state)), name="logs")
    chat(beside(logs, ScriptedModel(["draft 1", "draft 2"]), scoring(0, 1)), "Go.", THREAD)
    assert seen == [["Go.", "draft 2"]]


def test_a_custom_limit_cannot_keep_a_passed_answer_back(chat, beside):
    model = ScriptedModel(["draft 1"])

    @built_in.before_model(can_jump_to=["end"])
    def one_call(state, runtime):
        return {"messages": [AIMessage("Enough.")], "jump_to": "end"} if model.requests else None

    assert texts(chat(beside(one_call, model, scoring(1)), "Go.", THREAD)) == ["Go.", "draft 1"]


def test_an_answer_that_inner_middleware_takes_from_a_cache_is_judged():
    cache = built_in.wrap_model_call(lambda request, handler: AIMessage("draft 1"), name="cache")
    check = ReflexionMiddleware(scoring(0), strategy="once", on_fail="No.")
    agent = create_agent(ScriptedModel([]), middleware=[check, cache])
    assert texts(agent.invoke({"messages": "Go."})) == ["Go.", "No."]


def test_outer_middleware_that_rewrites_or_retries_replies_gets_the_answer():
    @built_in.wrap_model_call
    def signs(request, handler):
        reply = handler(request).result[0].text or handler(request).result[0].text
        return AIMessage(f"{reply} (Bot)")

    model = ScriptedModel(["draft 1", "draft 2"])
    agent = create_agent(model, middleware=[signs, ReflexionMiddleware(scoring(0, 1), hint)])
    assert texts(agent.invoke({"messages": "Go."})) == ["Go.", "draft 2 (Bot)"]
