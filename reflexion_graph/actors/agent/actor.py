"""Any agent or compiled graph as an actor."""

from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import ensure_config, merge_configs
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.errors import GraphRecursionError
from langgraph.pregel import Pregel
from langgraph.runtime import get_runtime

from reflexion_graph import dual
from reflexion_graph._compat.graphs import with_model_wrapper
from reflexion_graph._util.redaction import redact
from reflexion_graph.actors.basic import request_messages
from reflexion_graph.actors.conversation import draft_of, plain_json, steps_of, stored_messages
from reflexion_graph.components.base import Actor
from reflexion_graph.components.calling import name_of, text_of
from reflexion_graph.errors import ComponentError, InputError
from reflexion_graph.models.call import fault_in, reply_in
from reflexion_graph.models.meter import OverBudget, count_earlier, record_of, tokens_left
from reflexion_graph.prompts import render
from reflexion_graph.types import Brief, Conversation, Draft, Setup

if TYPE_CHECKING:
    from reflexion_graph.actors.agent.model import AgentReply


def from_agent(
    agent: Runnable[Any, Any],
    *,
    input: Callable[[Brief], Any] | None = None,
    output: Callable[[Any], Any] | None = None,
    context: Any = None,
) -> Actor:
    """Run an agent afresh for each attempt. Later attempts and the reflector see its tool calls.

    Args:
        agent: What `create_agent` returns, another compiled graph, or any Runnable.
        input: From a brief to the agent's input. By default, the task's messages and the request.
        output: From the agent's output to the draft. By default its `structured_response`, or
            else its last message.
        context: The runtime context of a compiled graph. By default, the keys of each run's
            context that the graph's schema names.
    """
    if not isinstance(agent, Runnable):
        raise InputError(
            f"from_agent takes a compiled graph or a Runnable, not {type(agent).__name__}. "
            "Compile a StateGraph first; a plain function is an actor as it is."
        )
    if isinstance(agent, Pregel):
        if input is None and not {"messages", "__root__"} & agent.channels.keys():
            raise InputError(
                f"The graph {agent.name!r} has no `messages` in its state. Say how to call it: "
                "from_agent(graph, input=lambda brief: {...}, output=lambda state: ...)."
            )
        # A checkpointer of its own would carry one attempt's conversation into the next.
        agent = agent.copy({"checkpointer": None})
    elif context is not None:
        raise InputError(
            "Only a compiled graph takes a `context`. Bind a Runnable's settings to it."
        )
    return _AgentActor(agent, input or _as_messages, output, context)


def _as_messages(brief: Brief) -> dict[str, Any]:
    return {"messages": request_messages(brief)}


@dataclass
class _AttemptLog:
    """What an agent has done in one attempt. Only with `create_agent` is its model followed too."""

    brief: Brief
    state: Any = None
    """The agent's output so far."""
    last: "AgentReply | None" = None
    request: Any = None
    """The last `ModelRequest`, after all of the agent's middleware."""
    error: Exception | None = None
    """Why the last call failed."""
    seen: dict[str | None, BaseMessage] = field(default_factory=dict)
    """Every message that the model was sent, by id. A summary may remove them from the state."""

    @property
    def invalid(self) -> str | None:
        return self.last.invalid if self.last else None


_log: ContextVar[_AttemptLog] = ContextVar("reflexion_agent_attempt")


async def _ask(request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
    # Imported late, because `langchain.agents` is slow to load and only such an agent needs it.
    from reflexion_graph.actors.agent.model import ask_agent_model

    log = _log.get()
    try:
        reply = await ask_agent_model(request, handler, log.brief)
    except Exception as error:
        log.error = error
        raise
    log.last, log.request, log.error = reply, request, None
    log.seen = {m.id: m for m in reply.seen if m.type == "system" and m.id is None} | log.seen
    log.seen |= {m.id: m for m in reply.seen if m.id not in log.seen}
    return reply.response


def _ask_sync(request: Any, handler: Callable[[Any], Any]) -> Any:
    return dual.run_sync(_ask(request, lambda edited: dual.offload(handler, edited)))


class _AgentActor(Actor):
    takes_messages = True

    def __init__(
        self,
        agent: Runnable[Any, Any],
        input: Callable[[Brief], Any],
        output: Callable[[Any], Any] | None,
        context: Any,
    ) -> None:
        self.name = name_of(agent)
        self._wraps_model = False
        if isinstance(agent, Pregel):
            self.takes_turns = "tools" in agent.nodes
            if context is None:
                self.context_keys = _fields_of(agent.context_schema)
            if wrapped := with_model_wrapper(agent, _ask_sync, _ask):
                agent, self._wraps_model = wrapped, True
        self._agent, self._input, self._output, self._context = agent, input, output, context

    async def act(self, brief: Brief) -> list[Draft]:
        given, log = self._input(brief), _AttemptLog(brief)
        config = RunnableConfig()
        if brief.temperature is not None and not self._wraps_model:
            config["configurable"] = {"temperature": brief.temperature, "seed": brief.seed}
        try:
            with dual.setting(_log, log):
                finished = await self._run(given, config, log)
        except OverBudget:
            if not steps_of(_messages(log.state)):
                raise
            finished, log.error = False, None  # Its calls stay on record.
        except Exception as error:
            if (reply := reply_in(error)) is None:
                raise
            log.state, finished = {"messages": [*_messages(given), reply]}, True
        if log.error is not None:  # The agent's middleware has replied in the failed model's place.
            raise log.error
        messages = _whole_conversation(log)
        history = {message.id for message in brief.task.messages if message.id}
        own = [message for message in messages if message.id not in history]
        if finished or log.invalid:
            draft = self._draft(log.state, own, log)
        else:
            draft = Draft(output="", cut_off=True, steps=steps_of(own))
        conversation = _conversation(log, given, messages)
        return [draft.replace(conversation=conversation, setup=_setup(log.request))]

    async def _run(self, given: Any, config: RunnableConfig, log: _AttemptLog) -> bool:
        """Run the agent, and say whether it finished.

        A graph is followed step by step, so that its work is known even if it has to be stopped.
        """
        agent = self._agent
        if not isinstance(agent, Pregel):
            log.state = await dual.either(agent.invoke, agent.ainvoke, given, config)
            return True
        options: dict[str, Any] = {
            "stream_mode": "values",
            "output_keys": agent.output_channels,
            "context": self._context or self._run_context(),
            "config": merge_configs(ensure_config(), config) if config else None,
        }
        # Both are generators, and only the one that fits is ever started.
        states: Any = agent.stream(given, **options)
        astates: Any = agent.astream(given, **options)
        step = partial(dual.either, partial(next, states, ...), partial(anext, astates, ...))
        try:
            while (state := await step()) is not ...:
                if log.state is None:  # A run that resumes after an interrupt has made calls.
                    earlier = _messages(state)[len(_messages(given)) :]
                    count_earlier(record_of(m) for m in earlier if isinstance(m, AIMessage))
                log.state = state
                # After an off-schema reply the agent would ask again by itself, with no limit.
                if _out_of_tokens(state) or log.invalid is not None:
                    return False
        except GraphRecursionError:
            return False
        finally:
            await dual.either(states.close, astates.aclose)
        return True

    def _run_context(self) -> dict[str, Any] | None:
        """The part of the run's context that the agent declares, or `None` to pass on all of it."""
        try:
            context = get_runtime().context
        except (RuntimeError, KeyError):  # The actor was called outside a graph.
            return None
        given = getattr(context, "_given", context)  # `RunSettings` keeps what it was made from.
        if not isinstance(given, dict):
            return None
        return {key: given[key] for key in self.context_keys & given.keys()} or None

    def _draft(self, state: Any, messages: list[BaseMessage], log: _AttemptLog) -> Draft:
        last = messages[-1] if messages else state
        if isinstance(last, AIMessage) and (fault := fault_in(last)):
            raise fault.outage()  # An agent accepts a reply that the server gave up on.
        if log.invalid:
            return draft_of(messages, invalid=log.invalid)
        ends_on_reply = bool(messages) and isinstance(messages[-1], AIMessage)
        if self._wraps_model and (not log.last or log.last.open_calls) and ends_on_reply:
            notice = render("agent_stopped", notice=messages[-1].text)
            return Draft(output="", invalid=notice, steps=steps_of(messages))
        if self._output is not None:
            value = text_of(self._output(state))
            if isinstance(value, Draft):
                return value
            return Draft(output=value, steps=steps_of(messages))
        if isinstance(state, str | AIMessage):
            return draft_of([AIMessage(state) if isinstance(state, str) else state])
        if not messages or isinstance(messages[-1], HumanMessage):
            raise ComponentError(
                f"The agent {self.name!r} gave no message in reply. Say where its answer is: "
                "from_agent(agent, output=lambda state: ...)."
            )
        return draft_of(messages, state.get("structured_response"))


def _fields_of(schema: Any) -> frozenset[str]:
    """The names in a context schema: a pydantic model, a dataclass or a `TypedDict`."""
    for names in ("model_fields", "__dataclass_fields__", "__annotations__"):
        if hasattr(schema, names):
            return frozenset(getattr(schema, names))
    return frozenset()


def _setup(request: Any) -> Setup | None:
    """The system prompt and the tools, without built-in tools, whose settings may hold a key."""
    if request is None:
        return None
    tools = [convert_to_openai_tool(tool) for tool in request.tools if isinstance(tool, BaseTool)]
    system = str(request.system_message.text) if request.system_message else ""
    return Setup(system_prompt=redact(system), tools=tools) if system or tools else None


def _messages(state: Any) -> list[BaseMessage]:
    return convert_to_messages(state.get("messages") or []) if isinstance(state, Mapping) else []


def _whole_conversation(log: _AttemptLog) -> list[BaseMessage]:
    """All that the model saw, as it saw it, and then what the agent added afterwards."""
    final = _messages(log.state)
    last_seen = max((n for n, m in enumerate(final) if m.id in log.seen), default=-1)
    return [*log.seen.values(), *final[last_seen + 1 :]]


def _conversation(log: _AttemptLog, given: Any, messages: list[BaseMessage]) -> Conversation:
    rest = log.state if isinstance(log.state, Mapping) else {}
    replies = [n for n, message in enumerate(messages) if isinstance(message, AIMessage)]
    answered = bool(replies) and not (log.last and log.last.open_calls)
    return Conversation(
        messages=stored_messages(messages[: replies[-1]] if answered else messages),
        prompt=_prompt_as_seen(log.brief.task.prompt, _messages(given), messages),
        state=plain_json({key: value for key, value in rest.items() if key != "messages"}),
    )


def _prompt_as_seen(prompt: str, sent: list[BaseMessage], seen: list[BaseMessage]) -> str | None:
    """The prompt as the agent's model got it, if the agent's middleware changed the request."""
    asked = next((m for m in reversed(sent) if prompt.strip() in m.text), None)
    same = [m for m in seen if asked and m.id == asked.id] or [m for m in seen if m.type == "human"]
    if asked is None or not same or prompt.strip() in same[0].text:
        return None
    before, _, after = asked.text.partition(prompt.strip())
    return str(same[0].text).removeprefix(before).removesuffix(after)


def _out_of_tokens(state: Any) -> bool:
    """Whether the tokens are used up while the agent is about to call its model again."""
    if (left := tokens_left()) is None or left > 0 or not (messages := _messages(state)):
        return False
    return messages[-1].type == "tool" and state.get("structured_response") is None
