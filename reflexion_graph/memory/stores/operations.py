"""Run operations on any LangGraph store, sync or async, with retries and clear errors."""

import os
import re
import sqlite3
import threading
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import Any

from langgraph.store.base import (
    BaseStore,
    GetOp,
    IndexConfig,
    Op,
    PutOp,
    Result,
    SearchOp,
    ensure_embeddings,
    get_text_at_path,
)
from langgraph.store.memory import InMemoryStore

from reflexion_graph import dual
from reflexion_graph._util.redaction import redact
from reflexion_graph.errors import InputError, Outage, ReflexionError
from reflexion_graph.models import meter

CONNECTIONS = 4
"""The most connections in one process. A store holds one while it embeds, so it needs several."""
_PAUSES = (0.5, 1, 2, 4, 8)
"""These add up to about 15 seconds, which is enough for a database to restart."""
_STORE_COLUMNS = {"prefix", "key", "value"}
_SQLITE_OUTAGES = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_IOERR", "SQLITE_FULL", "SQLITE_PROTOCOL")
_PERMANENT_ERRORS = (
    "authentication failed",
    "no password supplied",
    "does not exist",
    "pg_hba.conf",
)
_ADVICE = (
    (r'relation "store\w*" does not exist', "Call the store's setup() once."),
    ('extension "vector"', "Install pgvector, and run CREATE EXTENSION vector as a superuser."),
    ("dimension|user-defined function", "If the embeddings now have another size, see reindex()."),
)

_EMBEDDING_HOSTS = {
    "": "openai",
    "azure_openai": "azure",
    "mistralai": "mistral",
    **dict.fromkeys(("aws", "bedrock"), "amazon_bedrock"),
}
"""Maps a provider's name in a model string or a package to its name in the price list."""

_in_memory_lock = threading.Lock()
"""`InMemoryStore` is not safe to search while another thread writes to it."""


class OwnedStore(BaseStore):
    """A store that `Lessons` opens itself, from a path or a URL.

    Its tables are made by the first write or recall. Listing and deleting never make them.
    """

    name: str
    """The store's name in error messages."""
    secrets: Sequence[str] = ()
    """What error messages must not show."""

    def __init__(self, index: IndexConfig | None) -> None:
        self.index_config = index
        self._slots: dict[int, threading.Semaphore] = {}  # by process id, so a fork gets its own

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        if not (ops := list(ops)):
            return []
        with self._slots.setdefault(os.getpid(), threading.Semaphore(CONNECTIONS)):
            return self._run(ops, set_up=any(map(_needs_tables, ops)))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await dual.offload(self.batch, ops)

    def close(self) -> None:
        """Close the connections that stay open between batches, if there are any."""

    @abstractmethod
    def _run(self, ops: list[Op], *, set_up: bool) -> list[Result]:
        """Run one batch. With `set_up`, first make or migrate the tables."""

    @cached_property
    def _index(self) -> Any:
        """The index with its embedding model built, so that each batch does not build it again."""
        index = self.index_config
        return index and {**index, "embed": ensure_embeddings(index["embed"])}

    def _has_store(self, columns: set[str], *, set_up: bool) -> bool:
        """Whether the table `store` is LangGraph's. Another program's must never be migrated."""
        if set_up and columns and not columns >= _STORE_COLUMNS:
            raise InputError(
                f"The lesson store ({self.name}) cannot be used: its table 'store' belongs to "
                "another program. Keep the lessons in a database of their own."
            )
        return columns >= _STORE_COLUMNS


def empty_results(ops: Sequence[Op]) -> list[Result]:
    """What an empty store would answer."""
    return [None if isinstance(op, GetOp | PutOp) else [] for op in ops]


def _needs_tables(op: Op) -> bool:
    if isinstance(op, SearchOp):
        return op.query is not None
    return isinstance(op, PutOp) and op.value is not None


async def execute(store: BaseStore, ops: Sequence[Any]) -> list[Any]:
    """Run a batch, and retry it after an outage. All of our operations are idempotent."""

    async def try_once() -> Any:
        try:
            return await _batch(store, ops)
        except Exception as error:
            if (fault := _classify(store, error)) is None:
                raise
        raise fault  # outside the handler, because the driver's error may hold a password

    results: list[Any] = await dual.retry(try_once, on=Outage, pauses=_PAUSES) if ops else []
    if index := getattr(store, "index_config", None):
        for texts in filter(None, map(_embedded, ops)):
            meter.count_embedding(_embedder(index.get("embed")), texts)
    return results


def _embedded(op: Op) -> list[str]:
    """The texts that a store with an index embeds for this operation."""
    if isinstance(op, PutOp) and op.value is not None and op.index:
        return [text for path in op.index for text in get_text_at_path(op.value, path)]
    return [op.query] if isinstance(op, SearchOp) and op.query else []


def _embedder(embed: Any) -> meter.ModelEndpoint:
    """The embedding model, for pricing. Anything but a hosted provider's model counts as free."""
    if isinstance(embed, str):
        provider, _, name = embed.rpartition(":")
    else:
        provider = type(embed).__module__.partition(".")[0].removeprefix("langchain_")
        names = (getattr(embed, field, None) for field in ("model", "model_name", "model_id"))
        name = next((name for name in names if isinstance(name, str)), "embeddings")
    provider = _EMBEDDING_HOSTS.get(provider, provider)
    hosted = meter.ModelEndpoint(provider, name)
    return hosted if hosted.listed else meter.ModelEndpoint("local", name)


async def _batch(store: BaseStore, ops: Sequence[Op]) -> Any:
    """A store that is only sync or only async is called in the way that it supports."""

    def blocking() -> Any:
        try:
            with _in_memory_lock if isinstance(store, InMemoryStore) else nullcontext():
                return store.batch(ops)
        except NotImplementedError:
            return dual.run_sync(dual.call(store.abatch, ops))

    async def waiting() -> Any:
        try:
            return await store.abatch(ops)
        except NotImplementedError:
            return await dual.offload(store.batch, ops)

    return await dual.either(blocking, waiting)


def _classify(store: BaseStore, error: Exception) -> ReflexionError | None:
    """A database's error as an `Outage` if a retry may help, and as an `InputError` if not."""
    if isinstance(error, ReflexionError):
        return None
    for cause in _causes(error):
        if (transient := _is_transient(cause)) is None:
            continue
        own = store if isinstance(store, OwnedStore) else None
        name = own.name if own else type(store).__name__
        words = redact(str(cause), own.secrets if own else ())
        detail = " ".join(words.split("\nLINE ")[0].split())[:400].rstrip(".")
        if transient:
            return Outage(
                f"The lesson store ({name}) is unavailable after {len(_PAUSES) + 1} tries: "
                f"{detail}. Check the database, then run again or resume."
            )
        advice = next((f" {text}" for sign, text in _ADVICE if re.search(sign, detail)), "")
        return InputError(f"The lesson store ({name}) cannot be used: {detail}.{advice}")
    return None


def _is_transient(error: BaseException) -> bool | None:
    """`None` if it is not a database error. psycopg is optional, so its classes go by name."""
    if isinstance(error, sqlite3.DatabaseError):
        return getattr(error, "sqlite_errorname", "").startswith(_SQLITE_OUTAGES)
    names = {cls.__name__ for cls in type(error).__mro__ if cls.__module__.startswith("psycopg")}
    if names & {"OperationalError", "InterfaceError", "ReadOnlySqlTransaction"}:
        return not any(sign in str(error) for sign in _PERMANENT_ERRORS)
    if names:
        return False
    return True if isinstance(error, ConnectionError | TimeoutError) else None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        # On a full disk SQLite rolls back, and the store's commit then fails and hides the cause.
        if "no transaction is active" in str(error) and error.__context__:
            error = error.__context__
        yield error
        error = error.__cause__
