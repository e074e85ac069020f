"""Running the Python snippets of a page, and keeping what the page shows of their output true.

    python -m tests.support.snippets docs/PAGE.md [--again]

That rewrites the `text` block after each snippet with what the snippet prints. A snippet that is
new or has changed gets its replies from the real local model, and they are saved in tests/replies.
With `--again`, every snippet of the page does. A hosted model's name, such as `openai:NAME`, is
answered by the local model too, so a page that shows such output must say so.

A page's snippets run in order, in one empty folder, each as a program of its own. One that comes
right after `<!-- continued -->` keeps the names of the one before it. A block that opens with
`title="NAME"`, in any language, is not run: it is written to the folder as that file.
"""

import argparse
import io
import json
import re
import sys
import tempfile
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest
from langchain_openai.chat_models.base import BaseChatOpenAI

from reflexion_graph.models import local
from tests.support.replies import ReplayServer, ask_the_model, digest, request_digest

ROOT = Path(__file__).resolve().parents[2]
REPLIES = ROOT / "tests" / "replies"
BLOCK = re.compile(
    r'(?ms)^(?P<fence>`{3,})(?P<language>\w*)(?: title="(?P<file>[^"]+)")?\n'
    r"(?P<body>.*?)^(?P=fence)$"
)
AT_MOST_A_PARAGRAPH = re.compile(r"\n+(?:[^#\n].*\n)*\n*")


@dataclass
class Snippet:
    code: str
    line: int
    continued: bool
    files: dict
    """The files that the page has shown since the last snippet."""
    shown: str
    span: tuple
    """Where the page shows the output, or would."""

    @property
    def key(self):
        """Names the snippet's replies. Its layout and its comments do not count."""
        return digest(" ".join(re.findall(r"\w+", re.sub(r"(?m)(^ *|  )# .*", "", self.code))))


def read_snippets(text):
    blocks, snippets, files = list(BLOCK.finditer(text)), [], {}
    for block, after in zip(blocks, [*blocks[1:], None], strict=False):
        if block["file"]:
            files[block["file"]] = block["body"]
        elif block["language"] == "python":
            before, shown, span = text[: block.start()], "", (block.end(), block.end())
            is_text = after and after["language"] == "text" and not after["file"]
            if is_text and AT_MOST_A_PARAGRAPH.fullmatch(text, block.end(), after.start()):
                shown, span = tidy(after["body"]), after.span()
            continued = before.rstrip().endswith("<!-- continued -->")
            line = before.count("\n") + 1
            snippets.append(Snippet(block["body"], line, continued, files, shown, span))
            files = {}
    return snippets


def tidy(output):
    return "\n".join(line.rstrip() for line in output.splitlines()).strip("\n")


def replies_file(page):
    name = page.resolve().relative_to(ROOT).with_suffix("").as_posix()
    return REPLIES / f"{name.removeprefix('docs/').replace('/', '-')}.json"


def read_replies(page):
    file = replies_file(page)
    return json.loads(file.read_text("utf-8")) if file.exists() else {}


class Session:
    """Runs snippets one after another. Every model that they name is at `server`."""

    def __init__(self, server, scripts):
        self.server, self.scripts = server, scripts
        self.names = {}
        self.local_names = {}
        """What `local_model` was given, by the name that its requests carry."""

    def run(self, snippet, replies, record=None):
        """What the snippet prints."""
        for name, text in snippet.files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text, "utf-8")
        if not snippet.continued:
            self.names = {"__name__": "__main__"}
        script = self.scripts / f"line_{snippet.line}.py"
        script.write_text(snippet.code, "utf-8")
        self.server.load(replies, record)
        with redirect_stdout(io.StringIO()) as printed:
            exec(compile(snippet.code, script, "exec"), self.names)
        return tidy(printed.getvalue())


@contextmanager
def session_for(snippets):
    with ExitStack() as stack:
        scripts = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        session = Session(stack.enter_context(ReplayServer()), scripts)
        (scripts / "work").mkdir()
        patch.chdir(scripts / "work")
        patch.setenv("REFLEXION_STATE", str(scripts / "state"))
        patch.setenv("OPENAI_API_KEY", "made-up")
        patch.setenv("OPENAI_BASE_URL", session.server.url)
        patch.delenv("OPENAI_API_BASE", raising=False)
        # The local model speaks Chat Completions, whichever API the hosted model would take.
        patch.setattr(BaseChatOpenAI, "_use_responses_api", lambda self, payload: False)
        real = local.local_model

        def local_model(name_or_path=None, **options):
            model = real(name_or_path, **options)
            session.local_names[model.model_name] = name_or_path
            return model

        running = SimpleNamespace(url=session.server.url, key="made-up")
        stand_in = SimpleNamespace(start=lambda: running, running=lambda: running)
        patch.setattr(local, "local_model", local_model)
        patch.setattr("reflexion_graph.models.local.chat.server_for", lambda settings: stand_in)
        if any("E2BSandbox(" in snippet.code for snippet in snippets):
            from tests.support.e2b_server import serving

            stack.enter_context(serving(patch))
        yield session


def faults(text, recorded):
    """What is untrue in a page: each snippet must print what is shown, from its own replies."""
    snippets, found = read_snippets(text), []
    with session_for(snippets) as session:
        for snippet in snippets:
            try:
                printed = session.run(snippet, recorded.get(snippet.key, []))
            except Exception:
                if not session.server.unanswered:
                    raise
            if session.server.unanswered:
                prompt = session.server.unanswered[0]
                return [*found, f"Line {snippet.line} has no recorded reply to:\n{prompt}"]
            if session.server.unused:
                found.append(f"Line {snippet.line} makes fewer calls than were recorded.")
            if printed != snippet.shown:
                found.append(f"Line {snippet.line} prints:\n{printed}\nand shows:\n{snippet.shown}")
    if recorded.keys() - {snippet.key for snippet in snippets}:
        found.append("Replies are recorded for a snippet that has changed or gone.")
    return found


def with_output(text, outputs):
    """The page, showing after each snippet the output that `outputs` has under its code."""
    for snippet in reversed(read_snippets(text)):
        output, (start, end) = outputs.get(snippet.code, snippet.shown), snippet.span
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`{3,}", output))])
        block = f"\n\n{fence}text\n{output}\n{fence}" if output else ""
        text = text[:start].rstrip("\n") + block + text[end:]
    return text


def refresh(page, again=False):
    snippets = read_snippets(page.read_text("utf-8"))
    old = {} if again else read_replies(page)
    reusable = [reply for replies in old.values() for reply in replies]
    new, outputs = {}, {}
    with session_for(snippets) as session:

        def record(request):
            for reply in reusable:
                if reply["request"] == request_digest(request):
                    reusable.remove(reply)
                    return reply
            reply = ask_the_model(request, session.local_names.get(request["model"]))
            print(f"  the model said: {reply['message']}", file=sys.stderr)
            return reply

        for snippet in snippets:
            print(f"{page.name}, line {snippet.line}", file=sys.stderr)
            try:
                outputs[snippet.code] = session.run(snippet, old.get(snippet.key, []), record)
            finally:  # Replies are slow to get, so a snippet that crashes keeps them.
                if session.server.given:
                    new[snippet.key] = session.server.given
                save_replies(page, old | new)
            # The page is read again, because its author may have edited it meanwhile.
            page.write_text(with_output(page.read_text("utf-8"), outputs), "utf-8")
    save_replies(page, new)


def save_replies(page, replies):
    if not replies:
        replies_file(page).unlink(missing_ok=True)
        return
    REPLIES.mkdir(exist_ok=True)
    replies_file(page).write_text(json.dumps(replies, indent=1, ensure_ascii=False) + "\n", "utf-8")


if __name__ == "__main__":
    import tests.conftest  # noqa: F401 (turns telemetry off, and removes real keys)

    parser = argparse.ArgumentParser(description="Rewrite the output that pages show.")
    parser.add_argument("pages", nargs="+", type=Path)
    parser.add_argument("--again", action="store_true", help="record every reply anew")
    arguments = parser.parse_args()
    for each in arguments.pages:
        refresh(each.resolve(), arguments.again)
