"""What a person sees of a run: each attempt as it happens, the best one, and the totals."""

import difflib
import json
import re
import sys
import textwrap
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from langchain_core.messages import BaseMessage
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.syntax import Syntax
from rich.text import Text

from reflexion_graph._util.text import shorten
from reflexion_graph.bench.records import has_unseen_drafts
from reflexion_graph.bench.wording import dollars
from reflexion_graph.cli.terminal import counted, printable
from reflexion_graph.extraction.syntax import is_code, parse
from reflexion_graph.reflection.reflector import feedback_of
from reflexion_graph.types import REVIEW, Result, Spend, Verdict, as_text, total_cost

_TAIL_LINES = 12
_DIFF_STYLES = {"+": "green", "-": "red", "@": "dim"}
_ACTIVITIES = {"drafting": "Writing", "drafted": "Checking", "reflecting": "Reflecting on"}

_REASONS = {
    "unchecked": "unchecked (nothing certifies the output)",
    "finished": "finished (the strategy has no more moves)",
    "review": "review (the command passes, but a person must check how)",
    "gave_up": "gave_up (the actor says that the task cannot be done)",
    **{limit: f"{limit} (budget spent)" for limit in ("attempts", "tokens", "seconds", "cost")},
    "cost_unknown": "cost_unknown (--cost needs a --price for this model)",
}
_PLAIN_STATUSES = (None, "passed", "failed", "pending", "unchecked", REVIEW)


class RunDisplay:
    """Prints each finished step. At a terminal, the step under way streams in below them.

    Text from a model or a program passes through `printable`, and is never read as markup.
    """

    def __init__(
        self, *, as_json: bool = False, edits_files: bool = False, metered: bool = True
    ) -> None:
        """With `edits_files`, the work is in the files, and a draft's text only describes it.

        Without `metered`, the actor's model calls are not seen.
        """
        self._as_json, self._edits_files, self._metered = as_json, edits_files, metered
        self._feedback: dict[str, str] = {}
        self._file = sys.stderr if as_json else sys.stdout
        self._console = Console(file=self._file, markup=False, emoji=False, highlight=False)
        self.live = self._file.isatty() and self._console.is_interactive
        self._spinner = Spinner("dots" if self._console.encoding.startswith("utf") else "line")
        self._busy: dict[str, str] = {}
        self._streams: dict[str, tuple[str | None, str]] = {}
        self._outputs: dict[str, str] = {}
        self._latest: str | None = None
        self._faults: list[str] = []

    def animated(self) -> AbstractContextManager[object]:
        """At a terminal, show the step under way for the length of a `with` block."""
        if not self.live:
            return nullcontext()
        return Live(
            get_renderable=self._under_way,
            console=self._console,
            transient=True,
            refresh_per_second=8,
            redirect_stdout=False,
        )

    def show(self, event: Mapping[str, Any]) -> None:
        """Show one of the graph's events."""
        kind, id_, reflection = (event.get(key, "") for key in ("type", "attempt", "reflection"))
        self._busy.pop(id_, None)
        if kind in _ACTIVITIES:
            self._busy[id_] = _ACTIVITIES[kind]
        if kind == "stopped":
            # The run survived these faults. One that ends a run is reported as its error instead.
            for message in dict.fromkeys(self._faults):
                self._print(_text(f"A step failed. {message}", "yellow"))
        if kind == "faulted":
            self._faults.append(event["message"])
        elif kind == "drafting" and "why" in event:
            self._print(_text(event["why"], "dim") + Text("\n"))
        elif kind == "recalled" and event["lessons"]:
            self._section("Lessons", _text("\n".join(f"- {text}" for text in event["lessons"])))
        elif kind == "drafted":
            self._latest = id_
            if self._edits_files:
                self._edit(id_, event["parent"], as_text(event["output"]), event.get("diff", ""))
            else:
                self._draft(id_, event["parent"], as_text(event["output"]))
        elif kind == "evaluated":
            self._evaluated(id_, Verdict.load(event["verdict"]), event["repeats"])
        elif kind == "reflected" and reflection.strip() not in ("", self._feedback.get(id_)):
            self._section(f"Reflection on attempt {id_}", _text(reflection, "cyan"))
            self._latest = None

    def stream(self, step: str, piece: BaseMessage) -> None:
        """Take the next tokens of a step's reply. A new reply, after a retry, starts afresh."""
        if getattr(piece, "chunk_position", "last") == "last":
            self._streams.pop(step, None)
            return
        reply, text = self._streams.get(step, (None, ""))
        more = f"{piece.additional_kwargs.get('reasoning_content') or ''}{piece.text}"
        if more:
            self._streams[step] = piece.id, ((text if reply == piece.id else "") + more)[-4000:]

    def json(self, result: Result) -> None:
        """With `--json`, print the result. It is all that goes to stdout."""
        if self._as_json:
            print(json.dumps(result.dump()), flush=True)

    def finish(self, result: Result, spends: Sequence[Spend]) -> None:
        """Print the best output, unindented so that it can be copied, and then the totals."""
        if not (self._as_json or self._edits_files) and (best := result.best) is not None:
            self._print(_text(f"Best: attempt {best.id}, {outcome(best.verdict)}", "bold"))
            self._print(self._code(best.text))
            self._print(Text())
        totals = _totals(result, spends, unseen=has_unseen_drafts(result) or not self._metered)
        self._print(_text(totals, "bold green" if result.passed else "bold"))

    def changes(self, title: str, diff: str) -> None:
        self._section(title, _patch(diff))

    def say(self, message: str) -> None:
        self._print(Text(printable(message)))

    def _edit(self, id_: str, parent: str | None, words: str, diff: str) -> None:
        facts = [f"from attempt {parent}"] if parent else []
        facts += [] if diff else ["no file changed"]
        title = f"Attempt {id_} ({', '.join(facts)})" if facts else f"Attempt {id_}"
        parts = [_text(shorten(words, 1000), "dim"), _patch(shorten(diff, 20_000))]
        self._section(title, Text("\n").join(part for part in parts if part.plain.strip()))

    def _draft(self, id_: str, parent: str | None, output: str) -> None:
        self._outputs[id_] = output
        before = self._outputs.get(parent or "")
        if before is None or len(before + output) > 20_000:
            self._section(f"Attempt {id_}", self._code(shorten(output, 20_000)))
        elif before == output:
            self._section(f"Attempt {id_} (no change from attempt {parent})", Text())
        else:
            lines = difflib.unified_diff(before.split("\n"), output.split("\n"), lineterm="")
            changes = _patch("\n".join([*lines][3:]))
            self._section(f"Attempt {id_} (changes from attempt {parent})", changes)

    def _evaluated(self, id_: str, verdict: Verdict, repeats: str | None) -> None:
        self._feedback[id_] = feedback_of(verdict).strip()
        words = outcome(verdict) + (f", as attempt {repeats} did" if repeats else "")
        title = words[0].upper() + words[1:] if id_ == self._latest else f"Attempt {id_}: {words}"
        self.verdict(title, verdict, brief=bool(repeats))
        self._latest = None

    def verdict(self, title: str, verdict: Verdict, *, brief: bool = False) -> None:
        colour = {True: "green", False: "red", None: "yellow"}[verdict.passed]
        feedback = "" if verdict.passed or brief else shorten(verdict.feedback, 2000)
        if verdict.checks:  # the title has the count already
            feedback = re.sub(r"\APassed \d+ of \d+ checks?\.\n", "", feedback)
        self._section(title, _text(feedback), f"bold {colour}")

    def _section(self, title: str, body: Text, style: str = "bold") -> None:
        """Print a titled section. The body is indented, so that it cannot imitate a title."""
        lines = [_text(title, style)]
        if body.plain.strip():
            rows = body.wrap(self._console, self._console.width - 2) if self.live else body.split()
            lines += (Text("  ") + row if row.plain else row for row in rows)
        self._print(Text("\n").join([*lines, Text()]))

    def _code(self, output: str) -> Text:
        text = _text(output)
        if self.live and is_code(parse(text.plain)):
            text = Syntax("", "python", theme="ansi_dark").highlight(text.plain)
            text.rstrip()
        return text

    def _print(self, text: Text) -> None:
        if self.live:
            self._console.print(text, soft_wrap=True)
        else:
            print(text.plain, file=self._file, flush=True)

    def _under_way(self) -> RenderableType:
        """Render the spinner and the end of the reply. `Live` calls this from its own thread."""
        busy, streams = dict(self._busy), list(self._streams.values())
        doing = ", ".join(f"{verb} attempt {id_}" for id_, verb in busy.items()) or "Working"
        self._spinner.update(text=Text(doing.capitalize()))
        if not streams:
            return self._spinner
        room = max(1, min(_TAIL_LINES, self._console.height - 3))
        width = max(1, self._console.width - 2)
        lines = printable(streams[0][1]).split("\n")[-room:]
        rows = [row for line in lines for row in textwrap.wrap(line, width) or [""]][-room:]
        tail = Text("\n".join(f"  {row}" for row in rows), "dim", no_wrap=True, overflow="crop")
        return Group(self._spinner, tail)


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text).strip("\n"), style)


def _patch(diff: str) -> Text:
    """Colour a unified diff. Drop each `diff --git` line that the next two lines repeat."""
    lines = re.sub(r"(?m)^diff --git .*\n(?=(?:\w+ file mode .*\n)?--- )", "", printable(diff))
    rows = (
        Text(line, "bold" if line[:4] in ("--- ", "+++ ") else _DIFF_STYLES.get(line[:1], ""))
        for line in lines.strip("\n").split("\n")
    )
    return Text("\n").join(rows)


def outcome(verdict: Verdict) -> str:
    """Describe a verdict, as in "failed (2 of 3 checks passed)"."""
    facts = []
    given = [check for check in verdict.checks if not check.generated]
    if checks := given or verdict.checks:
        total = counted(len(checks), "check" if given else "generated test")
        facts.append(f"{sum(check.passed for check in checks)} of {total} passed")
    elif verdict.score not in (None, 0, 1):
        facts.append(f"score {verdict.score:.2f}")
    if verdict.status not in _PLAIN_STATUSES:
        facts.append(str(verdict.status).replace("_", " "))
    undecided = "needs review" if verdict.status == REVIEW else "not checked"
    word = {True: "passed", False: "failed", None: undecided}[verdict.passed]
    return f"{word} ({'; '.join(facts)})" if facts else word


def _totals(result: Result, spends: Sequence[Spend], *, unseen: bool) -> str:
    """`spends` supply an estimate where a call was cut short, or its server gave no counts."""
    usage = result.usage
    tokens, cost = "tokens unknown", "cost unknown"
    if not unseen:
        tokens = counted(usage.total_tokens or 0, "token")
        if usage.total_tokens is None:
            tokens = f"about {counted(sum(spend.tokens for spend in spends), 'token')}"
        if usage.cost is not None:
            cost = dollars(usage.cost)
        elif spends and (estimate := total_cost(spends)) is not None:
            cost = f"about {dollars(estimate)}"
    reason = _REASONS.get(result.stop_reason, result.stop_reason)
    attempts = counted(len(result.attempts), "attempt")
    return f"{attempts}, {tokens}, {cost}, {usage.seconds:.1f} s. Stop reason: {reason}"
