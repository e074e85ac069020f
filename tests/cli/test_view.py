import io
from contextlib import redirect_stdout

from reflexion_graph.cli.view import RunDisplay


def shown(*events):
    with redirect_stdout(io.StringIO()) as file:
        display = RunDisplay()
        for event in events:
            display.show(event)
    return file.getvalue()


def drafted(id_, output, parent=None):
    return {"type": "drafted", "attempt": id_, "parent": parent, "output": output}


def failed(id_, feedback="", repeats=None):
    verdict = {"passed": False, "feedback": feedback}
    return {"type": "evaluated", "attempt": id_, "verdict": verdict, "repeats": repeats}


def test_piped_text_is_plain_unwrapped_and_inert():
    text = shown(
        drafted("1", "word " * 50 + "end\n\x1b[2J\rPassed\u202e\ud800"), failed("1", "[/x]")
    )
    assert text.splitlines()[1:] == [
        "  " + "word " * 50 + "end",
        r"  \x1b[2J\rPassed\u202e\ud800",
        "",
        "Failed",
        "  [/x]",
        "",
    ]


def test_verdicts_of_parallel_attempts_say_whose_they_are():
    text = shown(drafted("1", "a"), drafted("2", "b"), failed("1"), failed("2"))
    assert "Attempt 1: failed\n\nAttempt 2: failed\n" in text


def test_a_repeat_is_named_and_a_change_is_shown_as_a_diff():
    text = shown(
        drafted("1", "a"),
        drafted("2", "a", "1"),
        failed("2", "as before", repeats="1"),
        drafted("3", "b", "2"),
    )
    assert "Attempt 2 (no change from attempt 1)\n\nFailed, as attempt 1 did\n\n" in text
    assert "Attempt 3 (changes from attempt 2)\n  -a\n  +b\n" in text


def test_a_fault_is_shown_only_if_the_run_outlives_it():
    fault = {"type": "faulted", "role": "actor", "message": "The model timed out."}
    assert shown(fault, {"type": "drafting", "attempt": "2", "parent": None}) == ""
    assert "timed out" in shown(fault, {"type": "stopped", "stop_reason": "passed"})
