"""A node of a user's graph as an actor: what it is given, and how its update becomes a draft."""

import dataclasses
import inspect
import warnings
from collections.abc import Callable, Mapping
from typing import Any, Self

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.config import get_config
from langgraph.errors import ParentCommand
from langgraph.graph import StateGraph
from langgraph.types import Command
from pydantic import BaseModel

from reflexion_graph import dual
from reflexion_graph._compat.graphs import with_stream_writer
from reflexion_graph._util.redaction import redact
from reflexion_graph._util.text import paragraphs, shorten
from reflexion_graph.actors.basic import render_advice, render_standing_advice
from reflexion_graph.actors.conversation import draft_of, plain_json, request_of, words_of
from reflexion_graph.components.base import Actor
from reflexion_graph.components.calling import name_of
from reflexion_graph.errors import InputError
from reflexion_graph.prompts import render
from reflexion_graph.types import Brief, Draft, Json, Task, as_text

NO_STEP_LIMIT = 10_000
_FEEDBACK_ID = "reflexion-feedback"
_SAID = {"content", "tool_calls"}
_STATE_ROOM = 50_000
_UNTOLD = (
    "A checked node runs again without its feedback, because its state has no `messages`. "
    "Give it a `brief` parameter, and put render_advice(brief) in its prompt."
)


@dataclasses.dataclass(frozen=True)
class NodeCall:
    """One call of the node by its graph, which takes any number of attempts."""

    state: Any
    config: RunnableConfig
    task: Task
    errors: list[Exception] = dataclasses.field(default_factory=list)
    """What the node itself has raised."""

    @classmethod
    def of(cls, state: Any, config: RunnableConfig, given: Any) -> Self:
        """`given` is the user's task, or some of its fields."""
        fields = fields_of(state) or {"input": state}
        said = fields.get("messages")
        messages = convert_to_messages(said) if isinstance(said, list | tuple) else []
        if isinstance(given, Mapping) and "prompt" not in given:
            prompt = request_of(messages) if messages else redact(as_text(plain_json(fields)))
            given = {"prompt": shorten(prompt, _STATE_ROOM), **given}
        return cls(state, config, Task.load(given).replace(messages=messages, state=fields))

    def joined_to(self, stored: Any) -> Json:
        """A stored task, with the conversation and the state that are left out of it."""
        return {**stored, "messages": self.task.messages, "state": self.task.state}


class NodeActor(Actor):
    takes_messages = takes_turns = True

    def __init__(self, node: Any, output: str | None, call: Callable[[], NodeCall]) -> None:
        if not (isinstance(node, Runnable) or callable(node)) or isinstance(node, type):
            raise InputError(f"A node is a function or a Runnable, not {type(node).__name__}.")
        self.name, self._output, self._call = name_of(node), output, call
        # This is how LangGraph would call it, with whatever its parameters ask for.
        self._node: Any = StateGraph(dict).add_node("node", node).nodes["node"].runnable  # type: ignore[type-var]
        wanted = () if isinstance(node, Runnable) else inspect.signature(node).parameters
        self._takes_brief = "brief" in wanted

    async def act(self, brief: Brief) -> list[Draft]:
        call, events = self._call(), list[Any]()
        ran = [step for step in brief.calls if step.observation]  # A rejected call was never made.
        task = brief.task.replace(messages=call.task.messages, state=call.task.state)
        brief, state = brief.replace(task=task, calls=ran), _copied(call.state)
        if not self._takes_brief and ((advice := render_advice(brief)) or brief.lessons):
            advice = paragraphs(render_standing_advice(brief), advice)
            state = rewritten(state, lambda own: _with_feedback(own, advice))
        config = with_stream_writer(get_config(), events.append)
        config["metadata"] = config.get("metadata", {}) | call.config.get("metadata", {})
        config["recursion_limit"] = call.config.get("recursion_limit", NO_STEP_LIMIT)
        extra = {"brief": brief} if self._takes_brief else {}
        try:
            with dual.setting(var_child_runnable_config, config):
                node = self._node
                update = await dual.either(node.invoke, node.ainvoke, state, config, **extra)
        except ParentCommand as bubbled:  # A subgraph's command to its parent is the node's update.
            update = bubbled.args[0]
            if update.graph != Command.PARENT:
                update = dataclasses.replace(update, graph=None)
        except Exception as error:
            call.errors.append(error)
            raise
        if isinstance(update, Draft):
            return [update]
        update = rewritten(update, _without_feedback)
        draft = self._draft(fields_of(update), call.task.messages)
        metadata = {"events": plain_json(events)} if events else {}
        return [draft.replace(update=update, metadata=metadata)]

    def _draft(self, fields: Json, history: list[BaseMessage]) -> Draft:
        if self._output is None:
            return Draft(output=plain_json(fields))
        if self._output not in fields:
            invalid = render("no_output", key=repr(self._output), keys=", ".join(fields) or "none")
            return Draft(output="", invalid=invalid)
        value = fields[self._output]
        items = value if isinstance(value, list) else [value]
        if items and (self._output == "messages" or isinstance(items[-1], BaseMessage)):
            known = {message.id for message in history if message.id}
            new = [m for m in convert_to_messages(items) if m.id not in known]
            draft = draft_of(new)
            calls_tools = new and isinstance(new[-1], AIMessage) and new[-1].tool_calls
            return draft.replace(output=words_of(new[-1])) if calls_tools else draft
        return Draft(output=value if isinstance(value, BaseModel) else plain_json(value))


def fields_of(value: Any) -> Json:
    """The keys of a state or of an update, in any of the forms that LangGraph takes."""
    if isinstance(value, Command):
        return fields_of(value.update)
    if isinstance(value, list | tuple):
        return {key: item for part in value for key, item in fields_of(part).items()}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return dict(value) if isinstance(value, Mapping | BaseModel) else {}


def rewritten(value: Any, changes_to: Callable[[Json], Json]) -> Any:
    """A copy of a state or of an update in its own form, with some keys changed."""
    if isinstance(value, Command):
        return dataclasses.replace(value, update=rewritten(value.update, changes_to))
    if isinstance(value, list) and value:
        return [*value[:-1], rewritten(value[-1], changes_to)]
    if not (changes := changes_to(fields_of(value))):
        return value
    if isinstance(value, BaseModel):
        return value.model_copy(update=changes)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.replace(value, **changes)
    return {**(value or {}), **changes}


def with_output(update: Any, key: str | None, edit: Any) -> Any:
    """The update with a person's edit in the place of its draft, and of each copy of that draft."""
    old: Any = fields_of(update).get(key or "")
    new: Any
    if key == "messages" or isinstance(old, BaseMessage):
        said = convert_to_messages(old if isinstance(old, list) else [old])
        old, edit, new = str(said[-1].text), as_text(edit), [*said[:-1], AIMessage(as_text(edit))]
    else:
        new = edit = old.model_validate(edit) if isinstance(old, BaseModel) else edit

    def swapped(value: Any) -> Any:
        if isinstance(old, str | dict | list) and old and type(value) is type(old) and value == old:
            return edit
        if isinstance(value, AIMessage):
            return value.model_copy(update=swapped(value.model_dump(include=_SAID)))
        if isinstance(value, dict):
            return {name: swapped(item) for name, item in value.items()}
        return list(map(swapped, value)) if isinstance(value, list) else value

    return rewritten(update, lambda own: edit if key is None else swapped(own) | {key: new})


def _copied(value: Any, *, is_state: bool = True) -> Any:
    """Copy a state's containers and models, so that a rejected attempt cannot change them."""
    if type(value) is dict:
        return {key: _copied(item, is_state=False) for key, item in value.items()}
    if type(value) in (list, set):
        return type(value)(_copied(item, is_state=False) for item in value)
    return rewritten(value, _copied) if is_state or isinstance(value, BaseModel) else value


def _with_feedback(state: Json, advice: str) -> Json:
    if not isinstance(said := state.get("messages"), list | tuple):
        warnings.warn(_UNTOLD, stacklevel=1)
        return {}
    return {"messages": [*said, HumanMessage(advice, id=_FEEDBACK_ID)]}


def _without_feedback(update: Json) -> Json:
    """A node may return the whole conversation that it was given."""
    lists = {key: items for key, items in update.items() if isinstance(items, list)}
    kept = {k: [m for m in v if getattr(m, "id", None) != _FEEDBACK_ID] for k, v in lists.items()}
    return {key: items for key, items in kept.items() if len(items) < len(lists[key])}
