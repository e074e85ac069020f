import dataclasses
import hashlib
import json
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from reflexion_graph.datasets import load_dataset, sources
from reflexion_graph.datasets.sources import Remote
from reflexion_graph.errors import InputError, Outage

ROWS = [{"question": f"{n}?", "answer": "yes"} for n in range(3)]
BODY = "".join(f"{json.dumps(row)}\n" for row in ROWS).encode()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.asked.append(self.path)
        reply = server.replies.pop(0) if server.replies else server.files.get(self.path, 404)
        body = BODY[:10] if reply == "cut" else reply if isinstance(reply, bytes) else b""
        self.send_response(reply if isinstance(reply, int) else 200)
        self.send_header("Location", "/tiny.jsonl")
        self.send_header("Content-Length", str(len(BODY if reply == "cut" else body)))
        self.end_headers()
        self.wfile.write(body)

    def do_HEAD(self):
        self.send_response(302)
        if self.server.published:
            self.send_header("X-Linked-ETag", f'"{self.server.published}"')
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """It mirrors every name, so no test here can ask an official source."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.replies, server.files = [], [], {"/tiny.jsonl": BODY}
        server.published = None
        server.cache = tmp_path / "cache" / "datasets-v1"
        server.url = f"http://127.0.0.1:{server.server_port}"
        remote = Remote("tiny.jsonl", f"{server.url}/official", hashlib.sha256(BODY).hexdigest())
        monkeypatch.setitem(sources.SOURCES, "tiny+", [remote])
        monkeypatch.setenv("REFLEXION_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("REFLEXION_DATA_MIRROR", server.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_it_is_downloaded_once_from_its_own_address(server, monkeypatch, capsys):
    monkeypatch.delenv("REFLEXION_DATA_MIRROR")
    server.replies = [302]
    assert [problem.task.prompt for problem in load_dataset("tiny+")] == ["0?", "1?", "2?"]
    assert load_dataset("Tiny_Plus") == load_dataset(server.cache / "tiny.jsonl")
    assert server.asked == ["/official", "/tiny.jsonl"]
    assert capsys.readouterr() == ("", f"Downloading tiny.jsonl from {server.url}/official\n")


@pytest.mark.parametrize("replies", [[401], ["cut"]])
def test_a_mirrors_password_is_not_shown(server, monkeypatch, capsys, caplog, replies):
    caplog.set_level("DEBUG")
    monkeypatch.setenv("REFLEXION_DATA_MIRROR", server.url.replace("//", "//me:hunter22@"))
    server.replies = list(replies)
    with pytest.raises(Outage, match="from the mirror") as caught:
        load_dataset("tiny+")
    assert "hunter22" not in f"{caught.value}{capsys.readouterr()}{caplog.text}"


def test_a_file_in_the_first_layout_of_the_cache_is_not_downloaded_again(server):
    server.cache.mkdir(parents=True)
    (server.cache / "tiny.jsonl").write_bytes(BODY)
    assert (len(load_dataset("tiny+")), server.asked) == (3, [])


@pytest.mark.parametrize(
    ("replies", "cause"),
    [([404], "answered 404"), (["cut"], "complete"), ([BODY + b" "], "does not match")],
)
def test_a_failure_leaves_nothing_and_says_what_to_do(server, replies, cause):
    server.replies = list(replies)
    with pytest.raises(Outage, match=f"{cause}.* put it at .*tiny.jsonl"):
        load_dataset("tiny+")
    assert (os.listdir(server.cache), len(server.asked)) == ([], len(replies))


@pytest.fixture
def unpinned(server, monkeypatch):
    remote = dataclasses.replace(sources.SOURCES["tiny+"][0], sha256=None)
    monkeypatch.setitem(sources.SOURCES, "tiny+", [remote])


def test_a_file_with_no_pin_must_have_the_checksum_that_the_hub_publishes(server, unpinned):
    server.published = hashlib.sha256(BODY).hexdigest()
    server.replies = [BODY.replace(b"yes", b"no!")]
    with pytest.raises(Outage, match=f"expected {server.published}"):
        load_dataset("tiny+")
    assert len(load_dataset("tiny+")) == 3


def test_a_file_that_nothing_confirms_is_not_downloaded(server, unpinned):
    with pytest.raises(Outage, match=r"no checksum.*give its path"):
        load_dataset("tiny+")
    assert server.asked == []


def test_every_file_is_pinned_or_at_one_commit_of_the_hub():
    remotes = [remote for name in sources.SOURCES for remote in sources.SOURCES[name]]
    at_commit = re.compile(r"https://huggingface\.co/datasets/.*/resolve/[0-9a-f]{40}/")
    loose = [r.url for r in remotes if not (r.sha256 or at_commit.match(r.url))]
    assert loose == []


def test_a_damaged_copy_is_replaced(server):
    server.cache.mkdir(parents=True)
    (server.cache / "tiny.jsonl").write_bytes(BODY[:10])
    assert len(load_dataset("tiny+")) == 3
    assert os.listdir(server.cache) == ["tiny.jsonl"]


def test_side_by_side(server):
    with ThreadPoolExecutor(4) as pool:
        assert [len(each) for each in pool.map(load_dataset, ["tiny+"] * 4)] == [3] * 4
    assert os.listdir(server.cache) == ["tiny.jsonl"]


def test_bad_input(server, monkeypatch):
    with pytest.raises(InputError, match=r"no file humanevl.*Did you mean 'humaneval'"):
        load_dataset("humanevl")
    monkeypatch.setenv("REFLEXION_DATA_MIRROR", "/a/folder")
    with pytest.raises(InputError, match="REFLEXION_DATA_MIRROR must be"):
        load_dataset("tiny+")
    monkeypatch.setenv("REFLEXION_CACHE", __file__)
    with pytest.raises(InputError, match="REFLEXION_CACHE sets that folder"):
        load_dataset("tiny+")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "file", "count"),
    [
        ("HumanEval", "HumanEval.jsonl.gz", 164),
        ("humaneval+", "HumanEvalPlus.jsonl.gz", 164),
        ("mbpp", "mbpp.jsonl", 500),
        ("mbpp-train", "mbpp.jsonl", 474),
        ("mbpp-typed", "mbpp-typed.jsonl", 397),
        ("mbpp+", "MbppPlus.jsonl.gz", 378),
        ("bigcodebench", "BigCodeBench.jsonl.gz", 1140),
        ("gsm8k", "gsm8k_test.jsonl", 1319),
    ],
)
def test_the_published_files_pass_their_checks(server, shared_data, name, file, count):
    server.replies = [(shared_data / "tasks" / file).read_bytes()]
    assert len(load_dataset(name)) == count
