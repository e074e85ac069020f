"""A shared lesson holds no detail that only its task supplied."""

import json
import random
import string
import unicodedata
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from typing_extensions import TypedDict

from reflexion_graph import ReflexionMiddleware, Task, Verdict, create_reflexion
from reflexion_graph.memory import Lessons
from reflexion_graph.memory.privacy import Details
from reflexion_graph.testing import ScriptedModel
from tests.support.lessons import DATES, MORE_DATES, attempt, outcome, teach, texts
from tests.support.parts import calling, numbered

HELP = "Every reply must give our address for questions, help@shop.example."
ASKED = "Write a refill reminder for the customer."
DOSE = "Mention the dose."


def letters(first, count):
    return "".join(c for c in map(chr, range(first, first + count)) if c.isalpha())


SPACED = [
    string.ascii_lowercase,
    letters(0xE0, 22),  # Latin with accents
    letters(0x3B1, 17),  # Greek
    letters(0x430, 32),  # Cyrillic
    letters(0x5D0, 27),  # Hebrew
    letters(0x628, 18),  # Arabic
    letters(0x915, 37),  # Devanagari
    letters(0x10D0, 33),  # Georgian
    letters(0x1200, 70),  # Ethiopic
]
UNSPACED = [
    letters(0xE01, 46),  # Thai
    letters(0x1000, 33),  # Burmese
    letters(0x1780, 35),  # Khmer
    letters(0x3041, 83),  # hiragana
    letters(0x30A1, 86),  # katakana
    letters(0x4E00, 9000),  # Chinese
    letters(0xAC00, 9000),  # Korean
]


def detail(rng):
    """A detail as the task gives it, and as a lesson may write it."""

    def word(alphabet, shortest, longest):
        return "".join(rng.choices(alphabet, k=rng.randint(shortest, longest)))

    def cased(text):
        text = rng.choice([str.lower, str.upper, str.title])(text)
        return unicodedata.normalize(rng.choice(["NFC", "NFD"]), text)

    kind = rng.choice(["name", "name", "unspaced", "unspaced", "number", "address"])
    if kind == "name":
        alphabet = rng.choice(SPACED)
        first, last = word(alphabet, 5, 8), word(alphabet, 5, 9)
        forms = [f"{first} {last}", last, first + last, last[:-1] + word(alphabet, 1, 2)]
        return cased(f"{first} {last}"), cased(rng.choice(forms))
    if kind == "unspaced":
        alphabet = rng.choice(UNSPACED)
        name = word(alphabet, 2, 4)
        return tuple(word(alphabet, 0, 5) + name + word(alphabet, 0, 5) for _ in range(2))
    if kind == "number":
        groups = [word("123456789", 4, 4) for _ in range(rng.randint(1, 4))]
        given, written = (rng.choice(["", " ", "-", ","]).join(groups) for _ in range(2))
        arabic = written.translate(
            str.maketrans(string.digits, "".join(map(chr, range(1632, 1642))))
        )
        return given, rng.choice([written, arabic, groups[-1]])
    user, street = word(string.ascii_lowercase, 5, 9), f"{rng.randint(10, 999)} main street"
    address = rng.choice(
        [f"{user}@mail.com", f"https://shop.example/{user}", street, "top.buy@a.com"]
    )
    return cased(address), cased(address)


def run_with(given, source, feedback):
    """A task and its result, which have the detail in one place."""
    task = {
        "prompt": Task(prompt=f"I am {given}. {ASKED}"),
        "metadata": Task(prompt=ASKED, metadata={"to": [{"who": f"a\n{given}"}]}),
        "checks": Task(prompt=ASKED, checks=[{"args": [given], "expected": 1}]),
        "messages": Task(prompt=ASKED, messages=[HumanMessage(given)]),
        "state": Task(prompt=ASKED, state={"who": given}),
    }.get(source, ASKED)
    first = {
        "tool result": {"steps": [{"action": "find()", "observation": json.dumps([given])}]},
        "tool call": {"steps": [{"action": f"find({json.dumps(given)})"}]},
        "draft": {"output": f"Dear {given}"},
    }.get(source, {})
    verdict = {"feedback": feedback, "basis": "custom"}
    verdict["data"] = {"rows": [[given]]} if source == "rows" else {}
    failed = attempt("1", False, verdict=verdict, **first)
    return task, outcome(failed, attempt("2", True, parent="1", round=1, output="Done now."))


SOURCES = ["prompt", "metadata", "checks", "messages", "state", "tool result", "tool call"]
SOURCES += ["draft", "rows"]


def stored(store):
    return json.dumps([item.value for item in store.search((), limit=99)], ensure_ascii=False)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("writer", ["function", "model", "feedback"])
def test_no_detail_reaches_another_task_or_the_store(source, writer):
    rng = random.Random(f"{source} {writer}")
    for _ in range(40):
        given, written = detail(rng)
        lesson = f"A refill reminder for {written} must give the dose."
        echoes = writer == "feedback" or rng.random() < 0.5
        task, result = run_with(given, source, lesson if echoes else "No.")
        write = {
            "function": lambda *_, lesson=lesson: lesson,
            "model": ScriptedModel(lambda _, lesson=lesson: lesson),
            "feedback": False,
        }[writer]
        store = InMemoryStore()
        lessons = Lessons(store, writer=write)
        lessons.remember(task, result, user_id="ada")
        assert texts(lessons.recall(ASKED, user_id="ada")) == [lesson]  # so it would be recalled
        lessons.clear(user_id="ada")
        lessons.remember(task, result)
        assert lessons.recall(ASKED) == [], (given, written)
        values = [(x.text, x.tasks) for x in lessons.list()]
        assert given not in str(values) and written not in str(values)
        assert len(written) < 7 or written not in stored(store)


GOOD = [
    HELP,
    "Always say when the order will arrive.",
    "Every reply to the customer must end with a question.",
    "A refund takes 14 days: say so, and link to https://shop.example/refunds.",
    "Round prices to 2 decimal places, and give them in EUR.",
    "Sign each reply as Acme Support. Do not promise a delivery date.",
    "Jede Antwort muss mit der Hotline 0800 123456 enden.",
    "Каждый ответ должен заканчиваться ссылкой на справку.",
    "每个回复都必须附上客服热线。",
]
REQUESTS = [
    "Where is my order? Please give me a date when it will arrive.",
    "I have 2 questions about the price, and I must change my address for delivery.",
    "Write a reply to the customer, who asks for a refund at our shop.",
    "Wo ist meine Bestellung? Ich muss sie mit der Post schicken.",
    "Где мой товар? Каждый день я смотрю на сайт.",
    "我的订单在哪里? 我每天都必须问。",
]


@pytest.mark.parametrize("rule", GOOD)
@pytest.mark.parametrize("stated", [True, False])
def test_a_good_rule_is_shared_whole_beside_any_detail(rule, stated):
    rng = random.Random(rule)
    for request in REQUESTS:
        lessons = Lessons(InMemoryStore(), writer=ScriptedModel([rule]))
        failed = attempt("1", False, output="It has shipped.")
        failed["verdict"]["feedback"] = rule if stated else "No."
        passed = attempt("2", True, parent="1", round=1, output=f"Soon. {rule * stated}")
        task = {"prompt": f"{request}\n{detail(rng)[0]}", "metadata": {"who": detail(rng)[0]}}
        lessons.remember(task, outcome(failed, passed))
        assert [(x.text, x.locked) for x in lessons.list()] == [(rule, False)], task
        assert texts(lessons.recall(request)) == [rule]


@pytest.mark.parametrize(
    ("given", "written"),
    [
        ("José Núñez", "jose"),
        ("IŞIK", "\u0131\u015f\u0131k"),
        ("Мария Иванова", "Марии"),
        ("王小明", "王先生"),
        ("김민수입니다", "민수에게"),
        ("محمد", "لمحمد"),
        ("gon\u200bzalez", "\uff47\uff4f\uff4e\uff5a\uff41\uff4c\uff45\uff5a"),
        ("called Will", "Will"),
        ("li", "LI"),
        ("order A17", "a-17"),
        ("fond of marinade", "marina"),  # a word that only looks alike costs the lesson too
        ("off work with depression", "depressed people"),
        ("using the password table", "the password table"),
        ("late, I lost my card and my last order", "one who lost a card and the last order"),
    ],
)
def test_a_detail_in_another_form_is_held_back(given, written):
    lessons = Lessons(InMemoryStore())
    teach(lessons, f"I am {given}. {ASKED}", f"A reminder for {written} must be short.")
    assert lessons.list() == []


def test_a_key_is_not_shared_even_if_only_the_check_had_it():
    lessons = Lessons(InMemoryStore())
    lessons.remember(*run_with("", "", "Send the key sk-abcdefghijklmnopqrstuvwx."))
    assert lessons.list() == []


LEAK = "For maria gonzalez, who has hiv, a reminder must give the dose."
AGAIN = "A reminder must give the dose."


@pytest.mark.parametrize(
    ("feedback", "replies", "kept"),
    [
        ("No.", [AGAIN], [AGAIN]),
        (DOSE, [LEAK], [DOSE]),
        ("No.", [LEAK, AGAIN], [AGAIN]),
        ("No.", [LEAK, "With HIV, give the dose."], []),
        ("No.", [LEAK, "None"], []),
        ("Name the drug of maria.", [LEAK, "None"], []),
    ],
)
def test_a_lesson_is_shared_whole_written_again_or_held_back(run, feedback, replies, kept):
    def check(task, draft):
        return Verdict(passed=draft == "One a day.", feedback=feedback)

    lessons, model = Lessons(InMemoryStore()), ScriptedModel(["Now.", "One a day.", *replies])
    graph = create_reflexion(model, check, strategy="self-refine", memory=lessons)
    result = run(graph, f"i'm maria gonzalez and i have hiv. {ASKED}")
    assert texts(lessons.list()) == kept
    assert result["usage"]["by_role"]["memory"]["calls"] == len(replies)
    if len(replies) == 2:
        assert LEAK in model.prompts[-1] and "gonzalez, hiv" in model.prompts[-1]


def test_a_run_is_traced_once_however_often_its_lesson_is_written(monkeypatch):
    traced, trace = [], Details.__init__
    monkeypatch.setattr(Details, "__init__", lambda *args: traced.append(trace(*args)))
    lessons = Lessons(InMemoryStore(), writer=ScriptedModel([LEAK, AGAIN]))
    lessons.remember(*run_with("maria gonzalez", "prompt", "No."))
    assert (texts(lessons.list()), len(traced)) == ([AGAIN], 1)


class Parent(TypedDict):
    task: str
    result: dict


@pytest.mark.parametrize(("name", "kept"), [("okonkwo", 0), ("tom", 1)])
def test_what_a_check_quotes_from_the_runs_context_is_held_back(run, name, kept):
    def check(task, draft):
        return Verdict(passed=draft == "draft 2", feedback="Greet okonkwo by name.")

    lessons = Lessons(InMemoryStore())
    parent = StateGraph(Parent).add_node("solve", create_reflexion(numbered, check, memory=lessons))
    run(parent.add_edge(START, "solve").compile(), ASKED, context={"name": name})
    assert len(lessons.list()) == kept


def test_an_agent_shares_the_rule_and_nothing_of_its_conversation_or_tools():
    def track(order: str) -> dict:
        """Where an order is."""
        return {"status": "shipped", "to": "张伟"}

    def offers_help(task, draft):
        return Verdict(passed="help@shop.example" in draft.text, feedback=HELP)

    for leak in ("张伟", "okonkwo", "a17", "platinum"):
        lessons = Lessons(InMemoryStore(), shared=True)
        drafts = ["It has shipped, platinum member.", "Ask help@shop.example."]
        model = ScriptedModel([calling("track", order="A17"), *drafts, f"Offer {leak} help."])
        middleware = ReflexionMiddleware(offers_help, strategy="self-refine", memory=lessons)
        agent = create_agent(model, [track], system_prompt="Platinum.", middleware=[middleware])
        said = [("user", "i am okonkwo"), ("ai", "Hello."), ("user", "Where is my order?")]
        agent.invoke({"messages": said})
        assert texts(lessons.list()) == [HELP]
        assert leak not in str(lessons.list()[0].tasks).lower()


SCHEMA = "The tables are loans(id, branch, staff_flag) and fines(id, sum_due).\n"
STAFF = "Loans to staff are left out: require staff_flag = 0."


def taught(lessons, prompt, rule):
    lessons.remember(prompt, run_with("", "", rule)[1])


@pytest.mark.parametrize(
    ("rule", "prompt", "like", "unlike"),
    [
        (STAFF, f"{SCHEMA}Count the loans.", f"{SCHEMA}Count new LOANS.", "Count the loans."),
        ("报价单必须包含增值税。", "给国内客户写报价单", "给上海客户写报价单", "给国内客户写信"),
        (
            "Say sorry that maria lost her card.",
            "i am maria and i lost my card",
            "maria again, about the card that i lost",
            "tell me about the card of maria",
        ),
    ],
)
def test_a_rule_in_the_tasks_own_words_is_shown_only_to_tasks_that_have_them(
    open_lessons, rule, prompt, like, unlike
):
    lessons = open_lessons()
    for _ in range(2):
        taught(lessons, prompt, rule)
    assert (texts(lessons.recall(like)), lessons.recall(unlike)) == ([rule], [])
    (listed,) = lessons.list()
    assert listed.locked
    assert not any(word in stored(lessons.find_store()) for word in ("oans", "报价", "maria"))


def test_a_rule_is_unlocked_for_good_once_a_task_without_its_words_teaches_it():
    lessons, locked, rule = Lessons(InMemoryStore()), [], "Every reply must mention the warranty."
    for prompt in ("Is there a warranty?", "Where is it?", "I lost the warranty."):
        taught(lessons, prompt, rule)
        locked += [lesson.locked for lesson in lessons.list()]
    assert (locked, texts(lessons.list())) == ([True, False, False], [rule])


@pytest.mark.parametrize("given", ["4111 1111 1111 1111", "ada@mail.com"])
def test_a_number_or_an_address_that_the_check_quotes_is_not_even_locked(given):
    lessons = Lessons(InMemoryStore())
    taught(lessons, f"Refund {given}.", f"Do not repeat {given}.")
    assert lessons.list() == []


def test_locked_lessons_do_not_crowd_out_one_that_a_task_may_read():
    lessons = Lessons(InMemoryStore(), per_task=1)
    taught(lessons, f"{ASKED} Be quick about it, and be polite.", DOSE)
    for letter in string.ascii_lowercase:
        taught(lessons, f"{ASKED} kim{letter}", f"Mention kim{letter}.")
    assert len(lessons.list()) == 27
    assert texts(lessons.recall(ASKED)) == [DOSE]


def test_with_an_index_a_shared_lesson_is_found_by_the_words_that_its_outline_lacks():
    def embed(texts):
        return [[1.0, 0.0] if "haiku" in text else [0.0, 1.0] for text in texts]

    lessons = Lessons(InMemoryStore(index={"dims": 2, "embed": embed}))
    for season in ("autumn", "winter"):  # both prompts have the same outline
        teach(lessons, f"Compose a haiku about {season}.", "Count the syllables.")
    assert texts(lessons.recall("A haiku on autumn.")) == ["Count the syllables."]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("Ask ada byron for the zone.", False),
        ("Ask bob@mail.com for the zone.", False),
        ("Ring 020 7946 0958 for the zone.", False),
        ("Parse the date as UTC.", True),
    ],
)
def test_what_format_1_shared_is_recalled_whole_or_not_at_all(text, shown):
    store = InMemoryStore()
    teach(Lessons(store))
    [item] = store.search(())
    old = {"format": 1, "text": text, "tasks": [f"{DATES} It is for Ada Byron."]}
    store.put(item.namespace, item.key, old | {"learned": item.value["learned"]})
    assert texts(Lessons(store).recall(MORE_DATES)) == [text] * shown
    assert texts(Lessons(store).list()) == [text]


def test_format_2_is_read():
    store = InMemoryStore()
    for item in json.loads(Path(__file__).with_name("format-2.json").read_text()):
        store.put(tuple(item["namespace"]), item["key"], item["value"])
    assert texts(Lessons(store).recall(f"{SCHEMA}Count the loans.")) == [STAFF]
    assert texts(Lessons(store).recall("Where is my kettle order?")) == [HELP]


def test_a_word_of_the_system_prompt_is_shown_only_under_that_prompt():
    rule = "Before a refund, greet quillfeather."
    lessons = Lessons(InMemoryStore(), shared=True, writer=lambda task, failed, passed: rule)
    check = ReflexionMiddleware(
        lambda task, draft: Verdict(passed=draft != "No.", feedback=rule),
        memory=lessons,
        strategy="self-debug",
    )

    def recalled(customer, *script):
        system = f"The customer is {customer}."
        agent = create_agent(ScriptedModel(script), system_prompt=system, middleware=[check])
        return [x["text"] for x in agent.invoke({"messages": "A refund."})["result"]["lessons"]]

    recalled("quillfeather", "No.", "Yes.")
    assert (recalled("quillfeather", "Yes."), recalled("bob", "Yes.")) == ([rule], [])


@pytest.mark.parametrize(
    ("given", "written", "shared"),
    [
        ("Анна Иванова", "anna ivanova", False),
        ("Νίκος Παππάς", "Nikos Pappas", False),
        ("王伟", "Wang Wei", False),
        ("Müller", "Mueller", False),
        ("Seat 7C", "7c", False),
        ("Door code A1B2C3", "a1b2c3", False),
        ("https://x.co/a7b3k9", "/a7b3k9", False),
        ("Flat 7-C", "7C", False),
        ("PIN 0007", "0007", False),
        ("Customer: Will Price", "Will", False),
        ("CORP\\tom", "Tom", False),
        ("Müller", "the customer", True),
    ],
)
def test_a_detail_that_is_respelled_is_not_shared(given, written, shared):
    rule, drafts = f"For a refund, tell {written} the price.", iter(["No.", "Yes."])
    lessons = Lessons(InMemoryStore(), shared=True, writer=lambda task, failed, passed: rule)
    graph = create_reflexion(lambda brief: next(drafts), lambda t, d: d == "Yes.", memory=lessons)
    graph.invoke({"task": f"{given}: I want a refund."})
    assert texts(lessons.list()) == [rule] * shared
