import pytest
from langchain_core.messages import AIMessage, ToolMessage

from reflexion_graph import Brief, Budget, ContextOverflow, Task, create_reflexion
from reflexion_graph.episodes import EpisodeOutcome, ReAct
from reflexion_graph.models import resolve_model
from reflexion_graph.models.meter import estimate_tokens
from reflexion_graph.testing import ScriptedModel
from tests.support.episodes import Corridor, Made, acts, calls
from tests.support.openai_server import Fail, OpenAIServer, Say
from tests.support.parts import using

BRIEF = Brief(task=Task(prompt="Walk."))
CUT = {"response_metadata": {"finish_reason": "length"}}


def play(script, environment=Corridor, **options):
    model = ScriptedModel(script)
    return ReAct(model, environment, **options)(BRIEF)[0], model


def add(a: int, b: int):
    """Add two numbers."""
    return a + b


class Pages:
    """Each observation is long, and new."""

    def reset(self):
        self.page = 0

    def step(self, action):
        self.page += 1
        return f"page {self.page} " + "word " * 200


def test_the_step_limit_ends_a_trial_after_a_warning():
    draft, model = play(acts("right", "left", "right"), max_steps=3)
    assert (draft.metadata, draft.output) == ({"ending": "step_limit", "reward": 0}, "")
    assert ["next step is the last" in prompt for prompt in model.prompts] == [False, False, True]


def test_a_win_on_the_last_step_is_a_win():
    assert play(acts("right") * 3, max_steps=3)[0].metadata == {"ending": "done", "reward": 1}


def test_a_short_cycle_is_a_repeat():
    draft, _ = play(acts("right", "left") * 3)
    assert (draft.metadata["ending"], draft.metadata["repeated"]) == ("repeated", ["right", "left"])


def test_one_action_is_no_repeat_while_its_result_changes_or_it_earns():
    class Mine(Pages):
        def step(self, action):
            return "Dug.", 0.1, False

    class LateChange(Pages):
        def step(self, action):
            return "x" * 500 + super().step(action)

    for kind in (Mine, LateChange):
        draft, _ = play(acts("dig") * 5, kind, max_steps=5, max_observation=50)
        assert draft.metadata["ending"] == "step_limit"


def test_repeats_can_be_allowed():
    assert (
        play(acts("left") * 5, max_steps=5, max_repeats=None)[0].metadata["ending"] == "step_limit"
    )


def test_what_a_model_imagines_is_neither_run_nor_shown_again():
    made = Made()
    reply = "Thought: On.\nAction: right\nObservation: You won!\nAction: left\nAnswer: done"
    draft, model = play([reply, "Answer: stop"], made.make)
    assert made[0].actions == ["right"]
    assert draft.steps[1].thought == "On."
    assert model.prompts[1].endswith("Thought: On.\nAction: right\n\nObservation: You are at 1.")


@pytest.mark.parametrize(
    ("reply", "note"),
    [
        ("I wonder.\nIt is hard to say.", "had no action"),
        ("", "had no action"),
        (AIMessage("Thought: On.\nAction: rig", **CUT), "cut off"),
        (AIMessage("Answer: The result is", **CUT), "cut off"),
    ],
)
def test_a_reply_with_no_whole_step_costs_a_step_and_gets_a_note(reply, note):
    made = Made()
    draft, model = play([reply, "Answer: stop"], made.make)
    assert (made[0].actions, draft.steps[1].action) == ([], "(no action)")
    assert note in model.requests[1][-1].text


def test_a_whole_action_is_taken_though_the_rambling_after_it_is_cut_off():
    draft, _ = play([AIMessage("Action: right\nAnd then I", **CUT), "Answer: stop"])
    assert draft.steps[1].observation == "You are at 1."


def test_an_environment_can_decline_answers():
    class Game(Corridor):
        takes_answer = False

    draft, model = play(["Answer: I won", *acts("right") * 3], Game)
    assert draft.metadata["reward"] == 1
    assert "Answer:" not in model.prompts[0]


def test_an_environment_can_be_played_through_tool_calls():
    right = calls(("act", {"action": "right"}))
    draft, _ = play([calls(("jump", {})), right, right, right], tool_calls=True)
    assert [step.action for step in draft.steps] == ["(start)", "jump[{}]", *["right"] * 3]
    assert 'The only tool is "act"' in draft.steps[1].observation
    assert draft.metadata["reward"] == 1


def test_every_call_of_a_reply_gets_its_result():
    broken = [{"name": "add", "args": "{oops", "id": "bad", "error": None}]
    pair = ("add", {"a": 1, "b": 2}), ("add", {"a": 3, "b": 4})
    draft, model = play([calls(*pair, text="Both.", invalid_tool_calls=broken), "10"], [add])
    results = [(m.tool_call_id, m.text) for m in model.requests[1] if isinstance(m, ToolMessage)]
    assert results[:2] == [("id0", "3"), ("id1", "7")]
    assert results[2][0] == "bad"
    assert [(s.thought, s.action) for s in draft.steps] == [
        ("Both.", 'add[{"a": 1, "b": 2}]'),
        ("", 'add[{"a": 3, "b": 4}]'),
        ("", "Answer: 10"),
    ]


def test_calls_beyond_the_step_limit_are_not_made():
    draft, _ = play([calls(*(("add", {"a": n, "b": 0}) for n in range(9)))], [add], max_steps=2)
    assert [step.observation for step in draft.steps] == ["0", "1"]


@pytest.mark.parametrize(
    ("reply", "observation"),
    [
        ('<tool_call>{"name": "add", "arguments": {"a": 1}}</tool_call>', "could not be read"),
        ("<tool_call>add 1 2</tool_call>", "could not be read"),
        (calls(("add", {"a": 1, "b": 2}), **CUT), "cut off"),
        ("", "called no tool"),
    ],
)
def test_a_call_left_as_text_or_broken_is_not_taken_for_the_answer(reply, observation):
    draft, _ = play([reply, "3"], [add])
    assert observation in draft.steps[0].observation
    assert (len(draft.steps), draft.output) == (2, "3")


def test_the_steps_stop_when_the_tokens_are_used(run):
    model = ScriptedModel(lambda prompt: using("Action: next", 1000))
    budget = Budget(tokens=5000)
    result = run(create_reflexion(ReAct(model, Pages), EpisodeOutcome(), budget=budget))
    assert result["stop_reason"] == result["attempts"][0]["verdict"]["status"] == "tokens"
    assert 3 <= len(model.requests) <= 5


def test_a_long_observation_is_cut():
    draft, model = play([*acts("next"), "Answer: x"], Pages, max_observation=100)
    assert "characters cut" in draft.steps[0].observation
    assert len(model.requests[1][-1].text) < 160


def test_old_steps_are_folded_to_stay_within_the_context():
    draft, model = play(acts("next") * 30, Pages, max_steps=30, context_tokens=2000)
    assert max(map(estimate_tokens, model.requests)) <= 2000
    assert all(text in model.prompts[-1] for text in ("Walk.", "next -> page 1 ", "page 29 word"))
    assert all(len(step.observation) > 1000 for step in draft.steps)


@pytest.mark.slow
def test_a_server_with_a_small_context_gets_whole_tool_exchanges():
    pages = Pages()
    pages.reset()

    def read():
        return pages.step("next")

    def answer(prompt):
        if len(prompt) > 4000:
            return Fail(400, "This model's maximum context length is 1000 tokens.")
        return "Done." if pages.page == 8 else Say(None, tool_calls=[("read", {})])

    with OpenAIServer(answer) as server:
        draft = ReAct(resolve_model("vllm:m", base_url=server.url), [read])(BRIEF)[0]
    assert (draft.output, len(draft.steps)) == ("Done.", 9)
    assert "read[] -> page 1 " in server.prompts[-1]
    for request in server.requests:
        roles = [message["role"] for message in request["messages"]]
        assert roles == ["system", "user"] + ["assistant", "tool"] * (len(roles) // 2 - 1)
        assert request["tools"][0]["function"]["name"] == "read"


def test_a_task_that_can_never_fit_is_an_outage():
    with pytest.raises(ContextOverflow):
        play(lambda prompt: ContextOverflow("too long"))


def test_a_served_model_is_stopped_before_the_observation_unless_that_stops_its_reasoning():
    script = ["Action: right", Say(None, reasoning="Action: right"), *acts("right", "right")]
    with OpenAIServer(script) as server:
        draft = ReAct(resolve_model("vllm:m", base_url=server.url), Corridor)(BRIEF)[0]
    assert [r.get("stop") for r in server.requests] == [["\nObservation:"]] * 2 + [None] * 2
    assert (draft.metadata["reward"], len(draft.steps)) == (1, 4)
