import random
import re
import sys

import pytest

from reflexion_graph.errors import InputError
from reflexion_graph.reflexicoder import parse_trajectory
from reflexion_graph.reflexicoder.trajectory import unfenced
from tests.support.trajectories import answer, reflection, trajectory

THINK = "<think>Plan.</think>\n"
A, B, R = answer("a = 1"), answer("b = 2"), reflection()


def programs(text):
    return [unfenced(each).strip() for each in parse_trajectory(text).answers]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_reads_every_block(newline):
    found = parse_trajectory(trajectory("a", "b", "c").replace("\n", newline), strict=True)
    assert found.think == "Plan."
    assert [unfenced(each).strip() for each in found.answers] == ["a", "b", "c"]
    assert found.reflections == (f"STATUS: BUG_DETECTED{newline}The sign is wrong.",) * 2


@pytest.mark.parametrize(
    "text",
    [
        "<think></think><answer>```python\na\n```</answer><reflection></reflection>" + B,
        f" \n{THINK}\n\n{A} \t{reflection('No status.')}{B}\n",
        THINK + "<answer>Here:\n```python\na\n```\nDone.</answer>" + R + B,
        f"<think>I will write <answer> tags, as in\n{A}\n</think>{A}{R}{B}",
        THINK + A + reflection("The <answer> above ends at `</reflection>`, I think.") + B,
        THINK + A + "<reflection>`a` must be 'b'</reflection>" + B,
    ],
)
def test_strict_accepts(text):
    assert len(parse_trajectory(text, strict=True).answers) == 2


@pytest.mark.parametrize(
    ("text", "fault", "salvaged"),
    [
        (A + R + B, "does not begin with <think>", 2),
        (f"Use <answer> tags, like\n</think>\n{A}{R}{B}", "does not begin with <think>", 2),
        (f"Sure!{THINK}{A}{R}{B}", "text outside", 2),
        (f"{THINK}{A}Now:{R}{B}", "text outside", 2),
        (f"{THINK}{A}{R}{B}Bye", "text outside", 2),
        (f"{THINK}{THINK}{A}{R}{B}", "text outside", 2),
        (THINK + A, "no <reflection>", 1),
        (THINK + A + R, "does not end with an <answer>", 1),
        (THINK + A + B + R + B, "no <reflection> between", 3),
        (THINK + R + A + R + B, "does not follow an <answer>", 2),
        (THINK + A + R + R + B, "does not follow an <answer>", 2),
        (f"<think>Plan.\n{A}{R}{B}", "<think> is not closed", 2),
        (f"{THINK}{A}<reflection>Hm.\n{B}", "<reflection> is not closed", 2),
        (THINK + A.removesuffix("</answer>") + R + B, "<answer> is not closed", 2),
        (THINK + A.removesuffix("</answer>") + "</reflection>" + B + R + A, "is not closed", 3),
        (THINK + A + R + B.removesuffix("</answer>"), "<answer> is not closed", 2),
        (THINK + "<answer>a = 1</answer>" + R + B, "no fenced python", 2),
        (THINK + A.replace("python", "js") + R + B, "no fenced python", 2),
        (THINK + A.replace("\n```\n", "\n") + R + B, "no fenced python", 2),
        (THINK + A + R + B.replace("\n```\n", "\n"), "no fenced python", 2),
        ("", "does not begin", 0),
    ],
)
def test_strict_names_the_fault_and_lenient_salvages(text, fault, salvaged):
    with pytest.raises(InputError, match=fault):
        parse_trajectory(text, strict=True)
    found = parse_trajectory(text)
    assert (found.well_formed, len(found.answers)) == (False, salvaged)


@pytest.mark.parametrize(
    "code",
    [
        'TAGS = ["<answer>", "</answer>", "<reflection>", "</think>"]',
        "x = 1  # stops at </answer>",
        'PAGE = """\n</answer>\n<reflection>\n<answer>\n"""',
        'def f():\n    """Use:\n    ```python\n    f()\n    ```\n    </answer>\n    """',
    ],
)
@pytest.mark.parametrize("think", [THINK, ""])
def test_code_may_mention_a_tag(code, think):
    found = parse_trajectory(trajectory(code, code, think=think))
    assert found.answers == (f"```python\n{code}\n```",) * 2
    assert found.well_formed == bool(think)


def test_a_skipped_reflection_keeps_the_others_in_place():
    assert parse_trajectory(THINK + A + B + reflection("On b.") + A).reflections == ("", "On b.")


def test_a_cut_anywhere_keeps_the_complete_answers_and_no_other():
    text = trajectory("a = 1", "b = 2", "c = 3")
    for end in range(len(text)):
        found = parse_trajectory(text[:end])
        assert len(found.answers) == len(re.findall(r"= \d\n```", text[:end])), text[:end]
    assert parse_trajectory(text[: text.index("c = 3") + 3]).unfinished == "```python\nc ="


def test_only_text_is_parsed():
    with pytest.raises(InputError, match="not NoneType"):
        parse_trajectory(None)


PIECES = [
    *(f"<{slash}{tag}>" for slash in ("", "/") for tag in ("think", "answer", "reflection")),
    *("```python\n", "\n```\n", "```", "````", "\n", "\n", " ", "    ", "x", '"', "`", "<", "\0"),
    *(A, R, THINK),
]
_BODY = r"(?:(?!</?(?:think|answer|reflection)>).)*"
_ANSWER = r"<answer>\n```python\n[^`<]*\n```\n</answer>"
PLAIN = re.compile(
    rf"\s*<think>{_BODY}</think>\s*{_ANSWER}(\s*<reflection>{_BODY}</reflection>\s*{_ANSWER})+\s*",
    re.DOTALL,
)
SHAPE = re.compile(
    r"\s*<think>.*</think>\s*<answer>.*</answer>\s*<reflection>.*</reflection>\s*"
    r"<answer>.*```python.*```.*</answer>\s*",
    re.DOTALL,
)


@pytest.mark.slow
def test_fuzzing_against_a_narrower_and_a_wider_grammar():
    rng = random.Random(0)
    accepted = 0
    for _ in range(6000):
        parts = [THINK, A, R, B, *[R, A] * rng.randrange(2)] if rng.random() < 0.7 else []
        for _ in range(rng.randrange(3) if parts else 25):
            place = rng.randrange(len(parts) + 1)
            parts[place : place + rng.randrange(2)] = [rng.choice(PIECES)]
        text = "".join(parts)
        if rng.random() < 0.3:
            cut = rng.randrange(len(text) + 1)
            text = text[:cut] + rng.choice(PIECES) + text[cut:]
        found = parse_trajectory(text)
        assert all(each in text for each in (*found.answers, *found.reflections)), text
        assert len(found.reflections) <= len(found.answers), text
        assert found.well_formed or not PLAIN.fullmatch(text), text
        if found.well_formed:
            accepted += 1
            assert SHAPE.fullmatch(text), text
            assert len(found.answers) == len(found.reflections) + 1 > 1, text
    assert 1000 < accepted < 5000


@pytest.mark.parametrize(
    "unit",
    [
        "<answer>\n```python\nx = 1\n",
        "<answer>\n```python\nx = 1\n```\n",
        "<answer>\n````python\n```\n</answer>\n",
        A + R,
        *("<answer>", "</answer>", "<think>", "<reflection>", " ", "`", "\n```"),
    ],
)
def test_the_work_on_a_looping_reply_grows_no_faster_than_its_length(unit):
    def calls(repeats):
        events = []
        sys.setprofile(lambda frame, event, argument: events.append(event))
        try:
            found = parse_trajectory(THINK + unit * repeats)
        finally:
            sys.setprofile(None)
        assert not found.well_formed
        return len(events)

    assert calls(400) <= 4.2 * calls(100)
