"""Tools that must not act twice: telling a repeated call from a different one."""

from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar

from langchain.tools.tool_node import ToolCallRequest
from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.errors import ParentCommand

from reflexion_graph.dual import setting
from reflexion_graph.errors import unknown_name
from reflexion_graph.middleware.calls import (
    NOTE,
    SAME_AS,
    NotStarted,
    ToolResult,
    effective_arguments,
    message_in,
    reply_to,
    tool_name,
)
from reflexion_graph.middleware.journal import Entry, Status, journal_of, key_of
from reflexion_graph.middleware.turn import Turn
from reflexion_graph.models.errors import fault_of
from reflexion_graph.prompts import render

Once = Collection[str] | Mapping[str, Sequence[str]]
_MAY_HAVE_ACTED = ("running", "unknown", "done")

_users_turn: ContextVar[str | None] = ContextVar("reflexion_users_turn", default=None)


def sharing_journal(turn: Turn) -> AbstractContextManager[object]:
    """A subagent that runs in the block uses this turn's journal, so a retry repeats none of it."""
    return setting(_users_turn, _journal_id(turn))


def _journal_id(turn: Turn) -> str:
    return _users_turn.get() or turn.state["id"]


class OnceRules:
    """For each tool, the arguments that make two calls the same. `None` means all of them."""

    def __init__(self, once: Once) -> None:
        self.keys: dict[str, Sequence[str] | None]
        if isinstance(once, Mapping):
            self.keys = {tool_name(t): [k] if isinstance(k, str) else k for t, k in once.items()}
        else:
            self.keys = dict.fromkeys(map(tool_name, [once] if isinstance(once, str) else once))

    async def screen(self, turn: Turn, request: ToolCallRequest) -> ToolResult | None:
        """What a call gets instead of running: an earlier result, or a question for the model."""
        if (name := request.tool_call["name"]) not in self.keys:
            return None
        for key in self.keys[name] or []:
            if request.tool and key not in request.tool.args:
                raise unknown_name(f"argument of {name}:", key, request.tool.args)
        # Without this reference, what is loaded here could be gone before the call is run.
        journal = turn.scratch.journal = journal_of(_journal_id(turn))
        await journal.load()
        for entry in _unjournaled(turn):
            journal.adopt(entry)
        entries, new = journal.entries(name), _entry(turn, request.tool_call, "asked")
        if repeat := self._repeat(entries, new, request):
            return repeat
        if self.keys[name] is not None:
            return None
        # A new attempt may have reworded an action, and so may a model that got no result.
        doubtful = [
            entry
            for entry in entries
            if entry["status"] in _MAY_HAVE_ACTED
            and entry["message"] != new["message"]
            and (entry["attempt"] != new["attempt"] or entry["status"] == "unknown")
        ]
        confirmed = any(
            entry["status"] == "asked"
            and (entry["attempt"] == new["attempt"] and entry["message"] != new["message"])
            and self._same(entry, new, request.tool)
            for entry in entries
        )
        if confirmed or not doubtful:
            return None
        await journal.save(new)
        calls = "\n".join(
            render("once_call", arguments=e["args"], result=_text(e)) for e in doubtful
        )
        # Only the model is shown the question, since no guard has passed its arguments yet.
        note = {NOTE: render("once_question", calls=calls, arguments=new["args"])}
        return reply_to(
            request.tool_call, render("once_held"), status="error", response_metadata=note
        )

    async def run(
        self, turn: Turn, request: ToolCallRequest, run: Callable[[], Awaitable[ToolResult]]
    ) -> ToolResult:
        """Run a screened call, unless a guard's edit or a parallel call has made it a repeat."""
        if request.tool_call["name"] not in self.keys:
            return await run()
        journal, new = journal_of(_journal_id(turn)), _entry(turn, request.tool_call, "running")
        with journal.lock:  # A parallel call must not come between the check and the note.
            if repeat := self._repeat(journal.entries(new["tool"]), new, request):
                return repeat
            journal.note(new)
        try:
            await journal.save(new)
        except BaseException:
            journal.note(new | {"status": "failed"})
            raise
        try:
            result = await run()
        except ParentCommand:  # The tool has finished, and hands over to the parent graph.
            await journal.save(new | {"status": "done"})
            raise
        except (Exception, NotStarted) as error:  # The tool has reported a failure, or paused.
            kind = fault.kind if (fault := fault_of(error)) else None
            lost = kind in ("timeout", "broken") or isinstance(error, ConnectionResetError)
            await journal.save(new | {"status": "unknown" if lost else "failed"})
            raise
        except BaseException:
            journal.note(new | {"status": "unknown"})
            raise
        message = message_in(result)
        failed = message is not None and message.status == "error"
        await journal.save(new | {"status": "failed" if failed else "done", "result": result})
        return result

    def _repeat(
        self, entries: Sequence[Entry], new: Entry, request: ToolCallRequest
    ) -> ToolResult | None:
        call = request.tool_call
        acted = [e for e in entries if e["status"] in _MAY_HAVE_ACTED]
        own = next((e for e in acted if key_of(e) == key_of(new)), None)
        earlier = own or next((e for e in acted if self._same(e, new, request.tool)), None)
        if earlier is None:
            return None
        if earlier["status"] == "running" and not own:  # `finished_results` fills this in.
            pending = {SAME_AS: earlier["call"]}
            return reply_to(call, render("once_parallel"), response_metadata=pending)
        if earlier["status"] != "done":
            return reply_to(call, render("once_unknown", arguments=earlier["args"]), status="error")
        if own and "result" in own:  # The step is being resumed, and its update was not saved.
            result: ToolResult = own["result"]
            return result
        message = message_in(earlier.get("result"))
        if message and earlier["args"] == call["args"]:
            return reply_to(call, message.content, response_metadata={NOTE: render("once_same")})
        return reply_to(call, render("once", arguments=earlier["args"], result=_text(earlier)))

    def _same(self, one: Entry, other: Entry, tool: BaseTool | None) -> bool:
        first, second = (effective_arguments(tool, entry["args"]) for entry in (one, other))
        keys = self.keys[one["tool"]]
        return first == second if keys is None else all(first.get(k) == second.get(k) for k in keys)


def _unjournaled(turn: Turn) -> Iterator[Entry]:
    """The successful calls of a stored turn that has no journal, read from its transcript."""
    if not (ids := turn.state.get("unjournaled")):
        return
    asking = AIMessage("")
    for message in turn.transcript(turn.agent_state["messages"]):
        if isinstance(message, AIMessage):
            asking = message
        elif isinstance(message, ToolMessage) and message.status != "error" and asking.id in ids:
            for call in (c for c in asking.tool_calls if c["id"] == message.tool_call_id):
                yield _entry(turn, call, "done", asking) | {"result": message}


def _entry(turn: Turn, call: ToolCall, status: Status, asking: BaseMessage | None = None) -> Entry:
    """`asking` is the message that made the call. By default it is the model's latest."""
    replies = (m for m in reversed(turn.agent_state["messages"]) if isinstance(m, AIMessage))
    asking = asking or next(replies)
    attempt = turn.state.get("asked", {}).get(str(asking.id), turn.attempt)
    return Entry(
        message=str(asking.id),
        call=str(call["id"]),
        attempt=f"{turn.state['id']} {attempt}",
        tool=call["name"],
        args=call["args"],
        status=status,
    )


def _text(entry: Entry) -> str:
    message = message_in(entry.get("result"))
    return str(message.text) if message else render("once_no_result")
