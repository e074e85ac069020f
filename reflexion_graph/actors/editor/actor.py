"""`FileEditor`: shows a model the code that a failure points to, and makes its changes."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from importlib.util import find_spec
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage

from reflexion_graph._util.text import fenced, paragraphs, shorten
from reflexion_graph.actors.agent.actor import from_agent
from reflexion_graph.actors.basic import as_draft
from reflexion_graph.actors.editor.changes import BadEdit, Changes
from reflexion_graph.actors.editor.context import Selection
from reflexion_graph.actors.editor.grammar import reply_grammar
from reflexion_graph.actors.editor.replies import apply_reply
from reflexion_graph.actors.program import reason_to_give_up, render_history
from reflexion_graph.components.base import Actor, Lead
from reflexion_graph.components.calling import judging_evaluator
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
_ROOM_PER_NAME = 600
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
        tools: Also give the model tools to search, read, edit and run the check. Needs the
            `tools` extra.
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
        self._leads: dict[tuple[int, str], list[Lead]] = {}

    async def act(self, brief: Brief) -> list[Draft]:
        before, room = await offload(self._workspace.current), self._room
        paths = [p for p in await offload(self._workspace.files, before) if not may_hold_secrets(p)]
        evaluator = judging_evaluator.get()
        if (key := (id(evaluator), before)) not in self._leads:
            self._leads[key] = await evaluator.locate(brief.task) if evaluator else []
        changes = Changes(self._workspace, self._read_only)
        while True:
            selection = Selection(changes, paths, room)
            shown = await offload(self._choose, brief, selection, self._leads[key])
            request, options = self._request(brief, paths, shown, selection)
            try:
                draft = await self._ask(brief, request, options)
                break
            except ContextOverflow:
                room = min(room, sum(map(len, shown.values()))) // 2
                if room < _LEAST_ROOM:
                    raise
        if draft.refusal is not None:
            return [draft]
        if draft.steps and await offload(self._workspace.current) != before:
            draft = draft.replace(cut_off=False)  # Its edits count even if it ran out of steps.
        else:
            draft = await offload(_edited, draft, changes, paths, shown)
        # A model that gives up and also edits has not given up.
        offered = draft.invalid and (brief.previous or brief.feedback)
        if offered and (reason := reason_to_give_up(draft.text, request)):
            return [draft.replace(invalid=None, gave_up=reason)]
        return [draft]

    def _inside(self, name: str | os.PathLike[str]) -> str:
        file = (self._workspace.path / name).resolve()
        if not file.is_file() or not file.is_relative_to(self._workspace.path):
            raise InputError(f"{os.fspath(name)} is not a file in {self._workspace.path}.")
        return file.relative_to(self._workspace.path).as_posix()

    def _choose(self, brief: Brief, selection: Selection, leads: list[Lead]) -> dict[str, str]:
        reply = brief.previous.reply if brief.previous else None
        failure = paragraphs(reply or "", brief.feedback, brief.guidance)
        return selection.choose(self._files, leads, failure, brief.task.prompt)

    def _request(
        self, brief: Brief, paths: list[str], shown: Mapping[str, str], selection: Selection
    ) -> tuple[str, dict[str, Any]]:
        """The prompt, and the options that have llama.cpp or vLLM enforce the reply's format."""
        editable = {path: text for path, text in shown.items() if not self._read_only(path)}
        fixed = {path: text for path, text in shown.items() if path not in editable}
        others = [path for path in paths if path not in shown and not self._tools]
        others = sorted(others, key=lambda path: path.count("/"))[: self._room // _ROOM_PER_NAME]
        texts = {path: selection.text(path) for path in editable}
        whole = texts == editable and all(len(text) <= _SHORT_FILE for text in texts.values())
        request = paragraphs(
            render("task", prompt=brief.task.prompt),
            render("edit_others", paths="\n".join(others)) if others else "",
            render("edit_read_only", files=_listing(fixed)) if fixed else "",
            render("edit_files", files=_listing(editable)) if editable else "",
            brief.guidance,
            render_history(brief),
            render("edit_tools" if self._tools else "edit_whole" if whole else "edit_blocks"),
        )
        served = getattr(self.model, "provider", None) in ("local", "vllm")
        # The grammar has no way to write a fence inside a file.
        if not (served and editable) or "\n```" in "\n".join(editable.values()):
            return request, {}
        grammar = reply_grammar(editable, texts, whole, bool(brief.previous or brief.feedback))
        own = getattr(self.model, "extra_body", None) or {}
        ours = {"structured_outputs": {"grammar": grammar}, "grammar": grammar}
        return request, {"extra_body": {**own, **ours}}

    async def _ask(self, brief: Brief, request: str, options: dict[str, Any]) -> Draft:
        messages = [HumanMessage(request)]
        if self._tools:
            from reflexion_graph.actors.editor.tools import file_agent

            agent = file_agent(self.model, self._workspace, self._read_only, brief.task)
            return (await from_agent(agent, input=lambda _: {"messages": messages}).act(brief))[0]
        options = {"seed": brief.seed, "temperature": brief.temperature, **options}
        return as_draft(await complete(self.model, messages, **options))


def _edited(draft: Draft, changes: Changes, paths: list[str], shown: Mapping[str, str]) -> Draft:
    """Make the changes that a reply asks for. If one cannot be made, none is."""
    try:
        if draft.cut_off:
            raise BadEdit("edit_cut_off")
        apply_reply(draft.text, changes, paths, shown)
        if not changes.commit():
            raise BadEdit("edit_nothing")
    except BadEdit as error:
        return draft.replace(reply=draft.text, invalid=str(error))
    # The diff shows the code, so the reflector and people get only the model's explanation.
    words = re.split(r"```|~~~|<{5}", draft.text)[0].strip()
    prose = (line for line in words.splitlines() if not _HEADING.fullmatch(line.strip()))
    summary = shorten(next(prose, words.partition("\n")[0]), 1_000)
    return draft.replace(output=summary, reply=draft.text)


def _listing(files: Mapping[str, str]) -> str:
    return "\n\n".join(f"{path}\n{fenced(text)}" for path, text in files.items())
