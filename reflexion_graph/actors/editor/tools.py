"""The file tools of deepagents, restricted to the files that a workspace saves."""

import dataclasses
from collections.abc import Callable
from typing import Any

from deepagents.backends import FilesystemBackend
from deepagents.backends.protocol import (
    DeleteResult,
    EditResult,
    GrepResult,
    ReadResult,
    WriteResult,
)
from deepagents.middleware.filesystem import FilesystemMiddleware
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable

from reflexion_graph.dual import either, offload, run_sync
from reflexion_graph.models.call import retrying
from reflexion_graph.prompts import render
from reflexion_graph.workspace import Workspace, may_hold_secrets

_MOST_STEPS = 100


def file_agent(
    model: BaseChatModel, workspace: Workspace, read_only: Callable[[str], bool]
) -> Runnable[Any, Any]:
    tools: Any = FilesystemMiddleware(
        backend=_HeldBackend(workspace, read_only),
        tools=["ls", "read_file", "write_file", "edit_file", "delete", "glob", "grep"],
        # With these limits, long results would be written into the user's folder.
        tool_token_limit_before_evict=None,
        human_message_token_limit_before_evict=None,
    )
    return create_agent(model, middleware=[tools, _Retrying()]).with_config(
        recursion_limit=_MOST_STEPS
    )


class _Retrying(AgentMiddleware):
    """Retries a provider's transient faults, as for any other call of a model."""

    def wrap_model_call(self, request: Any, handler: Any) -> Any:
        return run_sync(self.awrap_model_call(request, handler))

    async def awrap_model_call(self, request: Any, handler: Any) -> Any:
        return await retrying(lambda: either(handler, handler, request), request.model)


class _HeldBackend(FilesystemBackend):
    """Ignored files are off limits, because no snapshot could bring them back."""

    def __init__(self, workspace: Workspace, read_only: Callable[[str], bool]) -> None:
        super().__init__(workspace.path, virtual_mode=True)
        self._workspace, self._read_only = workspace, read_only

    def read(self, file_path: str, *args: Any, **kwargs: Any) -> ReadResult:
        if error := self._refusal(file_path):
            return ReadResult(error=error)
        return super().read(file_path, *args, **kwargs)

    def write(self, file_path: str, content: str) -> WriteResult:
        if error := self._refusal(file_path, writing=True):
            return WriteResult(error=error)
        return super().write(file_path, content)

    def edit(self, file_path: str, *args: Any, **kwargs: Any) -> EditResult:
        if error := self._refusal(file_path, writing=True):
            return EditResult(error=error)
        file = self._workspace.path / file_path.lstrip("/")
        before = file.read_bytes() if file.is_file() else b""
        result = super().edit(file_path, *args, **kwargs)
        if not result.error and before.count(b"\r\n") == before.count(b"\n") > 0:
            file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))  # the tool drops each CR
        return result

    def delete(self, file_path: str) -> DeleteResult:
        if error := self._refusal(file_path, writing=True):
            return DeleteResult(error=error)
        if (self._workspace.path / file_path.lstrip("/")).is_dir():  # it may hold ignored files
            return DeleteResult(error=render("edit_refused", path=file_path))
        return super().delete(file_path)

    def grep(self, *args: Any, **kwargs: Any) -> GrepResult:
        result = super().grep(*args, **kwargs)
        allowed = [match for match in result.matches or [] if not self._refusal(match["path"])]
        return dataclasses.replace(result, matches=allowed) if result.matches else result

    async def agrep(self, *args: Any, **kwargs: Any) -> GrepResult:
        return await offload(self.grep, *args, **kwargs)

    def _refusal(self, name: str, *, writing: bool = False) -> str | None:
        root = self._workspace.path
        file = (root / name.lstrip("/")).resolve()
        path = file.relative_to(root).as_posix() if file.is_relative_to(root) else None
        if path is None or self._workspace.ignores(path) or may_hold_secrets(path):
            return render("edit_hidden", path=name)
        if writing and file.exists() and self._read_only(path):
            return render("edit_refused", path=name)
        return None
