import pytest

from reflexion_graph._util.worker import WorkerEnded, WorkerProcess

SCRIPT = """
import faulthandler, marshal, os, sys, time
reply = "ready"
while True:
    sys.stdout.buffer.write(marshal.dumps(reply))
    sys.stdout.buffer.flush()
    request = marshal.load(sys.stdin.buffer)
    if request == "hang":
        faulthandler.dump_traceback_later(0.01, exit=True)
        time.sleep(600)
    if request == "crash":
        raise KeyError("no such thing")
    print("noise" * 50_000, file=sys.stderr)
    reply = (os.getpid(), request)
"""


def test_one_process_answers_until_it_is_closed():
    worker = WorkerProcess("-S", "-c", SCRIPT)
    pid, reply = worker.ask([b"\0", 1.5])
    assert (reply, worker.ask(None)) == ([b"\0", 1.5], (pid, None))
    worker.close()
    assert worker.ask(None)[0] != pid


@pytest.mark.parametrize("asked", ["hang", "crash"])
def test_it_says_why_it_ended_and_starts_again(asked):
    worker = WorkerProcess("-S", "-c", SCRIPT)
    with pytest.raises(WorkerEnded) as ended:
        worker.ask(asked)
    assert (ended.value.started, ended.value.timed_out) == (True, asked == "hang")
    assert ("no such thing" in str(ended.value)) is (asked == "crash")
    assert worker.ask(1)[1] == 1


def test_a_script_that_cannot_start_gives_its_error():
    with pytest.raises(WorkerEnded, match="No module named 'nowhere'") as ended:
        WorkerProcess("-S", "-c", "import nowhere").ask(1)
    assert not ended.value.started
