"""Memory across tasks: lessons from corrected mistakes, which are recalled for similar tasks."""

import builtins
import functools
import logging
import os
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any, Literal

from langgraph.store.base import BaseStore, IndexConfig

from reflexion_graph import dual
from reflexion_graph._util.text import shorten
from reflexion_graph.errors import InputError, ModelOutage, check_count
from reflexion_graph.memory import privacy, ranking, words, writing
from reflexion_graph.memory.lesson_set import (
    ALL_THREADS,
    NO_THREAD,
    NOBODY,
    SHARED,
    Count,
    LessonRecord,
    LessonSet,
    Owner,
    StoredLesson,
    digest,
    thread_key,
    user_key,
)
from reflexion_graph.memory.privacy import Details
from reflexion_graph.memory.protocol import current_caller, current_runtime, current_thread, in_run
from reflexion_graph.memory.stores.operations import OwnedStore
from reflexion_graph.memory.stores.postgres import PostgresDatabase, is_postgres
from reflexion_graph.memory.stores.sqlite import SqliteDatabase
from reflexion_graph.memory.writing import WriterLike
from reflexion_graph.models.call import model_name
from reflexion_graph.models.meter import OverBudget
from reflexion_graph.strategies.adaptive import is_small
from reflexion_graph.types import Lesson, Result, Task

TaskLike = Task | str | Mapping[str, Any]

_log = logging.getLogger(__name__)

_MAX_TEXT = 1_500
_MAX_PROMPT = 8_000
_MAX_TASKS = 3
"""How many of the tasks that taught a lesson are kept, to find it by."""
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


class Lessons:
    """Keeps a lesson from each failure that a checked pass followed, separately for each user.

    Args:
        store: A LangGraph store, the path of a SQLite file, or a PostgreSQL URL. By default the
            store of the running graph.
        user_id: Whose lessons to use in a run that names no user.
        shared: Whether conversations that name no user share their lessons, as other runs with no
            user do. By default each thread keeps its own.
        writer: A model, or a function of `(task, failed, passed)`, that writes a lesson. By default
            the run's own model. With `False`, or with no model, the reflections are kept.
        index: For a path or a URL, LangGraph's `{"embed": ..., "dims": ...}`. With it lessons are
            recalled by meaning; without, by words.
        per_task: The most lessons to recall for a task.
        per_user: The most lessons to keep for a user.
        min_similarity: The least cosine of embeddings at which a lesson is recalled.
    """

    def __init__(
        self,
        store: BaseStore | str | os.PathLike[str] | None = None,
        *,
        user_id: str | None = None,
        shared: bool = False,
        writer: WriterLike | Literal[False] | None = None,
        index: IndexConfig | None = None,
        per_task: int = 3,
        per_user: int = 500,
        min_similarity: float = 0.5,
    ) -> None:
        check_count("per_task", per_task)
        check_count("per_user", per_user)
        if not isinstance(min_similarity, int | float) or not 0 <= min_similarity <= 1:
            raise InputError(f"min_similarity must be from 0 to 1, not {min_similarity!r}.")
        if not isinstance(shared, bool):
            raise InputError(f"shared must be True or False, not {shared!r}.")
        if shared and user_id is not None:
            raise InputError(
                "Give user_id or shared=True, not both: each is for runs with no user."
            )
        self._shared = shared
        self._warned = False
        self._own = _as_store(store, index)
        self._user_id = _named(user_id)
        self._per_task = per_task
        self._per_user = per_user
        self._min_similarity = min_similarity
        self._writer = writer
        self._write = None if writer is None or writer is False else writing.Writer(writer)

    @property
    def settings(self) -> dict[str, object]:
        """The options that decide what is learned and recalled."""
        limits = {"per_task": self._per_task, "per_user": self._per_user}
        return limits | {"writer": self._writer, "min_similarity": self._min_similarity}

    def find_store(self) -> BaseStore:
        """The store in use: its own, or else that of the running graph."""
        store = getattr(current_runtime(), "store", None) if self._own is None else self._own
        if store is None:
            raise InputError(
                "Lessons() has no store. Give it one, as in Lessons('lessons.db'), or give the "
                "graph one, as in create_reflexion(..., store=InMemoryStore())."
            )
        distance = (getattr(store, "index_config", None) or {}).get("distance_type", "cosine")
        if distance != "cosine":
            raise InputError(f"Lessons need an index by cosine, not by {distance!r}.")
        return store

    def recall(self, task: TaskLike, /, *, user_id: str | None = None) -> builtins.list[Lesson]:
        """The lessons related to a task, best first."""
        return dual.run_sync(self.arecall(task, user_id=user_id))

    def remember(
        self, task: TaskLike, result: Result | Mapping[str, Any], /, *, user_id: str | None = None
    ) -> None:
        """Keep a run's lesson, and count the run for each lesson that it recalled."""
        dual.run_sync(self.aremember(task, result, user_id=user_id))

    def list(self, *, user_id: str | None = None) -> builtins.list[StoredLesson]:
        """A user's lessons, newest first."""
        return dual.run_sync(self.alist(user_id=user_id))

    def delete(self, *ids: str, user_id: str | None = None) -> None:
        """Delete lessons by id. If the user has no lesson with one of the ids, delete none."""
        dual.run_sync(self.adelete(*ids, user_id=user_id))

    def clear(self, *, user_id: str | None = None) -> int:
        """Delete all of a user's lessons, and say how many there were."""
        return dual.run_sync(self.aclear(user_id=user_id))

    def reindex(self) -> int:
        """Embed every user's lessons again, after adding an index or changing its model."""
        return dual.run_sync(LessonSet(self.find_store(), ()).reindex())

    def close(self) -> None:
        """Close the connections to a database. They open again when they are needed."""
        if isinstance(self._own, OwnedStore):
            self._own.close()

    async def arecall(
        self, task: TaskLike, /, *, user_id: str | None = None
    ) -> builtins.list[Lesson]:
        lesson_set = LessonSet(self.find_store(), self._owner(user_id) or NOBODY)
        given = Task.load(task)
        prompt = _storable(given.prompt, _MAX_PROMPT)
        read = privacy.reader(given) if lesson_set.shared else lambda record: record.text
        return await ranking.best_for(
            lesson_set, prompt, read, self._per_task, self._min_similarity
        )

    async def aremember(
        self, task: TaskLike, result: Result | Mapping[str, Any], /, *, user_id: str | None = None
    ) -> None:
        lesson_set = LessonSet(self.find_store(), self._owner(user_id) or NO_THREAD)
        given, outcome = Task.load(task), Result.load(result)
        if recalled := [lesson.id for lesson in outcome.lessons if lesson.id]:
            helped = writing.lessons_helped(outcome)
            count = Count(at=datetime.now(UTC), helped=helped is True, failed=helped is False)
            run_id = current_caller().run_id or digest(repr(outcome), 32)
            await lesson_set.count(recalled, run_id, count)
        trace = functools.cache(functools.partial(Details, given, outcome))
        written = await self._texts(given, outcome, trace, lesson_set.shared)
        if not (texts := [_storable(text, _MAX_TEXT) for text in written if text]):
            return
        details = await dual.offload(trace) if lesson_set.shared else None
        records = await lesson_set.records()
        for text in texts:
            if details and not details.allow(text):
                _log.info("A lesson was held back, because it has details of its task.")
                continue
            id_ = next((key for key in records if records[key].says(text)), digest(text))
            known = records.get(id_)
            record = _taught(known, text, _storable(given.prompt, _MAX_PROMPT))
            records[id_] = privacy.shared(record, details, known) if details else record
            await lesson_set.put(id_, records[id_])
        if len(records) > self._per_user:
            lessons = await lesson_set.for_ranking(records)
            await lesson_set.delete(ranking.to_evict(lessons, self._per_user))

    async def alist(self, *, user_id: str | None = None) -> builtins.list[StoredLesson]:
        found = [await lesson_set.lessons() for lesson_set in self._listed_sets(user_id)]
        return ranking.newest_first(lesson for lessons in found for lesson in lessons)

    async def adelete(self, *ids: str, user_id: str | None = None) -> None:
        lesson_sets = self._listed_sets(user_id)
        known = {id_ for lesson_set in lesson_sets for id_ in await lesson_set.ids()}
        if unknown := [id_ for id_ in ids if id_ not in known]:
            raise InputError(f"This user has no lesson {unknown[0]!r}. Nothing was deleted.")
        for lesson_set in lesson_sets:
            await lesson_set.delete(set(ids))

    async def aclear(self, *, user_id: str | None = None) -> int:
        return sum([await lesson_set.clear() for lesson_set in self._listed_sets(user_id)])

    async def _texts(
        self, task: Task, result: Result, trace: Callable[[], Details], shared: bool
    ) -> builtins.list[str]:
        caller, writer = current_caller(), self._write
        if self._writer is None and caller.model is not None:
            # A small model would garble a rule that the check stated.
            writer = writing.Writer(caller.model, keeps_rules=is_small(model_name(caller.model)))
        if writer is None:
            return writing.proven_reflections(result)
        if caller.seconds == 0:
            return []
        try:
            lesson = writer.write(task, result, trace, shared=shared)
            return [await dual.within(caller.seconds, lesson)]
        except (dual.OutOfTime, OverBudget):
            return []
        except ModelOutage as outage:  # the run still has its answer
            _log.warning("No lesson was written. %s", outage)
            return []

    def _owner(self, user_id: str | None) -> Owner | None:
        """Whose lessons a call uses. `None` for a conversation with no user and no thread."""
        if user := _named(user_id) or current_caller().user_id or self._user_id:
            return user_key(user)
        thread = current_thread()
        if self._shared or not (thread or current_caller().conversation):
            return SHARED
        if not self._warned:
            self._warned = True
            _log.warning(
                "This conversation names no user, so its lessons are stored but recalled only in "
                "its own thread, if it has one. Name the user with context={'user_id': ...}, or "
                "let all such conversations share their lessons with Lessons(..., shared=True)."
            )
        return thread_key(thread) if thread else None

    def _listed_sets(self, user_id: str | None) -> builtins.list[LessonSet]:
        """What to list or delete. Outside a run, "no user" includes every thread's lessons."""
        store, owners = self.find_store(), [self._owner(user_id) or NOBODY]
        if owners == [SHARED] and not self._shared and not in_run():
            owners.append(ALL_THREADS)
        return [LessonSet(store, owner) for owner in owners]


def _taught(known: LessonRecord | None, text: str, prompt: str) -> LessonRecord:
    """A new lesson, or a known one with this task added to those that taught it."""
    own = words.fingerprint(prompt)
    earlier = zip(known.words[1:], known.tasks, strict=True) if known else ()
    latest = [*(pair for pair in earlier if pair[0] != own), (own, prompt)][-_MAX_TASKS:]
    return LessonRecord(
        text=text,
        tasks=[task for _, task in latest],
        learned=datetime.now(UTC),
        fingerprints=[words.fingerprint(text), *(each for each, _ in latest)],
    )


def _as_store(store: object, index: IndexConfig | None) -> BaseStore | None:
    if isinstance(store, BaseStore | None):
        if index is not None:
            raise InputError("index= goes with a path or a URL. Give a store its own index.")
        return store
    if not isinstance(store, str | os.PathLike):
        raise InputError(
            f"Lessons takes a store, a path or a PostgreSQL URL, not {type(store).__name__}. "
            "Enter a store's from_conn_string(...) with `with` first."
        )
    if index is not None and not (isinstance(index, dict) and {"embed", "dims"} <= index.keys()):
        raise InputError('index= is a dict with "embed" and "dims", as for a LangGraph store.')
    address = os.fspath(store)
    if is_postgres(address):
        return PostgresDatabase(address, index)
    if scheme := re.match(r"\s*([\w+]{2,}):/", address):  # a Path turns "//" into "/"
        raise InputError(
            f"Lessons cannot open this {scheme[1]}: address. Give the plain path of a SQLite "
            "file, or a postgresql:// URL as a string."
        )
    return SqliteDatabase(address, index)


def _named(user_id: object) -> str | None:
    if user_id == "":
        raise InputError("user_id is empty. Leave it out for the lessons that have no user.")
    return None if user_id is None else str(user_id)


def _storable(text: str, limit: int) -> str:
    return _UNSTORABLE.sub("\ufffd", shorten(text, limit))
