import asyncio
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from typing_extensions import TypedDict

from reflexion_graph.memory import Lessons
from reflexion_graph.middleware import ReflexionMiddleware
from reflexion_graph.testing import ScriptedModel
from tests.support.lessons import DATES, MORE_DATES, ZONES, learner, teach, texts
from tests.support.parts import scoring

LOOKALIKES = [
    *(None, "None", "default", "ada", "Ada", "ada ", "ad", "ada.x", "ada_x", "ada%", "%", "*"),
    *("a_a", "[a]da", "ada@example.com", "ada@example_com", "ada\x00", "\ud800", "'; --"),
]


@dataclass
class Shop:
    user_id: int


class Parent(TypedDict):
    task: str
    result: dict


@pytest.fixture
def lessons():
    return Lessons(InMemoryStore(), user_id="built")


def owners(lessons):
    return [user for user in ("built", "ada", "bob", "eve", "7") if lessons.list(user_id=user)]


def config(signed_in=None, **more):
    if signed_in is not None:
        more["langgraph_auth_user"] = SimpleNamespace(identity=signed_in)
    return {"configurable": {"thread_id": "t", **more}}


def test_no_user_reaches_anothers_lessons(open_lessons):
    lessons = open_lessons()
    for number, user in enumerate(LOOKALIKES):
        teach(lessons, DATES, f"Secret {number}.", user_id=user)
    for number, user in enumerate(LOOKALIKES):
        assert texts(lessons.recall(DATES, user_id=user)) == [f"Secret {number}."]
        assert lessons.clear(user_id=user) == 1


@pytest.mark.parametrize(
    ("settings", "context", "owner"),
    [
        (config(), None, "built"),
        (config(), {"user_id": ""}, "built"),  # an empty field of a form
        (config(user_id="bob"), {}, "bob"),
        (config(user_id="bob"), {"user_id": 7}, "7"),
        (config("", user_id="bob"), None, "bob"),  # a server with no authentication
        (config("ada", user_id="bob"), {"user_id": "eve"}, "ada"),
        (config(langgraph_auth_user={"identity": "ada"}), {"user_id": "eve"}, "ada"),
    ],
)
def test_who_the_user_is(lessons, run, settings, context, owner):
    run(learner(lessons), DATES, settings, context=context)
    assert owners(lessons) == [owner]


@pytest.mark.parametrize(("schema", "context"), [(Shop, Shop(7)), (None, {"user_id": "7"})])
def test_a_parent_graph_gives_the_user_and_the_store(run, schema, context):
    store = InMemoryStore()
    parent = StateGraph(Parent, schema).add_node("solve", learner(Lessons()))
    run(parent.add_edge(START, "solve").compile(store=store), DATES, context=context)
    assert owners(Lessons(store)) == ["7"]


def test_a_node_of_ones_own_sees_the_lessons_of_the_runs_user(lessons, run):
    teach(lessons, user_id="7")
    parent = StateGraph(Parent).add_node("show", lambda _: {"result": texts(lessons.list())})
    graph = parent.add_edge(START, "show").compile()
    assert (run(graph, context={"user_id": 7}), run(graph)) == ([ZONES], [])


def test_the_middleware_takes_the_user_and_the_store_of_its_agent():
    store, model = InMemoryStore(), ScriptedModel(["draft 1", "draft 2", ZONES, "draft 2"])
    middleware = ReflexionMiddleware(scoring(0, 1), memory=Lessons())
    agent = create_agent(model, middleware=[middleware], store=store, context_schema=Shop)
    for _ in range(2):
        agent.invoke({"messages": DATES}, context=Shop(7))
    assert ZONES in model.prompts[3]
    assert [(x.text, x.helped) for x in Lessons(store).list(user_id="7")] == [(ZONES, 1)]


@pytest.mark.parametrize("node", ["recall", "remember"])
@pytest.mark.parametrize("context", [None, {"user_id": "eve"}])
def test_a_resumed_run_keeps_its_user(lessons, run, node, context):
    graph = learner(lessons, checkpointer=InMemorySaver())
    run(graph, DATES, config(), context={"user_id": "ada"}, interrupt_before=[node])
    run(graph, None, config(), context=context)
    assert owners(lessons) == ["ada"]
    assert run(graph, DATES, config())["lessons"] == []  # the thread's next run starts clean


def test_editing_the_state_does_not_change_a_signed_in_user(lessons, run):
    teach(lessons, DATES, "Secret.", user_id="ada")
    graph = learner(lessons, checkpointer=InMemorySaver())
    run(graph, DATES, config("eve"), interrupt_before=["recall"])
    forged = graph.get_state(config()).values["run"] | {"user_id": "ada"}
    graph.update_state(config(), {"run": forged}, as_node="prepare")
    result = run(graph, None, config("eve"))
    assert (result["passed"], result["lessons"]) == (True, [])
    assert (owners(lessons), texts(lessons.list(user_id="ada"))) == (["ada"], ["Secret."])


def test_users_of_runs_side_by_side_are_not_mixed(lessons):
    users = [f"user {number}" for number in range(12)]
    graph = learner(lessons)
    inputs = [{"task": f"{DATES} For {user}."} for user in users]
    graph.batch(inputs[:6], [config(user_id=user) for user in users[:6]])
    asyncio.run(graph.abatch(inputs[6:], [config(user_id=user) for user in users[6:]]))
    for user, given in zip(users, inputs, strict=True):
        assert [lesson.tasks for lesson in lessons.list(user_id=user)] == [[given["task"]]]


def thread(id_):
    return {} if id_ is None else {"configurable": {"thread_id": id_}}


def test_with_no_user_a_lesson_stays_in_its_thread(open_lessons, run):
    graph = learner(open_lessons(), checkpointer=InMemorySaver())
    run(graph, DATES, thread("ada"))
    assert run(graph, MORE_DATES, thread("bob"))["lessons"] == []
    assert run(graph, MORE_DATES, thread("eve"), context={"user_id": "ada"})["lessons"] == []
    assert texts(run(graph, MORE_DATES, thread("ada"))["lessons"]) == [ZONES]


def test_tasks_with_no_user_and_no_thread_share_their_lessons(open_lessons, run):
    graph = learner(open_lessons())
    recalled = [texts(run(graph, DATES, thread(id_))["lessons"]) for id_ in (None, None, "", "t")]
    assert recalled == [[], [ZONES], [ZONES], []]


@pytest.mark.parametrize("threads", [("ada", "bob"), (None, None)])
@pytest.mark.parametrize("shared", [False, True])
def test_the_middleware_passes_a_lesson_on_only_if_it_is_shared(threads, shared):
    model = ScriptedModel(["draft 1", "draft 2", ZONES, "draft 2"])
    middleware = ReflexionMiddleware(scoring(0, 1), memory=Lessons(shared=shared))
    saver = InMemorySaver() if threads[0] else None
    agent = create_agent(model, middleware=[middleware], store=InMemoryStore(), checkpointer=saver)
    agent.invoke({"messages": DATES}, thread(threads[0]))
    asyncio.run(agent.ainvoke({"messages": DATES}, thread(threads[1])))
    assert (ZONES in model.prompts[3]) is shared


def test_sharing_reaches_neither_a_threads_lessons_nor_a_users(run):
    store = InMemoryStore()
    run(learner(Lessons(store), "A thread's."), DATES, thread("t"))
    shared = Lessons(store, shared=True)
    run(learner(shared, "Ada's."), DATES, context={"user_id": "ada"})
    assert run(learner(shared), DATES, thread("t"))["lessons"] == []
    assert texts(shared.list()) == texts(Lessons(store).recall(DATES)) == [ZONES]
    assert run(learner(Lessons(store)), DATES, thread("u"))["lessons"] == []


def test_a_node_of_ones_own_with_no_user_sees_no_other_conversations_lessons(run):
    lessons = Lessons(InMemoryStore())
    run(learner(lessons), DATES, thread("another"))

    def show(state):
        return {"result": [*lessons.list(), *lessons.recall(DATES), lessons.clear()]}

    graph = StateGraph(Parent).add_node(show).add_edge(START, "show").compile()
    assert run(graph) == run(graph, DATES, thread("t")) == [0]


def test_the_developer_lists_and_deletes_the_lessons_of_every_thread(open_lessons, run):
    lessons = open_lessons()
    teach(lessons, DATES, "Ada's.", user_id="ada")
    teach(lessons, DATES, "Shared.")
    for id_, text in [("a", ZONES), ("b", ZONES), (None, "Of no thread.")]:
        run(learner(lessons, text), DATES, thread(id_))
    assert texts(lessons.list()) == ["Of no thread.", ZONES, ZONES, "Shared."]
    lessons.delete(lessons.list()[1].id)
    assert texts(lessons.list()) == ["Of no thread.", "Shared."]
    assert lessons.clear() == 2
    assert (lessons.list(), texts(lessons.list(user_id="ada"))) == ([], ["Ada's."])


@pytest.mark.parametrize(
    ("options", "warnings"), [({}, 1), ({"shared": True}, 0), ({"user_id": "ada"}, 0)]
)
def test_the_developer_is_told_once_how_to_name_a_user_or_share(run, caplog, options, warnings):
    graph = learner(Lessons(InMemoryStore(), **options))
    for id_ in ("a", "b", None):
        run(graph, DATES, thread(id_))
    assert ["user_id" in m and "shared=True" in m for m in caplog.messages] == [True] * warnings
