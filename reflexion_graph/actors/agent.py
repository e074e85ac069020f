"""Any agent or compiled graph as an actor."""

from collections.abc import Callable, Mapping
from contextlib import aclosing, closing, suppress
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage, convert_to_messages
from langchain_core.runnables import Runnable
from langgraph.errors import GraphRecursionError
from langgraph.pregel import Pregel

from reflexion_graph import dual
from reflexion_graph.actors.basic import render_brief
from reflexion_graph.actors.conversation import draft_of, refuse_aborted, steps_of
from reflexion_graph.adapters import name_of, text_of
from reflexion_graph.components import Actor
from reflexion_graph.errors import ComponentError, InputError
from reflexion_graph.models.meter import count_earlier, record_of, tokens_left
from reflexion_graph.types import Brief, Draft


def from_agent(
    agent: Runnable[Any, Any],
    *,
    input: Callable[[Brief], Any] | None = None,
    output: Callable[[Any], Any] | None = None,
    context: Any = None,
) -> Actor:
    """Run an agent afresh for each attempt. The reflector sees its tool calls.

    Args:
        agent: What `create_agent` returns, another compiled graph, or any Runnable.
        input: From a brief to the agent's input. By default, `{"messages": [the request]}`.
        output: From the agent's output to the draft. By default its `structured_response`, or
            else its last message.
        context: The runtime context of a compiled graph.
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
    return _AgentActor(agent, input or _as_messages, output, context)


def _as_messages(brief: Brief) -> dict[str, Any]:
    return {"messages": [HumanMessage(render_brief(brief))]}


class _AgentActor(Actor):
    def __init__(
        self,
        agent: Runnable[Any, Any],
        input: Callable[[Brief], Any],
        output: Callable[[Any], Any] | None,
        context: Any,
    ) -> None:
        self.name = name_of(agent)
        self._agent, self._input, self._output, self._context = agent, input, output, context

    async def act(self, brief: Brief) -> list[Draft]:
        given = self._input(brief)
        if isinstance(self._agent, Pregel):
            run = _GraphRun(self._agent, given, self._context)
            await dual.either(run.follow, run.afollow)
            if not run.finished:
                return [Draft(output="", cut_off=True, steps=steps_of(_messages(run.state)))]
            state = run.state
        else:
            state = await dual.either(self._agent.invoke, self._agent.ainvoke, given)
        return [self._draft(state)]

    def _draft(self, state: Any) -> Draft:
        messages = _messages(state)
        refuse_aborted(messages[-1:] or [state])
        if self._output is not None:
            value = text_of(self._output(state))
            return (
                value if isinstance(value, Draft) else Draft(output=value, steps=steps_of(messages))
            )
        if isinstance(state, str | AIMessage):
            return draft_of([AIMessage(state) if isinstance(state, str) else state])
        if not messages or isinstance(messages[-1], HumanMessage):
            raise ComponentError(
                f"The agent {self.name!r} gave no message in reply. Say where its answer is: "
                "from_agent(agent, output=lambda state: ...)."
            )
        return draft_of(messages, state.get("structured_response"))


def _messages(state: Any) -> list[Any]:
    return convert_to_messages(state.get("messages") or []) if isinstance(state, Mapping) else []


class _GraphRun:
    """Follows a graph step by step, so that its work is known even if it has to be stopped."""

    def __init__(self, graph: Pregel[Any, Any, Any, Any], given: Any, context: Any) -> None:
        self._graph, self._given = graph, given
        self._options: dict[str, Any] = {
            "stream_mode": "values",
            "output_keys": graph.output_channels,
            "context": context,
        }
        self.state: Any = None
        self.finished = False

    def follow(self) -> None:
        states: Any = self._graph.stream(self._given, **self._options)
        with suppress(GraphRecursionError), closing(states):
            for state in states:
                if not self._goes_on(state):
                    return
            self.finished = True

    async def afollow(self) -> None:
        states: Any = self._graph.astream(self._given, **self._options)
        with suppress(GraphRecursionError):
            async with aclosing(states):
                async for state in states:
                    if not self._goes_on(state):
                        return
                self.finished = True

    def _goes_on(self, state: Any) -> bool:
        if self.state is None:  # a run resumed after an interrupt starts with work already done
            earlier = _messages(state)[len(_messages(self._given)) :]
            count_earlier(record_of(reply) for reply in earlier if isinstance(reply, AIMessage))
        self.state = state
        return not self._spent()

    def _spent(self) -> bool:
        """The tokens are used up, and the agent is about to go back to its model."""
        left = tokens_left()
        if left is None or left > 0:
            return False
        messages = _messages(self.state)
        answered = not messages or self.state.get("structured_response") is not None
        return not answered and messages[-1].type == "tool"
