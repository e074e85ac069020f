"""The record of a turn's `once` calls, which is written before each call runs.

The agent's state is saved only when a step ends, and a kill can come in the middle of one. So each
entry goes straight to the thread's checkpointer, under a namespace of its own.
"""

import operator
import threading
from typing import Any, Literal, NotRequired
from weakref import WeakValueDictionary

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple, empty_checkpoint
from langgraph.config import get_config
from typing_extensions import TypedDict

from reflexion_graph import dual
from reflexion_graph._compat.graphs import running_checkpointer

Status = Literal["asked", "running", "unknown", "failed", "done"]
"""`asked`: the model was asked whether it means the call. `failed`: it may be made again."""


class Entry(TypedDict):
    message: str
    """The id of the message that made the call. A server may reuse the ids of calls."""
    call: str
    attempt: str
    """The ids of the turn and of its attempt. A subagent's turns are told apart by this."""
    tool: str
    args: dict[str, Any]
    status: Status
    result: NotRequired[Any]


key_of = operator.itemgetter("message", "call")


class Journal:
    """The calls of one step run in parallel, and share one of these."""

    def __init__(self, turn_id: str) -> None:
        self._namespace = f"reflexion-once:{turn_id}"
        self._entries: dict[tuple[str, str], Entry] = {}
        self.lock = threading.RLock()

    async def load(self) -> None:
        """Read what earlier runs wrote. A call that was running there has an unknown outcome."""
        if (saver := running_checkpointer()) is None:
            return

        async def alist(config: RunnableConfig) -> list[CheckpointTuple]:
            return [saved async for saved in saver.alist(config)]

        for saved in await dual.either(lambda c: list(saver.list(c)), alist, self._config()):
            entry: Entry = saved.checkpoint["channel_values"]["entry"]
            # The newest version of an entry is listed first.
            self.adopt(entry | {"status": "unknown"} if entry["status"] == "running" else entry)

    def adopt(self, entry: Entry) -> None:
        """Take in an entry, unless a later version of it is known."""
        with self.lock:
            if entry["status"] == "done" or key_of(entry) not in self._entries:
                self.note(entry)

    def entries(self, tool: str) -> list[Entry]:
        with self.lock:
            return [entry for entry in self._entries.values() if entry["tool"] == tool]

    def note(self, entry: Entry) -> None:
        """Record an entry in memory only."""
        with self.lock:
            self._entries[key_of(entry)] = entry

    async def save(self, entry: Entry) -> None:
        self.note(entry)
        if (saver := running_checkpointer()) is None:
            return
        checkpoint = empty_checkpoint()
        # A checkpointer stores a value under its version, so each entry needs a new one.
        versions: dict[str, Any] = {"entry": checkpoint["id"]}
        checkpoint["channel_values"] = {"entry": entry}
        checkpoint["channel_versions"] = versions
        metadata: Any = {"source": "update", "step": 0, "parents": {}}
        await dual.either(saver.put, saver.aput, self._config(), checkpoint, metadata, versions)

    def _config(self) -> RunnableConfig:
        thread = get_config()["configurable"]["thread_id"]
        return {"configurable": {"thread_id": thread, "checkpoint_ns": self._namespace}}


_journals: WeakValueDictionary[str, Journal] = WeakValueDictionary()
_journals_lock = threading.Lock()


def journal_of(turn_id: str) -> Journal:
    """A turn's journal. It lives for as long as a run of that turn refers to it."""
    with _journals_lock:
        return _journals.setdefault(turn_id, Journal(turn_id))
