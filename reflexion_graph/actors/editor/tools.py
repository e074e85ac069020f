"""The file tools of deepagents, restricted to the files that a workspace saves."""

import functools
import threading
from collections.abc import Callable
from typing import Any

from deepagents.backends import FilesystemBackend, protocol
from deepagents.backends.utils import slice_read_response
from deepagents.middleware.filesystem import FilesystemMiddleware
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.tools import StructuredTool

from reflexion_graph.actors.editor.changes import BadEdit, Changes, with_end_of
from reflexion_graph.components.calling import judging_evaluator
from reflexion_graph.dual import offload, run_sync
from reflexion_graph.prompts import render
from reflexion_graph.types import Task
from reflexion_graph.workspace import Workspace

_MOST_STEPS = 100


def file_agent(
    model: BaseChatModel, workspace: Workspace, read_only: Callable[[str], bool], task: Task
) -> Any:
    async def run_check() -> str:
        evaluator = judging_evaluator.get()
        return (evaluator and await evaluator.try_out(task)) or render("edit_no_check")

    check = StructuredTool.from_function(
        lambda: run_sync(run_check()), run_check, "run_check", render("edit_check_tool")
    )
    tools: Any = FilesystemMiddleware(
        backend=_HeldBackend(workspace, read_only),
        tools=["ls", "read_file", "write_file", "edit_file", "delete", "glob", "grep"],
        # With these limits, long results would be written into the user's folder.
        tool_token_limit_before_evict=None,
        human_message_token_limit_before_evict=None,
    )
    agent = create_agent(model, [check], middleware=[tools])
    return agent.with_config(recursion_limit=_MOST_STEPS)


class _HeldBackend(FilesystemBackend):
    """Reads and writes through `Changes`, as a reply does."""

    def __init__(self, workspace: Workspace, read_only: Callable[[str], bool]) -> None:
        super().__init__(workspace.path, virtual_mode=True)
        self._changes = functools.partial(Changes, workspace, read_only)
        self._lock = threading.Lock()  # The calls of one message run in parallel.

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> protocol.ReadResult:
        if self._changes().is_hidden(path := file_path.lstrip("/")):
            return protocol.ReadResult(error=render("edit_hidden", path=path))
        if not (text := self._changes().read_or_nothing(path)):
            return super().read(file_path, offset, limit)
        return slice_read_response({"content": text, "encoding": "utf-8"}, offset, limit)

    def write(self, file_path: str, content: str) -> protocol.WriteResult:
        error = self._change(file_path, lambda old: with_end_of(old, content))
        return protocol.WriteResult(error=error, path=file_path)

    def edit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> protocol.EditResult:
        result = protocol.EditResult(path=file_path)

        def replace(old: str) -> str:
            result.occurrences = count = old.count(old_string) if old_string else 0
            if not count or (count > 1 and not replace_all):
                raise BadEdit("edit_not_found", path=file_path, count=count)
            return old.replace(old_string, new_string)

        result.error = self._change(file_path, replace)
        return result

    def delete(self, file_path: str) -> protocol.DeleteResult:
        return protocol.DeleteResult(error=self._change(file_path, None), path=file_path)

    def grep(self, *args: Any, max_count: int | None = None, **kwargs: Any) -> protocol.GrepResult:
        """The cap counts only the matches that the model may see."""
        result = super().grep(*args, **kwargs)
        hidden = self._changes().is_hidden
        found = [match for match in result.matches or [] if not hidden(match["path"].lstrip("/"))]
        result.matches = found[:max_count]
        result.truncated |= len(found) > len(result.matches)
        return result

    async def agrep(self, *args: Any, **kwargs: Any) -> protocol.GrepResult:
        return await offload(self.grep, *args, **kwargs)

    def _change(self, name: str, change: Callable[[str], str] | None) -> str | None:
        """Change a file or delete it. If that is refused, return the reason."""
        changes, path = self._changes(), name.lstrip("/")
        try:
            with self._lock:
                if change is None:
                    changes.move(path, None)
                else:
                    changes.write(path, change(changes.read(path) or "").replace("\r\n", "\n"))
                changes.commit()
        except (BadEdit, OSError) as error:
            return str(error)
        return None
