import json
import random
import re
from pathlib import Path

import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from reflexion_graph import Draft, EvaluatorError, InputError, Task, Verdict, create_reflexion
from reflexion_graph.errors import ModelRefusal
from reflexion_graph.evaluators import Chain, Grounded
from reflexion_graph.models import resolve_model
from reflexion_graph.testing import ScriptedModel
from reflexion_graph.types import Step
from tests.support.openai_server import Fail, OpenAIServer

SOURCES = ["The bridge opened in 1932. It is 410 metres long.", "Tolls were dropped in 1960."]
OPENED, TOLLS = "opened in 1932", "Tolls were dropped"


def findings(*items, first=1):
    """A reply with one finding for each item: a supporting quote, or a verdict and its quotes."""
    items = [("supported", item) if isinstance(item, str) else item for item in items]
    return json.dumps(
        {
            str(number): {"reason": "So.", "quotes": quotes, "verdict": verdict}
            for number, (verdict, *quotes) in enumerate(items, first)
        }
    )


def check(answer, *items, sources=SOURCES, task="Tell me."):
    draft = answer if isinstance(answer, Draft) else Draft(output=answer)
    return Grounded(ScriptedModel([findings(*items)]), sources)(task, draft)


def statuses(verdict):
    return [claim["status"] for claim in verdict.data["claims"]]


def called(name, result, **extra):
    call = {"name": name, "args": {"id": 77}, "id": name}
    return [AIMessage("", tool_calls=[call]), ToolMessage(result, tool_call_id=name, **extra)]


def test_an_unsupported_claim_is_named_and_then_revised(run):
    actor = ScriptedModel(["It opened in 1932. It is red.", "It opened in 1932."])
    judge = ScriptedModel([findings(OPENED, ("unsupported",)), *[findings(OPENED)] * 4])
    result = run(create_reflexion(actor, Grounded(judge, SOURCES), strategy="self-refine"))
    first, second = (attempt["verdict"] for attempt in result["attempts"])
    assert (first["passed"], first["score"], second["passed"]) == (False, 0.5, True)
    assert "Not supported: It is red." in actor.prompts[1]
    assert second["basis"] == "sources"
    assert second["data"]["claims"] == [
        {
            "claim": "It opened in 1932.",
            "status": "supported",
            "quotes": [OPENED],
            "sources": ["1"],
            "reason": "",
        }
    ]
    assert all(source in judge.prompts[0] for source in SOURCES)
    assert judge.requests[0][0] == judge.requests[1][0]


@pytest.mark.parametrize(
    ("quotes", "passed"),
    [
        (["THE BRIDGE  opened\nin 1932"], True),
        (["The bridge opened ... 410 metres long"], True),
        (["The bridge is red"], False),
        ([OPENED, "The bridge is red"], False),
        (["10 metres long"], False),
        (["long. Tolls"], False),
        (["Tell me"], False),
        (["", "..."], False),
        ([], False),
    ],
)
def test_a_supporting_quote_must_be_in_a_source(quotes, passed):
    assert check("It is an old bridge.", ("supported", *quotes)).passed is passed


@pytest.mark.parametrize(
    ("source", "claim", "passed"),
    [
        ("sum 410", "It is 470.", False),
        ("sum 410", "It is -410.", False),
        ("sum 0.0004", "It is 0.0005.", False),
        ("sum 0.0004", "It is 0.", False),
        ("sum 2400000", "It is $2.4 million.", True),
        ("sum 2400000", "It is $4.2 million.", False),
        ("sum 1250.5", "It is 1,250.50, or 1.250,50.", True),
        ("sum 0.256", "It is 26%.", True),
        ("sum twelve", "It is 12.", True),
        ("sum 2024-03-05", "It was on March 5, 2024.", True),
        ('{"sum": [1,250]}', "It is 250.", True),
        ("sum 1234567", "Es sind 1.234.567.", True),
        ("sum 1234567", "Es sind 1.234.576.", False),
        ("sum 23450", "Ils sont 23\u202f450.", True),
        ("sum 23450", "Ils sont 23 540.", False),
        ("sum 23 450", "It is 23,450, or 23'450.", True),
        ("sum 1234567", "It is 12,34,567.", True),
        ("sum 23450", "\u0662\u0663\u066c\u0664\u0665\u0660", True),
        ("sum 2412000", "Es sind 2,4 Millionen.", True),
        ("sum 2400000", "共240万。", True),
        ("sum 2400000", "共420万。", False),
        ("sum 12, 500", "On May 12 500 came.", True),
        ("sum 125", "It is 0.125.", False),
        ("sum 1,250 kg", "It is 1.25 kg.", False),
        ("sum 1.25 kg", "It is 1,250 kg.", False),
        ("sum 0.25 kg", "Es sind 0,250 kg.", True),
        ("sum $5 mil", "It is $5000.", False),
    ],
)
def test_a_number_must_be_in_a_source_whatever_the_model_says(source, claim, passed):
    assert check(claim, "sum", sources=source).passed is passed


def test_a_number_may_be_calculated_from_real_quotes():
    assert check("Tolls lasted 28 years.", ("calculated", OPENED, "dropped in 1960")).passed
    assert not check("Tolls lasted 28 years.", ("calculated", OPENED, TOLLS)).passed
    assert check("It was 1960 - 1932 = 28 years.", ("calculated", OPENED, TOLLS)).passed
    assert not check("Tolls lasted 28 years.", ("calculated",)).passed


@pytest.mark.parametrize(
    ("source", "right", "wrong"),
    [
        ("It opened in 1932 and closed in 1960", "It stood 28 years.", "It stood 38 years."),
        ("Sales rose from 240 to 300", "They grew by 25%.", "They grew by 35%."),
        ("17 of 48 voted", "That is 35.4%.", "That is 37.4%."),
        ("From 1.2 million to 3.4 million", "It rose 2.2 million.", "It rose 2.9 million."),
        ("Paid 50 of 80", "30 is left.", "0 is left."),
        ("Fees of $40, $55 and $40", "It is $40 + $55 + $40 = $135.", "It is $135."),
        ("It takes 2.5 hours", "So 2.5 x 60 = 150 minutes.", "So 2.5 x 70 = 175 minutes."),
        ("16 eggs, 9 sold at $2", "She earns 9 * 2 = 18.", "She earns 9 * 2 = 16."),
        ("60 cups, 15 and 25 eaten", "So 60 - 15 - 25 = 20.", "So 60 - 15 - 25 = 35."),
        ("8 at $5 and 8 at $3", "So 8 \u00d7 $5 + 8 \u00d7 $3 = $64.", "So 8 x 5 + 8 x 3 = 144."),
        ("1,200 in 7 days", "So 1,200 / 7 = 171.4 a day.", "So 1,200 / 0 = 9 a day."),
        ("71, 80 and 95", "71 + 80 + 95 = 246, and 246 / 3 = 82.", "247 / 3 = 82.3."),
    ],
)
def test_arithmetic_is_checked_by_code(source, right, wrong):
    assert check(right, ("calculated", source), sources=source).passed
    verdict = check(wrong, ("calculated", source), sources=source)
    assert verdict.passed is False and "bare equation" in verdict.feedback


@pytest.mark.parametrize(("subtotal", "passed"), [(204, True), (214, False)])
def test_a_claim_may_build_on_an_earlier_result_that_holds(subtotal, passed):
    source = "3 boxes at $68, and $25 to send"
    answer = f"The boxes cost ${subtotal}. In all, {subtotal} + 25 = {subtotal + 25}."
    verdict = check(answer, ("calculated", source), ("calculated", "$25"), sources=source)
    assert statuses(verdict) == ["supported" if passed else "unsupported"] * 2


def test_a_count_of_the_quotes_is_calculated():
    found = ("calculated", "Ann", "Bo", "Cy")
    passes = [check(f"{n} came.", found, sources="Ann, Bo and Cy came.").passed for n in (3, 4)]
    assert passes == [True, False]


def test_a_contradiction_is_fed_back_with_its_quote():
    verdict = check("Tolls were raised.", ("contradicted", TOLLS))
    assert verdict.feedback == f'Not supported: Tolls were raised.\n  The sources say: "{TOLLS}"'


@pytest.mark.parametrize(
    ("output", "claims"),
    [
        (
            "Dr. Lee paid 3.5 euros. [1] Was it fair?",
            ["Dr. Lee paid 3.5 euros. [1]", "Was it fair?"],
        ),
        (
            "# Red\n- Old\n2. Long\n\n|a|b|\n|-|-|\n```\nx\n```",
            ["Red", "Old", "Long", "|a|b|", "x"],
        ),
        ("桥很长。桥很红。", ["桥很长。", "桥很红。"]),
        *[
            (f"{first} {second}", [first, second])
            for first, second in [
                ("پل پرانا ہے\u06d4", "پل سرخ ہے\u06d4"),
                ("هل هو قديم؟", "نعم."),
                ("Կամուրջը հին է\u0589", "Այն կարմիր է\u0589"),
                ("ድልድዩ አሮጌ ነው።", "ቀይ ነው።"),
                ("တံတားဟောင်း။", "အနီရောင်။"),
                ("সেতুটি পুরনো।", "এটি লাল।"),
                ("ხიდი ძველია.", "ის წითელია."),
                ("สะพานนี้เก่าแก่มาก", "สะพานนี้ทาสีแดงทั้งหมด"),
                ("Il est «vieux.»", "Il est rouge."),
                ("It was painted.", "iPhones are banned."),
            ]
        ],
        *[
            (one, [one])
            for one in [
                "It has cars, bikes, etc. and costs approx. 3.5 euros.",
                'He asked "why not?" and left for the U.S. on foot.',
                "Es gibt z. B. Busse bzw. einen Zug.",
                "Он стар, и т. д. и т. п.",
            ]
        ],
        ({"a": "Old. Red.", "b": [{"n": 2}]}, ["a: Old.", "a: Red.", "b (a) n: 2"]),
    ],
)
def test_every_part_of_an_answer_is_a_claim(output, claims):
    verdict = check(output, *[("unsupported",)] * len(claims))
    assert [each.name for each in verdict.checks] == claims


def test_a_claim_that_the_model_leaves_out_is_asked_for_and_never_passed():
    model = ScriptedModel(lambda prompt: findings(OPENED))
    with pytest.raises(EvaluatorError, match="claim 2 is not graded"):
        Grounded(model, SOURCES)("Tell me.", "It opened in 1932. It is red.")
    assert "claim 2 is not graded" in model.prompts[1]


@pytest.mark.parametrize(
    ("sentence", "passed"),
    [
        ("Can I help with anything else?", True),
        ("Here is what I found:", True),
        ("I hope that helps, Maria!", True),
        ("It cost 9 million.", False),
        ("Eiffel built it (who else?) in Paris.", False),
        ("It is red [1].", False),
        ("It was designed by Eiffel.", False),
        ("The towers are painted red.", False),
    ],
)
def test_the_model_cannot_wave_a_statement_through_as_no_claim(sentence, passed):
    verdict = check(f"It opened in 1932. {sentence}", OPENED, ("no claim",), task="I am Maria.")
    assert verdict.passed is passed


def judging(first, second=None):
    """A judge with one verdict for every claim, and another for its second look at the turn."""

    def reply(prompt):
        verdict = (second or first) if "Sentences of the reply" in prompt else first
        return findings(*[(verdict,)] * 8)

    return ScriptedModel(reply)


def test_a_blank_reply_or_a_fact_with_no_source_fails():
    verdicts = [
        Grounded(ScriptedModel([]), SOURCES)("Tell me.", " "),
        Grounded(ScriptedModel([]))("Is it red?", "It is red."),
        Grounded(judging("unsupported"), lambda task: [" "])("Tell me.", "It is red."),
    ]
    assert [(verdict.passed, verdict.status) for verdict in verdicts] == [
        (False, "empty"),
        (False, "no_sources"),
        (False, "no_sources"),
    ]


@pytest.mark.parametrize("sources", [None, SOURCES])
@pytest.mark.parametrize(
    ("message", "reply"),
    [
        ("Thanks!", "You're welcome. Goodbye!"),
        ("Danke.", "Gern geschehen, melden Sie sich jederzeit."),
        ("ありがとう。", "どういたしまして。"),
        ("Where is order 12?", "Do you mean order 12 of this year?"),
        ("أين هو؟", "أي طلب تقصد؟"),
    ],
)
def test_a_turn_with_nothing_to_check_is_settled_but_not_passed(sources, message, reply):
    verdict = Grounded(judging("no claim"), sources)(message, reply)
    assert (verdict.passed, verdict.score, verdict.basis) == (None, None, "nothing")
    assert verdict.settled


@pytest.mark.parametrize("sources", [None, SOURCES])
@pytest.mark.parametrize(
    ("message", "reply", "second_look"),
    [
        ("When did it open?", "Happy to help!", "no claim"),
        ("いつ開通しましたか\uff1f", "ありがとうございます。", "no claim"),
        ("When did it open?", "It was designed by Eiffel. Anything else?", "no claim"),
        ("Describe the bridge.", "The bridge is red.", "no claim"),
        ("Thanks!", "You get 20% off!", "no claim"),
        ("Thanks!", "You're welcome [1]!", "no claim"),
        ("When did it open?", "Anything else?", "evasive"),
        ("Describe it.", "Have a nice day!", "evasive"),
        ("Thanks!", "We ship for free!", "unsupported"),
    ],
)
def test_an_evasion_or_a_fact_is_no_such_turn(sources, message, reply, second_look):
    verdict = Grounded(judging("no claim", second_look), sources)(message, reply)
    assert verdict.passed is False and verdict.feedback


def test_a_question_back_is_settled():
    assert Grounded(judging("no claim", "clarifying"), SOURCES)("Is it old?", "Which one?").settled


def test_a_sentence_that_the_second_look_leaves_out_is_not_let_through():
    model = ScriptedModel(lambda prompt: findings(("no claim",)))
    with pytest.raises(EvaluatorError, match="claim 2 is not graded"):
        Grounded(model)("Thanks!", "You're welcome! Your refund is on its way.")


NAMED = {"history.md": SOURCES[0], "tolls.md": SOURCES[1]}
PAGES = [
    Document(text, metadata={"url": f"https://a.example/{name}"}) for name, text in NAMED.items()
]
SEARCH = f"[2] {SOURCES[0]}\n[1] {SOURCES[1]}"


@pytest.mark.parametrize(
    ("sources", "citation", "fault"),
    [
        (SOURCES, "[1]", ""),
        (SOURCES, "[sic]", ""),
        (SOURCES, "[2]", "[2] does not say this. The support is in [1]."),
        (SOURCES, "[1, 3]", "[3] is not one of the sources."),
        (SOURCES, "(Source 2)", "[2] does not say this"),
        (NAMED, "[history.md]", ""),
        (NAMED, "(source: tolls.md)", "[tolls.md] does not say this"),
        (NAMED, "[other.md]", "[other.md] is not one"),
        (PAGES, "[here](https://a.example/history.md)", ""),
        (PAGES, "[here](https://a.example/tolls.md)", "does not say this"),
        (PAGES, "[2]\n\n[2]: https://a.example/history.md", ""),
        (PAGES, "https://a.example/hist", "is not one"),
        (SEARCH, "[2]", ""),
        (SEARCH, "[1]", "[1] does not say this. The support is in [2]."),
    ],
)
def test_a_citation_must_point_at_the_support(sources, citation, fault):
    verdict = check(f"It opened in 1932 {citation}", OPENED, sources=sources)
    assert statuses(verdict) == ["miscited" if fault else "supported"]
    assert fault in verdict.feedback
    assert verdict.feedback.startswith("Wrong citation: It opened") == bool(fault)


def test_the_default_sources_are_the_tools_results_of_every_turn():
    messages = [
        *called("history", "One hit.", artifact=[Document(SOURCES[0])]),
        AIMessage("It is red."),
        HumanMessage("It is blue."),
        *called("owner", json.dumps({"name": "Zoë"}), artifact={"tolls": SOURCES[1]}),
        *called("Answer", "Returning structured response: It is green."),
    ]
    answer = "It is old. Bridge 77 is Zoë's. It is free. It is red. It is blue. It is green."
    quotes = [OPENED, '"name": "Zoë"', TOLLS, "It is red", "It is blue", "It is green"]
    verdict = check(answer, *quotes, sources=None, task=Task(prompt="Well?", messages=messages))
    assert statuses(verdict) == ["supported"] * 3 + ["unsupported"] * 3


def test_steps_are_sources_but_the_agents_own_actions_are_not():
    draft = Draft(output="It is old. It is red.", steps=[Step(action="red", observation=OPENED)])
    assert statuses(check(draft, OPENED, "red", sources=None)) == ["supported", "unsupported"]


def test_an_earlier_stages_rows_are_a_source_but_its_copy_of_the_draft_is_not():
    def query(task, draft):
        return Verdict(passed=True, data={"rows": [["Oslo", 12]], "query": "It is red"})

    model = ScriptedModel([findings('"Oslo", 12', "It is red")])
    verdict = Chain(query, Grounded(model))("Tell me.", "Oslo has 12. It is red.")
    assert statuses(verdict.stages[1]) == ["supported", "unsupported"]


def test_a_function_may_give_the_sources():
    async def of_draft(task, draft):
        return draft.metadata["read"]

    draft = Draft(output="It is old.", metadata={"read": SOURCES})
    task = {"prompt": "Tell me.", "metadata": {"pages": NAMED}}
    for sources in (of_draft, lambda task: task.metadata["pages"]):
        assert check(draft, OPENED, sources=sources, task=task).passed
        assert not Grounded(ScriptedModel([]), sources).deterministic


def test_a_long_answer_is_checked_in_parts_and_its_feedback_is_bounded():
    def reply(prompt):
        part = re.search(r"only claims (\d+) to (\d+)", prompt)
        first, last = map(int, part.groups()) if part else (1, 8)
        return findings(*[("unsupported",)] * (last - first + 1), first=first)

    verdict = Grounded(ScriptedModel(reply), SOURCES)("Tell me.", f"It is {'so ' * 900}red. " * 50)
    assert len(verdict.checks) == 50
    assert verdict.feedback.endswith("20 more claims are not supported.")
    assert len(verdict.feedback) < 20_000
    assert Grounded(ScriptedModel([]), SOURCES)("Tell me.", "Red. " * 1001).status == "too_long"


def long_case(count, size):
    """Sources of about `size` characters, and `count` of their sentences as an answer."""
    chance = random.Random(1)
    words = ["".join(chance.choices("abcdefgh", k=7)) for _ in range(3_000)]
    sentences = [" ".join(chance.choices(words, k=6)).capitalize() + "." for _ in range(size // 49)]
    return " ".join(sentences), chance.sample(sentences, count)


def quoting(claims, most=1_000):
    """A judge that supports a claim if the sources shown have it. It grades `most` at once."""

    def reply(prompt):
        shown, _, listed = prompt.rpartition("Claims:")
        part = re.search(r"only claims (\d+) to", listed)
        numbers = [int(n) for n in re.findall(r"(?m)^(\d+)\. ", listed)]
        numbers = [n for n in numbers if not part or n >= int(part[1])][:most]
        found = [claims[n - 1] if claims[n - 1] in shown else ("unsupported",) for n in numbers]
        return findings(*found, first=numbers[0])

    return ScriptedModel(reply)


@pytest.mark.slow
@pytest.mark.parametrize(("count", "size"), [(30, 9_000), (100, 60_000), (40, 250_000)])
def test_long_sources_are_sent_about_once(count, size):
    source, claims = long_case(count, size)
    model = quoting(claims)
    assert Grounded(model, source)("Summarise.", " ".join(claims)).passed
    assert sum(
        prompt.index("Question:") - prompt.index("Source [") for prompt in model.prompts
    ) < 1.1 * len(source)


def test_a_model_that_cannot_grade_all_claims_at_once_gets_them_in_batches():
    source, claims = long_case(20, 5_000)
    model = quoting(claims, most=8)
    assert Grounded(model, source)("Summarise.", " ".join(claims)).passed
    assert "only claims 17 to 20" in model.prompts[-1]


def test_sources_that_do_not_fit_are_cut_to_the_passages_that_matter():
    def reply(prompt):
        overflow = Fail(400, "This model's maximum context length is 100 tokens")
        return overflow if len(prompt) > 20_000 else findings(OPENED)

    filler = "Nothing of note happened.\n" * 2_000
    with OpenAIServer(reply) as server:
        model = resolve_model("vllm:judge", base_url=server.url)
        assert Grounded(model, filler + SOURCES[0] + filler)("When?", "It opened in 1932.").passed
    assert SOURCES[0] in server.prompts[-1]


def test_a_refusal_is_no_verdict():
    refusal = AIMessage(findings(OPENED), additional_kwargs={"refusal": "I cannot."})
    with pytest.raises(ModelRefusal, match="I cannot"):
        Grounded(ScriptedModel([refusal]), SOURCES)("Tell me.", "It is old.")


@pytest.mark.parametrize("options", [{"sources": Path("a.txt")}, {"sources": 7}, {"threshold": 2}])
def test_mistakes_fail_when_it_is_built(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Grounded(ScriptedModel([]), **options)
