"""What `auto` learns across runs: how often each move has passed, in the graph's store.

One item holds the counts for one model and evaluator. It holds nothing of any task or user. A store
has no transactions, so two runs that end together may lose a count. That only slows the learning.
"""

import hashlib
import logging
from collections.abc import Iterable
from typing import Literal

from langgraph.store.base import BaseStore, GetOp, PutOp

from reflexion_graph._util.records import Record
from reflexion_graph._util.redaction import redact
from reflexion_graph.memory.stores.operations import execute
from reflexion_graph.types import check_format

_log = logging.getLogger(__name__)

_NAMESPACE = ("reflexion_moves",)
_MOST_TRIES = 200
"""Past this, the counts are scaled down, so that they follow a change of model or of tasks."""

Counts = dict[str, tuple[float, float]]
"""Tries and passes, by kind of failure and of move."""


class _Stored(Record):
    format: Literal[1] = 1
    about: str
    counts: Counts


class Experience:
    """The counts only guide a choice, so a store's fault is logged and never ends a run."""

    def __init__(self, store: BaseStore, models: Iterable[str], evaluator: str) -> None:
        self._store = store
        self._about = f"{', '.join(sorted(set(models)))} with {evaluator}"
        self._key = hashlib.sha256(self._about.encode(errors="replace")).hexdigest()[:32]

    async def counts(self) -> Counts:
        try:
            return await self._read()
        except Exception as error:
            _log.warning("What auto has learned could not be read. %s", redact(str(error)))
            return {}

    async def add(self, outcomes: Iterable[tuple[str, bool]]) -> None:
        try:
            counts = await self._read()
            for key, passed in outcomes:
                tries, passes = counts.get(key, (0, 0))
                scale = min(1, _MOST_TRIES / (tries + 1))
                counts[key] = (tries + 1) * scale, (passes + passed) * scale
            value = _Stored(about=self._about, counts=counts).dump()
            await execute(self._store, [PutOp(_NAMESPACE, self._key, value, index=False)])
        except Exception as error:
            _log.warning("What auto has learned could not be saved. %s", redact(str(error)))

    async def _read(self) -> Counts:
        [item] = await execute(self._store, [GetOp(_NAMESPACE, self._key)])
        if item is None:
            return {}
        check_format("record of moves", item.value.get("format"))
        return dict(_Stored.load(item.value).counts)
