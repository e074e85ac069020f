"""`FileEditor`: shows a model the files that a failure points to, and makes its changes."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from importlib.util import find_spec

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage

from reflexion_graph._util.text import fenced, paragraphs, shorten
from reflexion_graph.actors.agent.actor import from_agent
from reflexion_graph.actors.basic import as_draft
from reflexion_graph.actors.editor.context import Shown, choose, read_text
from reflexion_graph.actors.editor.replies import BadEdit, apply_edit, edits_in
from reflexion_graph.actors.program import render_history
from reflexion_graph.components.base import Actor
from reflexion_graph.dual import offload
from reflexion_graph.errors import ContextOverflow, InputError, check_count, missing_extra
from reflexion_graph.models import resolve_model
from reflexion_graph.models.call import complete
from reflexion_graph.prompts import render
from reflexion_graph.types import Brief, Draft
from reflexion_graph.workspace import Workspace, may_hold_secrets

_SHORT_FILE = 2_500
"""Up to this many characters, a file is asked for whole, which small models do more reliably."""
_LEAST_ROOM = 2_000
_LISTED_FILES = 60
_HEADING = re.compile(r"|#.*|\*\*[^*]*\*\*:?")
"""A heading, or an empty line."""


class FileEditor(Actor):
    """A chat model that edits a workspace. It needs no tool calling.

    Args:
        model: A model string or a chat model.
        workspace: The folder to edit: the one that the evaluator checks.
        files: Files to show first, whatever the failure points to.
        read_only: Says which existing files the model may read but not change. Pass the
            `protects` of a `Command`. By default, the workspace's `protect` decides.
        tools: Also give the model tools to search, read and edit. Needs the `tools` extra.
        room: The most characters of files in one request. It is halved if the model's context
            overflows.
    """

    model: BaseChatModel

    def __init__(
        self,
        model: str | BaseChatModel,
        workspace: Workspace,
        *,
        files: Iterable[str | os.PathLike[str]] = (),
        read_only: Callable[[str], bool] | None = None,
        tools: bool = False,
        room: int = 24_000,
    ) -> None:
        check_count("room", room)
        if not isinstance(workspace, Workspace):
            raise InputError(f"FileEditor takes the evaluator's Workspace, not {workspace!r}.")
        if tools and not find_spec("deepagents"):
            raise missing_extra("tools", "Editing with file tools")
        self.model, self._workspace, self._room = resolve_model(model), workspace, room
        self._files = [
            self._inside(file) for file in ([files] if isinstance(files, str) else files)
        ]
        self._read_only = read_only or workspace.protects
        self._tools = tools

    async def act(self, brief: Brief) -> list[Draft]:
        before, room = await offload(self._workspace.current), self._room
        paths = [p for p in await offload(self._workspace.files, before) if not may_hold_secrets(p)]
        while True:
            shown = await offload(self._choose, brief, paths, room)
            try:
                draft = await self._ask(brief, self._request(brief, paths, shown))
                break
            except ContextOverflow:
                room = min(room, sum(len(file.text) for file in shown.values())) // 2
                if room < _LEAST_ROOM:
                    raise
        if draft.refusal is not None:
            return [draft]
        if draft.steps and await offload(self._workspace.current) != before:
            return [draft.replace(cut_off=False)]  # check its edits even if it ran out of steps
        return [await offload(self._edit, draft, set(paths), shown)]

    def _inside(self, name: str | os.PathLike[str]) -> str:
        file = (self._workspace.path / name).resolve()
        if not file.is_file() or not file.is_relative_to(self._workspace.path):
            raise InputError(f"{os.fspath(name)} is not a file in {self._workspace.path}.")
        return file.relative_to(self._workspace.path).as_posix()

    def _choose(self, brief: Brief, paths: list[str], room: int) -> dict[str, Shown]:
        previous = brief.previous
        edited = re.findall(r"^\+\+\+ b/(.*)", previous.diff or "", re.M) if previous else []
        asked_for = (previous.reply or "") if previous and previous.invalid else ""
        failure = paragraphs(asked_for, brief.feedback, brief.task.prompt, brief.guidance)
        return choose(self._workspace.path, paths, [*self._files, *edited], failure, room)

    def _request(self, brief: Brief, paths: list[str], shown: Mapping[str, Shown]) -> str:
        editable = {path: file for path, file in shown.items() if not self._read_only(path)}
        fixed = {path: file for path, file in shown.items() if path not in editable}
        others = [path for path in paths if path not in shown]
        others = sorted(others, key=lambda path: path.count("/"))[:_LISTED_FILES]
        short = all(file.whole and len(file.text) <= _SHORT_FILE for file in editable.values())
        return paragraphs(
            render("task", prompt=brief.task.prompt),
            render("edit_read_only", files=_listing(fixed)) if fixed else "",
            render("edit_files", files=_listing(editable)) if editable else "",
            render("edit_others", paths="\n".join(others)) if others and not self._tools else "",
            brief.guidance,
            render_history(brief),
            render("edit_tools" if self._tools else "edit_whole" if short else "edit_blocks"),
        )

    async def _ask(self, brief: Brief, request: str) -> Draft:
        messages = [HumanMessage(request)]
        if self._tools:
            from reflexion_graph.actors.editor.tools import file_agent

            agent = file_agent(self.model, self._workspace, self._read_only)
            return (await from_agent(agent, input=lambda _: {"messages": messages}).act(brief))[0]
        reply = await complete(self.model, messages, seed=brief.seed, temperature=brief.temperature)
        return as_draft(reply)

    def _edit(self, draft: Draft, paths: set[str], shown: Mapping[str, Shown]) -> Draft:
        """Make the changes that a reply asks for. If one cannot be made, none is."""
        try:
            texts = self._new_texts(draft.text, paths, shown)
            for path, text in texts.items():
                self._workspace.write(path, text.encode(errors="replace"))
        except (BadEdit, InputError) as error:
            return draft.replace(reply=draft.text, invalid=str(error))
        # The diff shows the code, so the reflector and people get only the model's explanation.
        words = re.split(r"```|~~~|<{5}", draft.text)[0].strip()
        prose = (line for line in words.splitlines() if not _HEADING.fullmatch(line.strip()))
        summary = shorten(next(prose, words.partition("\n")[0]), 1_000)
        return draft.replace(output=summary, reply=draft.text)

    def _new_texts(self, reply: str, paths: set[str], shown: Mapping[str, Shown]) -> dict[str, str]:
        root, texts, refused = self._workspace.path, dict[str, str](), []
        seen = {path: file.text for path, file in shown.items()}
        for edit in edits_in(reply, seen, paths.__contains__):
            path, exists = edit.path, os.path.lexists(root / edit.path)
            if self._workspace.ignores(path) or may_hold_secrets(path) or ".." in path.split("/"):
                raise BadEdit(render("edit_hidden", path=path))
            if self._read_only(path) if exists else self._workspace.protects(path):
                refused.append(path)  # often only a quotation of the failing test
                continue
            old = texts.get(path, read_text(root / path) if path in paths else None)
            if exists and (old is None or (edit.is_whole and path not in shown)):
                raise BadEdit(render("edit_unseen", path=path))
            if (new := apply_edit(edit, old)) != old:
                texts[path] = new
        if not texts:
            why = render("edit_refused", path=refused[0]) if refused else ""
            raise BadEdit(f"{why} {render('edit_nothing')}".strip())
        return texts


def _listing(files: Mapping[str, Shown]) -> str:
    return "\n\n".join(f"{path}\n{fenced(file.text)}" for path, file in files.items())
