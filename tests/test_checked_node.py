import asyncio
import dataclasses
import operator
import threading
from typing import Annotated, Literal

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.runtime import Runtime
from langgraph.types import Command, RetryPolicy, Send, interrupt
from pydantic import BaseModel
from typing_extensions import TypedDict

from reflexion_graph import Budget, Draft, InputError, NotPassed, Verdict, checked
from reflexion_graph.evaluators import Chain, Judge, Person, Schema
from reflexion_graph.middleware import best_draft, for_clients
from reflexion_graph.testing import ScriptedModel
from tests.support.parts import calling, using

THREAD = {"configurable": {"thread_id": "1"}}


class State(TypedDict, total=False):
    topic: str
    report: str
    notes: Annotated[list, operator.add]
    check: dict


def polite(task, draft):
    return Verdict(passed=draft.text.startswith("Dear"), feedback="Greet first.")


def write(state, brief):
    text = f"{'Dear' if brief.feedback else 'Oi'} {state['topic']}"
    return {"report": text, "notes": [text]}


def rude(state, brief):
    return {"report": "Oi"}


def graph_of(node, schema=State, checkpointer=None, **options):
    builder = StateGraph(schema).add_node("write", node, **options).add_edge(START, "write")
    return builder.compile(checkpointer=checkpointer)


@pytest.fixture(params=["invoke", "ainvoke"])
def call(request):
    def call(graph, *args, **options):
        done = getattr(graph, request.param)(*args, **options)
        return asyncio.run(done) if request.param == "ainvoke" else done

    return call


def test_only_the_winning_update_is_written(call):
    graph = graph_of(checked(write, polite, output="report"))
    assert call(graph, {"topic": "Ada"}) == {
        "topic": "Ada",
        "report": "Dear Ada",
        "notes": ["Dear Ada"],
    }


def test_the_node_keeps_its_name_schema_destinations_config_and_runtime():
    @dataclasses.dataclass
    class Own:
        topic: str

    async def greet(state: Own, config: RunnableConfig, runtime: Runtime) -> Command[Literal["b"]]:
        about = config["metadata"]["langgraph_node"], config["configurable"]["tone"]
        return Command(goto="b", update={"report": f"Dear {state.topic} {about} {runtime.context}"})

    builder = StateGraph(State).add_node(checked(greet, polite, output="report"))
    graph = builder.add_node("b", lambda _: {"notes": ["b"]}).add_edge(START, "greet").compile()
    config = {"configurable": {"tone": "warm"}}
    end = asyncio.run(graph.ainvoke({"topic": "Ada"}, config, context={"user": 7}))
    assert (end["report"], end["notes"]) == ("Dear Ada ('greet', 'warm') {'user': 7}", ["b"])
    assert ("greet", "b") in [edge[:2] for edge in graph.get_graph().edges]
    assert {"greet:act", "greet:evaluate"} <= graph.get_graph(xray=True).nodes.keys()


def test_state_and_update_are_never_put_through_json(call):
    class Held(TypedDict):
        lock: object
        made: object

    lock, made = threading.Lock(), threading.Lock()

    def rule(task, draft):
        return task.state["lock"] is lock and draft.update["made"] is made

    end = call(graph_of(checked(lambda state: {"made": made}, rule), Held), {"lock": lock})
    assert end["made"] is made


@pytest.mark.parametrize("whole", [False, True])
def test_feedback_ends_a_copy_of_the_messages_and_stays_out_of_the_thread(call, whole):
    model = ScriptedModel([using("Oi", 10), using("Dear Ada", 20)])

    def chat(state):
        state["messages"].append(reply := model.invoke(state["messages"]))
        return {"messages": state["messages"] if whole else [reply]}

    class Chat(MessagesState):
        check: dict

    graph = graph_of(checked(chat, polite, output="messages", result_key="check"), Chat)
    end = call(graph, {"messages": [HumanMessage("Greet Ada.")]})
    assert [message.text for message in end["messages"]] == ["Greet Ada.", "Dear Ada"]
    first, second = model.prompts
    assert "Greet first" not in first and "Oi" in second and "Greet first" in second
    assert (end["check"]["usage"]["calls"], end["check"]["passed"]) == (2, True)


def test_a_rejected_tool_call_is_shown_but_not_said_to_have_run():
    model = ScriptedModel([calling("refund", amount=900), calling("refund", amount=9)])

    def small(task, draft):
        assert draft.update["messages"][0].tool_calls[0]["args"]["amount"] < 10, "Too much."
        return True

    node = checked(lambda s: {"messages": [model.invoke(s["messages"])]}, small, output="messages")
    end = graph_of(node, MessagesState).invoke({"messages": [("user", "Refund me.")]})
    assert end["messages"][-1].tool_calls[0]["args"] == {"amount": 9}
    assert "900" in model.prompts[1] and "really ran" not in model.prompts[1]


@pytest.mark.parametrize("subgraphs", [False, True])
def test_no_stream_carries_a_rejected_draft(subgraphs):
    def graph():
        model = ScriptedModel(["SECRET", "Dear Ada"])

        def chat(state, writer):
            writer({"said": (reply := model.invoke(state["messages"])).text})
            return {"messages": [reply]}

        node = checked(chat, polite, output="messages")
        return graph_of(node, MessagesState, InMemorySaver())

    given = {"messages": [("user", "Greet Ada.")]}
    modes = ["values", "updates", "messages", "custom", "debug", "tasks", "checkpoints"]
    parts = list(graph().stream(given, THREAD, stream_mode=modes, subgraphs=subgraphs))
    assert "SECRET" not in str(parts)
    assert [part[-1][0].text for part in parts if part[-2] == "messages"] == ["Dear Ada"]
    assert {"said": "Dear Ada"} in [part[-1] for part in parts]
    assert ({"evaluate": None} in [part[-1] for part in parts]) == subgraphs

    async def events():
        return [event async for event in graph().astream_events(given, THREAD)]

    seen = asyncio.run(events())
    tokens = [e["data"]["chunk"].text for e in seen if e["event"] == "on_chat_model_stream"]
    assert "SECRET" not in str(seen) and tokens == ["Dear Ada"]


@pytest.mark.parametrize("checkpointer", [None, InMemorySaver])
def test_parallel_calls_do_not_collide(call, checkpointer):
    def note(state, brief):
        return {"notes": write(state, brief)["notes"]}

    builder = StateGraph(State).add_node("note", checked(note, lambda t, d: "Dear" in d.text))
    builder.add_conditional_edges(START, lambda _: [Send("note", {"topic": n}) for n in range(20)])
    graph = builder.compile(checkpointer=checkpointer and checkpointer())
    assert call(graph, {}, THREAD)["notes"] == [f"Dear {n}" for n in range(20)]


def test_an_interrupt_in_the_node_resumes_without_repeating_an_attempt(call):
    calls = []

    def ask(state, brief):
        calls.append(bool(brief.feedback))
        return {"report": interrupt("How do I greet?") if brief.feedback else "Oi"}

    graph = graph_of(checked(ask, polite, output="report"), checkpointer=InMemorySaver())
    assert call(graph, {"topic": "Ada"}, THREAD)["__interrupt__"][0].value == "How do I greet?"
    assert call(graph, Command(resume="Dear Ada"), THREAD)["report"] == "Dear Ada"
    assert calls == [False, True, True]


def test_a_persons_edit_is_written_in_the_command_that_was_paused(call):
    def route(state):
        return Command(goto=END, update={"report": "Oi", "notes": ["kept"]})

    graph = graph_of(checked(route, Person(), output="report"), checkpointer=InMemorySaver())
    assert call(graph, {"topic": "Ada"}, THREAD)["__interrupt__"][0].value["draft"] == "Oi"
    end = call(graph, Command(resume={"edited": "Dear Ada"}), THREAD)
    assert (end["report"], end["notes"]) == ("Dear Ada", ["kept"])


@pytest.mark.parametrize("output", ["report", "messages"])
def test_an_edit_replaces_every_copy_of_the_draft(output):
    class Both(MessagesState):
        report: str

    node = checked(
        lambda s: {"report": "Oi", "messages": [AIMessage("Oi")]}, Person(), output=output
    )
    graph = graph_of(node, Both, InMemorySaver())
    graph.invoke({"messages": [("user", "Greet.")]}, THREAD)
    end = graph.invoke(Command(resume={"edited": "Dear Ada"}), THREAD)
    assert (end["report"], end["messages"][-1].text) == ("Dear Ada", "Dear Ada")


def test_the_graphs_recursion_limit_is_not_the_loops(call):
    graph = graph_of(checked(write, polite, output="report"))
    assert call(graph, {"topic": "Ada"}, {"recursion_limit": 2})["report"] == "Dear Ada"


def test_a_fallback_cannot_silently_drop_a_commands_route():
    def route(state, brief):
        return Command(goto=END, update={"report": "Oi"})

    with pytest.raises(InputError, match="goto"):
        graph_of(checked(route, polite, on_fail={"report": "Sorry"})).invoke({"topic": "Ada"})


def test_a_fork_a_replay_and_a_second_turn_each_run_afresh(call):
    topics = []

    def noting(state, brief):
        topics.append(state["topic"])
        return write(state, brief)

    graph = graph_of(checked(noting, polite, output="report"), checkpointer=InMemorySaver())
    call(graph, {"topic": "Ada"}, THREAD)
    before = next(each for each in graph.get_state_history(THREAD) if each.next == ("write",))
    fork = graph.update_state(before.config, {"topic": "Bo"})
    assert call(graph, None, fork)["notes"] == ["Dear Bo"]
    assert call(graph, None, before.config)["notes"] == ["Dear Ada"]
    assert call(graph, {"topic": "Cy"}, THREAD)["notes"] == ["Dear Ada", "Dear Cy"]
    assert topics == ["Ada", "Ada", "Bo", "Bo", "Ada", "Ada", "Cy", "Cy"]


def test_by_default_nothing_that_failed_is_written(call):
    graph = graph_of(checked(rude, polite, output="report"), checkpointer=InMemorySaver())
    with pytest.raises(NotPassed, match="on_fail") as raised:
        call(graph, {"topic": "Ada"}, THREAD)
    assert raised.value.attempts[0]["verdict"]["feedback"] == "Greet first."
    assert "Oi" not in str(raised.value) and "report" not in graph.get_state(THREAD).values


@pytest.mark.parametrize(
    ("on_fail", "written"),
    [
        ({"report": "Sorry"}, "Sorry"),
        (Command(update={"report": "Sorry"}), "Sorry"),
        (lambda result: {"report": result.stop_reason}, "attempts"),
        (best_draft, "0.7"),
    ],
)
def test_the_developer_chooses_what_is_written_when_nothing_passes(call, on_fail, written):
    scores = iter(["0.3", "0.7", "0.1"])
    node = checked(
        lambda state, brief: {"report": next(scores)},
        lambda task, draft: float(draft.text),
        output="report",
        on_fail=on_fail,
        budget=Budget(attempts=3),
    )
    assert call(graph_of(node), {"topic": "Ada"})["report"] == written


def test_a_node_may_give_up():
    node = checked(lambda state: Draft(gave_up="No source."), polite, on_fail=best_draft)
    with pytest.raises(NotPassed, match="gave_up"):
        graph_of(node).invoke({"topic": "Ada"})


def test_a_missing_output_key_is_named_and_is_no_pass():
    with pytest.raises(NotPassed, match="no 'reprot'"):
        graph_of(checked(rude, lambda task, draft: True, output="reprot")).invoke({"topic": "Ada"})


def test_the_nodes_own_error_meets_its_retry_policy(call):
    calls = []

    def flaky(state, brief):
        calls.append(bool(brief.feedback))
        if len(calls) == 2:
            raise KeyError("once")
        return write(state, brief)

    policy = RetryPolicy(retry_on=KeyError, initial_interval=0, jitter=False)
    graph = graph_of(checked(flaky, polite, output="report"), retry_policy=policy)
    assert call(graph, {"topic": "Ada"})["report"] == "Dear Ada"


def test_a_subgraph_is_a_node_and_its_command_to_the_parent_is_checked(call):
    def inner(state):
        reply = AIMessage("Dear Ada" if len(state["messages"]) > 1 else "Oi")
        return Command(graph=Command.PARENT, goto="after", update={"messages": [reply]})

    builder = StateGraph(MessagesState).add_edge(START, "write")
    builder.add_node("write", checked(graph_of(inner, MessagesState), polite, output="messages"))
    builder.add_node("after", lambda state: {"messages": [AIMessage("Done")]})
    end = call(builder.compile(), {"messages": [("user", "Greet.")]})
    assert [message.text for message in end["messages"]] == ["Greet.", "Dear Ada", "Done"]


def test_a_runnable_is_a_node():
    @tool
    def greet(name: str) -> str:
        """Greet."""
        return f"Dear {name}"

    graph = graph_of(checked(ToolNode([greet]), polite, output="messages"), MessagesState)
    assert graph.invoke({"messages": [calling("greet", name="Ada")]})["messages"][-1].text == (
        "Dear Ada"
    )


def test_a_pydantic_state_and_a_typed_output():
    class Invoice(BaseModel):
        total: int

    class Typed(BaseModel):
        seen: list[int] = []
        invoice: Invoice | None = None

    def read(state: Typed, brief):
        state.seen.append(1)
        return {"invoice": Invoice(total=len(state.seen) + bool(brief.feedback))}

    rule = Chain(Schema(Invoice), lambda task, draft: draft.parsed.total == 2)
    end = graph_of(checked(read, rule, output="invoice"), Typed).invoke({"seen": []})
    assert end == {"seen": [], "invoice": Invoice(total=2)}


def test_a_judge_is_shown_the_state_or_the_task_that_is_given():
    model = ScriptedModel(lambda prompt: '{"1": {"reason": "It is.", "verdict": "pass"}}')
    for task in (None, lambda state: f"Write about {state['topic']}."):
        graph_of(checked(rude, Judge(model, "Short."), task=task)).invoke({"topic": "rain"})
    assert '"topic": "rain"' in model.prompts[0] and "Write about rain." in model.prompts[1]


def test_a_node_that_cannot_be_told_its_feedback_is_pointed_out():
    with pytest.warns(UserWarning, match="brief"):
        graph_of(checked(lambda state: {"report": "Oi"}, polite, on_fail={})).invoke(
            {"topic": "Ada"}
        )


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        (("write", polite), {}, "A node is"),
        ((write, None), {}, "needs an evaluator"),
        ((write, polite), {"on_fail": "best"}, "best_draft"),
        ((write, polite), {"outptu": "report"}, "'output'"),
    ],
)
def test_mistakes_are_refused_when_the_graph_is_built(arguments, options, cause):
    with pytest.raises(InputError, match=cause):
        checked(*arguments, **options)


def test_a_rejected_attempt_leaves_no_change_in_a_message_or_a_model():
    class Doc(BaseModel):
        parts: list[str] = []

    class Own(MessagesState):
        doc: Doc
        report: str

    def node(state, brief):
        text = "Dear" if brief.feedback else "Oi"
        state["doc"].parts.append(text)
        state["messages"][-1].content += text
        return {"doc": state["doc"], "report": text}

    graph = graph_of(checked(node, polite, output="report"), Own)
    end = graph.invoke({"messages": "Hi.", "doc": Doc()})
    assert (end["doc"].parts, end["messages"][-1].text) == (["Dear"], "Hi.")


def test_a_client_is_not_shown_the_draft_that_a_person_reviews():
    graph = graph_of(checked(rude, Person(), output="report"), checkpointer=InMemorySaver())
    assert "Oi" not in repr(for_clients(graph).invoke({"topic": "x"}, THREAD))
    assert "Oi" in repr(graph.get_state(THREAD).interrupts)
