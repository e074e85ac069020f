"""`FileEditor`: shows a model the code that a failure points to, and makes its changes."""

import functools
import os
import re
from collections.abc import Callable, Iterable
from importlib.util import find_spec

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage

from reflexion_graph._util.text import fenced, paragraphs, reason_to_give_up, shorten
from reflexion_graph.actors.agent.actor import from_agent
from reflexion_graph.actors.basic import as_draft
from reflexion_graph.actors.editor.changes import BadEdit, Changes
from reflexion_graph.actors.editor.context import Reader, choose
from reflexion_graph.actors.editor.replies import apply_reply
from reflexion_graph.actors.program import render_history
from reflexion_graph.components.base import Actor, Lead
from reflexion_graph.components.calling import judging_evaluator
from reflexion_graph.dual import offload
from reflexion_graph.errors import ContextOverflow, InputError, check_count, missing_extra
from reflexion_graph.models import resolve_model
from reflexion_graph.models.call import complete
from reflexion_graph.prompts import render
from reflexion_graph.types import Brief, Draft
from reflexion_graph.workspace import SECRETS, Workspace

_SHORT_FILE = 2_500
"""Up to this many characters, a file is asked for whole, which small models do more reliably."""
_LEAST_ROOM, _ROOM_PER_NAME = 2_000, 600


class FileEditor(Actor):
    """A chat model that edits a workspace. It needs no tool calling.

    Args:
        model: A model string or a chat model.
        workspace: The folder to edit: the one that the evaluator checks.
        files: Files to show first, whatever the failure points to.
        read_only: Says which existing files the model may read but not change. Pass the
            `protects` of a `Command`. By default, the workspace's `protect` decides.
        tools: Give the model tools to search, read, edit and run the check (the `tools` extra).
        room: The most characters of files in one request. A context overflow halves it.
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
        self._files = [self._inside(f) for f in ([files] if isinstance(files, str) else files)]
        self._read_only, self._tools = read_only or workspace.protects, tools
        self._leads: dict[tuple[int, str], list[Lead]] = {}

    async def act(self, brief: Brief) -> list[Draft]:
        before, room = await offload(self._workspace.current), self._room
        paths = [p for p in await offload(self._workspace.files, before) if p not in SECRETS]
        evaluator = judging_evaluator.get()
        if (key := (id(evaluator), before)) not in self._leads:
            self._leads[key] = await evaluator.locate(brief.task) if evaluator else []
        leads = [*(Lead(path, 0) for path in self._files), *self._leads[key]]
        changes = Changes(self._workspace, self._read_only)
        read = functools.cache(changes.read_or_nothing)
        reply = (brief.previous and brief.previous.reply) or ""
        failure = paragraphs(reply, brief.feedback, brief.guidance)
        while True:
            shown = await offload(choose, read, paths, leads, failure, brief.task.prompt, room)
            try:
                draft, request = await self._ask(brief, paths, shown, read)
                break
            except ContextOverflow:
                room = min(room, sum(map(len, shown.values()))) // 2
                if room < _LEAST_ROOM:
                    raise
        if draft.steps and await offload(self._workspace.current) != before:
            return [draft.replace(cut_off=False)]  # Its edits count even if it ran out of steps.
        if draft.refusal is None:
            draft = await offload(_edited, draft, changes, paths, shown)
        # A reply that has code in it is a try, whatever else it says.
        offered = draft.invalid and (brief.previous or brief.feedback) and "```" not in draft.text
        reason = reason_to_give_up(draft.text, request) if offered else None
        return [draft.replace(invalid=None, gave_up=reason) if reason else draft]

    def _inside(self, name: str | os.PathLike[str]) -> str:
        file = (self._workspace.path / name).resolve()
        if not file.is_file() or not file.is_relative_to(self._workspace.path):
            raise InputError(f"{os.fspath(name)} is not a file in {self._workspace.path}.")
        return file.relative_to(self._workspace.path).as_posix()

    async def _ask(
        self, brief: Brief, paths: list[str], shown: dict[str, str], read: Reader
    ) -> tuple[Draft, str]:
        editable = {path: text for path, text in shown.items() if not self._read_only(path)}
        listings = {path: f"{path}\n{fenced(text)}" for path, text in shown.items()}
        fixed = [listings.pop(path) for path in shown if path not in editable]
        others = sorted((p for p in paths if p not in shown), key=lambda path: path.count("/"))
        others = [] if self._tools else others[: self._room // _ROOM_PER_NAME]
        whole = all(text == read(p) and len(text) <= _SHORT_FILE for p, text in editable.items())
        form = "edit_whole" if whole else "edit_blocks"
        request = paragraphs(
            render("task", prompt=brief.task.prompt),
            render("edit_others", paths="\n".join(others)) if others else "",
            render("edit_read_only", files=paragraphs(*fixed)) if fixed else "",
            render("edit_files", files=paragraphs(*listings.values())) if editable else "",
            brief.guidance,
            render_history(brief),
            render("edit_tools" if self._tools else form),
        )
        messages = [HumanMessage(request)]
        if self._tools:
            from reflexion_graph.actors.editor.tools import file_agent

            agent = file_agent(self.model, self._workspace, self._read_only, brief.task)
            [draft] = await from_agent(agent, input=lambda _: {"messages": messages}).act(brief)
            return draft, request
        reply = await complete(self.model, messages, seed=brief.seed, temperature=brief.temperature)
        return as_draft(reply), request


def _edited(draft: Draft, changes: Changes, paths: list[str], shown: dict[str, str]) -> Draft:
    """Make the changes that a reply asks for. If one cannot be made, none is."""
    try:
        if draft.cut_off:
            raise BadEdit("edit_cut_off")
        apply_reply(draft.text, changes, paths, shown)
        if not changes.commit():
            raise BadEdit("edit_nothing")
    except (BadEdit, OSError) as error:
        return draft.replace(reply=draft.text, invalid=str(error))
    # The diff shows the code, so the reflector and people get only the model's explanation.
    words = re.split(r"```|~~~|<{5}", draft.text)[0].strip()
    prose = re.sub(r"(?m)^(#.*|\*\*[^*]*\*\*:?) *$", "", words).strip() or words
    return draft.replace(output=shorten(prose.partition("\n")[0], 1_000), reply=draft.text)
