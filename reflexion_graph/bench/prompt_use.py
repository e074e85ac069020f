"""Which prompt templates a benchmark has used. Only a change to one of those prevents a resume."""

import functools
import json
import re
from collections.abc import Callable, Collection, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from importlib import resources
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.tracers.context import register_configure_hook

from reflexion_graph.bench.records import LogRecord, Settings, digest
from reflexion_graph.bench.work import BenchJob

_FIELD = re.compile(r"\{[a-z_]+\}")
_NOT_IN_BENCHMARKS = (
    *("judge", "schema_", "person", "generate", "python_session", "task_"),
    *("conversation", "wordless", "lessons", "code_file", "episode_tools"),
)


class _Requests(BaseCallbackHandler):
    """Finds templates in the requests to a model, each by its longest fixed text."""

    run_inline = True

    def __init__(self, templates: Mapping[str, str]) -> None:
        self.used: set[str] = set()
        self._texts = {
            name: max(map(str.strip, _FIELD.split(template)), key=len)
            for name, template in templates.items()
        }

    def on_chat_model_start(
        self, serialized: dict[str, Any], messages: list[list[BaseMessage]], **kwargs: Any
    ) -> None:
        tools = (kwargs.get("invocation_params") or {}).get("tools", "")
        request = "\n".join([str(tools), *(each.text for batch in messages for each in batch)])
        self.used.update([name for name, text in self._texts.items() if text in request])


_requests: ContextVar[_Requests | None] = ContextVar("reflexion_bench_requests", default=None)


@functools.cache
def _install_hook() -> None:
    register_configure_hook(_requests, inheritable=True)


@dataclass(frozen=True)
class TrackingPrompts:
    """Runs a job, and also returns a digest of each template that a model was shown."""

    run: Callable[[BenchJob], LogRecord]
    templates: Mapping[str, str]

    def __call__(self, job: BenchJob) -> tuple[LogRecord, dict[str, str]]:
        _install_hook()
        token = _requests.set(requests := _Requests(self.templates))
        try:
            line = self.run(job)
        finally:
            _requests.reset(token)
        return line, {name: digest([self.templates[name]]) for name in requests.used}


def digest_of_all(templates: Mapping[str, str]) -> str:
    """The value of `Settings.prompts`."""
    return digest(sorted(templates.items()))


def inferred_use(
    settings: Settings,
    kinds: Collection[str],
    defaults: Mapping[str, str],
    replacements: Mapping[str, str],
) -> dict[str, str] | None:
    """The templates that a folder of release 0.1.0 may have used, or `None` if they are unknown.

    That release stored one digest of all its templates. Their texts are kept beside this module,
    so that the digest can be recognised, with the user's replacements or without.
    """
    file = resources.files(__package__) / "prompts-0.1.0.json"
    released: dict[str, str] = json.loads(file.read_text("utf-8"))
    replaced = {name: replacements.get(name, text) for name, text in released.items()}
    known = (released, replaced, {**defaults, **replacements})
    templates = next((each for each in known if digest_of_all(each) == settings.prompts), None)
    if templates is None:
        return None
    unused = list(_NOT_IN_BENCHMARKS)
    if "code" not in kinds:
        unused += ["code_"]
    if "episode" not in kinds:
        unused += ["episode_", "documents", "alfworld"]
    if "episode" not in kinds and "answer" not in kinds:
        unused += ["answer_", "math_"]
    if not settings.oracle:
        unused += ["hidden_check_failed"]
    if not any(isinstance(model, dict) and model["actor"] for model in settings.models.values()):
        unused += ["reflexicoder"]
    return {
        name: digest([text])
        for name, text in templates.items()
        if not name.startswith(tuple(unused))
    }
