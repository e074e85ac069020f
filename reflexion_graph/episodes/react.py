"""The episode actor and its loop: ask for a step, take it, and decide whether to go on."""

import inspect
import math
import reprlib
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.tools import BaseTool

from reflexion_graph import dual
from reflexion_graph._util.text import paragraphs, shorten
from reflexion_graph.components.base import Actor
from reflexion_graph.components.calling import accepts, name_of
from reflexion_graph.episodes.environment import (
    ActionResult,
    Ending,
    EnvironmentWorld,
    SerialThread,
    Toolbox,
    World,
    is_environment,
)
from reflexion_graph.episodes.outcome import EpisodeOutcome
from reflexion_graph.episodes.parsing import parse_step
from reflexion_graph.episodes.transcript import Transcript, first_request, system_prompt
from reflexion_graph.errors import ContextOverflow, InputError, check_count
from reflexion_graph.models import meter, resolve_model
from reflexion_graph.models.call import complete
from reflexion_graph.models.reply import Reply
from reflexion_graph.prompts import render
from reflexion_graph.types import Brief, Draft, Step, Task

START = "(start)"
NO_ACTION = "(no action)"
_LONGEST_CYCLE = 4


class ReAct(Actor):
    """Thinks, acts and observes in turn. Each attempt is one trial, from a fresh start.

    The draft's `steps` are the trajectory, and its `metadata` has the `ending` and the total
    `reward`. The default evaluator is `EpisodeOutcome()`, and no other evaluator reads those two.

    Args:
        model: A model string or a chat model.
        environment: A list of tools, or a factory that is called for each trial and returns an
            environment or a list of tools. A factory that needs an argument is given the task.
        max_steps: The most steps in a trial, the answer included.
        max_repeats: End a trial when an action, or a short cycle of them, has had the same result
            this many times in a row. `None` allows it, as polling needs.
        tool_calls: Act through the model's tool calls, or through plain text. By default, tools
            are called if the model can, and an environment is played in text.
        max_observation: The most characters kept of an observation.
        context_tokens: Shorten older steps once a request passes about this size. They are also
            shortened whenever the model's server says that a request is too long.
    """

    model: BaseChatModel
    default_evaluator = EpisodeOutcome()

    def __init__(
        self,
        model: str | BaseChatModel,
        environment: Sequence[BaseTool | Callable[..., Any]] | Callable[..., Any],
        *,
        max_steps: int = 15,
        max_repeats: int | None = 3,
        tool_calls: bool | None = None,
        max_observation: int = 4_000,
        context_tokens: int | None = None,
    ) -> None:
        self.model = resolve_model(model)
        check_count("max_steps", max_steps)
        check_count("max_observation", max_observation)
        if max_repeats is not None:
            check_count("max_repeats", max_repeats, least=2)
        if context_tokens is not None:
            check_count("context_tokens", context_tokens)
        self._max_steps, self._max_repeats = max_steps, max_repeats
        self._max_observation, self._context_tokens = max_observation, context_tokens
        if tool_calls and not _can_call_tools(self.model):
            raise InputError(
                f"{type(self.model).__name__} cannot call tools: use tool_calls=False."
            )
        self._tool_calls = tool_calls
        self._source: Toolbox | Callable[..., Any]
        if isinstance(environment, Sequence) and not isinstance(environment, str):
            self._source = Toolbox(environment)
        else:
            self._wants_task = _wants_task(environment)
            self._source = environment

    async def act(self, brief: Brief) -> list[Draft]:
        async with self._world(brief.task) as world:
            return [await _Episode(self, world, brief).play()]

    @asynccontextmanager
    async def _world(self, task: Task) -> AsyncIterator[World]:
        """The tools or environment for one trial, closed when the trial ends."""
        source = self._source
        if isinstance(source, Toolbox):
            yield source
            return
        thread = SerialThread()
        made: Any = None

        def make() -> Any:
            nonlocal made  # set here as well, in case the caller is cancelled while this runs
            made = source(task) if self._wants_task else source()
            return made

        def close() -> Any:
            return made.close() if callable(getattr(made, "close", None)) else None

        try:
            made = await thread.call(make)
            if is_environment(made):
                yield EnvironmentWorld(made, thread)
            elif isinstance(made, list | tuple):
                yield Toolbox(made)
            else:
                raise InputError(
                    f"The factory {name_of(source)!r} returned {reprlib.repr(made)}. It must "
                    "return an object with `reset` and `step`, or a list of tools. If it is a "
                    "tool itself, put it in a list."
                )
        except BaseException:
            if thread.busy:  # a cancelled run does not wait for a step that hangs
                thread.submit(lambda: dual.run_sync(SerialThread().call(close)))
            else:
                with suppress(Exception):  # the first error is the one to report
                    await thread.call(close)
            raise
        else:
            await thread.call(close)
        finally:
            thread.end()


def _can_call_tools(model: BaseChatModel) -> bool:
    binds = type(model).bind_tools is not BaseChatModel.bind_tools
    return binds and (model.profile or {}).get("tool_calling") is not False


def _wants_task(factory: Any) -> bool:
    """Whether a factory takes the task as its argument. Anything but a factory is refused."""
    if is_environment(factory):
        kind = type(factory).__name__
        raise InputError(
            f"Each trial needs a {kind} of its own, so pass a function that makes one: "
            f"ReAct(model, lambda: {kind}(...))."
        )
    if isinstance(factory, BaseTool) or not callable(factory):
        raise InputError(
            "ReAct needs a list of tools, or a function that makes an environment, "
            f"not {type(factory).__name__}."
        )
    if not (accepts(factory) or accepts(factory, "task")):
        takes = f"{name_of(factory)} takes {inspect.signature(factory)}"
        raise InputError(f"A factory takes the task or nothing, but {takes}.")
    return not accepts(factory)


class _Episode:
    """One trial, from the first observation to its ending."""

    def __init__(self, actor: ReAct, world: World, brief: Brief) -> None:
        model, tool_calls = actor.model, actor._tool_calls
        if tool_calls is None:
            tool_calls = isinstance(world, Toolbox) and _can_call_tools(model)
        self._actor = actor
        self._world = world
        self._brief = brief
        self._tools = world.schemas() if tool_calls else None
        # Small models go on to imagine the observation, so they get a stop sequence. Hosted models
        # seldom need one, and some of them refuse it.
        self._stop = not tool_calls and getattr(model, "provider", None) in ("local", "vllm")
        self._steps: list[Step] = []
        self._rewards: list[float] = []
        self._unrewarded: list[tuple[str, str]] = []
        """Each action since the last positive reward, with its whole observation."""
        self._ending: Ending | None = None
        self._output = ""
        self._cycle: list[str] = []

    async def play(self) -> Draft:
        opening = await self._world.start()
        rules = system_prompt(self._world, self._actor._max_steps, tool_calls=bool(self._tools))
        transcript = Transcript(rules, first_request(self._brief, opening))
        refusal = None
        while self._ending is None:
            reply = await self._ask(transcript)
            if reply is None or meter.abandoned():
                self._ending = "tokens"
                break
            if refusal := reply.refusal:
                self._ending = "refused"
                break
            taken = len(self._steps)
            messages = await (self._calls(reply) if self._tools else self._text(reply))
            transcript.add(messages, self._steps[taken:])
        # The opening is a step too: it may be the only place where a reflector can read the goal.
        start = [Step(action=START, observation=opening)] if opening else []
        outcome: dict[str, Any] = {"ending": self._ending}
        outcome["reward"] = math.fsum(self._rewards) if self._rewards else None
        if self._cycle:
            outcome["repeated"] = self._cycle
        return Draft(
            output=self._output, steps=[*start, *self._steps], metadata=outcome, refusal=refusal
        )

    async def _ask(self, transcript: Transcript) -> Reply | None:
        """The model's next reply, or `None` if the token budget would not cover it."""
        room = self._actor._context_tokens
        while not meter.abandoned():
            messages = transcript.messages()
            size = meter.estimate_tokens(messages, self._tools)
            if room is not None and size > room and transcript.shrink():
                continue
            if self._steps and (left := meter.tokens_left()) is not None and size >= left:
                break
            try:
                reply = await complete(
                    self._actor.model,
                    messages,
                    seed=self._brief.seed,
                    temperature=self._brief.temperature,
                    tools=self._tools,
                    **({"stop": ["\nObservation:"]} if self._stop else {}),
                )
            except ContextOverflow:
                if not transcript.shrink():
                    raise
                continue
            if not self._steps:
                meter.stop_if_over_budget()  # A trial that never began makes no attempt.
            if reply.text.strip() or reply.cut_off or reply.refusal or not self._stop:
                return reply
            self._stop = False  # the stop sequence matched in the reasoning; retry without it
        return None

    async def _text(self, reply: Reply) -> list[BaseMessage]:
        step = parse_step(reply.text, multiline=self._world.multiline)
        thought = step.thought or reply.reasoning or ""
        if reply.cut_off and step.last:
            seen = self._record(thought, NO_ACTION, ActionResult(render("episode_cut_off")))
        elif step.action is not None:
            seen = self._record(thought, step.action, await self._world.command(step.action))
        elif step.answer is not None and self._world.takes_answer:
            return self._answer(thought, step.answer)
        else:
            seen = self._record(thought, NO_ACTION, ActionResult(render("episode_no_action")))
        observation = render("episode_observation", observation=seen)
        return [AIMessage(str(step) or NO_ACTION), HumanMessage(observation)]

    async def _calls(self, reply: Reply) -> list[BaseMessage]:
        message, text = reply.message, reply.text.strip()
        thought = text or reply.reasoning or ""
        # LangChain completes the JSON of a call that was cut off, which would then run as whole.
        if reply.cut_off or not message.tool_calls:
            # A server leaves a call in the text if it cannot parse it. That is not an answer.
            unreadable = "<tool_call>" in text or message.invalid_tool_calls
            if text and self._world.takes_answer and not (reply.cut_off or unreadable):
                return self._answer(reply.reasoning or "", text)
            note = "cut_off" if reply.cut_off else "bad_call" if unreadable else "no_call"
            seen = self._record(thought, NO_ACTION, ActionResult(render(f"episode_{note}")))
            return [_said(reply, text or NO_ACTION), HumanMessage(seen)]

        results: list[BaseMessage] = []
        for call in message.tool_calls:
            if self._ending is None:
                result = await self._world.call(call["name"], call["args"])
                action = self._world.describe(call["name"], call["args"])
                seen = self._record("" if results else thought, action, result)
                results.append(ToolMessage(seen, tool_call_id=call["id"] or "", name=call["name"]))
        for broken in message.invalid_tool_calls:  # a provider wants a result for every call
            results.append(ToolMessage(render("episode_bad_call"), tool_call_id=broken["id"] or ""))
        return [message, *results]

    def _answer(self, thought: str, answer: str) -> list[BaseMessage]:
        self._steps.append(Step(thought=thought, action=f"Answer: {answer}"))
        self._ending, self._output = "answered", answer
        return []

    def _record(self, thought: str, action: str, result: ActionResult) -> str:
        """Record a step and whether it ends the trial. Returns what the model is to see."""
        observation = shorten(result.observation, self._actor._max_observation)
        self._steps.append(Step(thought=thought, action=action, observation=observation))
        self._unrewarded.append((" ".join(action.split()), result.observation))
        if result.reward is not None:
            self._rewards.append(result.reward)
            if result.reward > 0:
                self._unrewarded.clear()
        left = self._actor._max_steps - len(self._steps)
        if result.ending:
            self._ending = result.ending
            self._output = result.observation if result.ending == "done" else ""
        elif cycle := _cycle(self._unrewarded, self._actor._max_repeats):
            self._ending, self._cycle = "repeated", [action for action, _ in cycle]
        elif left <= 0:
            self._ending = "step_limit"
        last = left == 1 and self._world.takes_answer
        return paragraphs(observation or "(nothing)", render("episode_last_step") if last else "")


def _said(reply: Reply, text: str) -> AIMessage:
    """Copy a reply with another text. It keeps the reasoning, which some servers need."""
    kept = {k: v for k, v in reply.message.additional_kwargs.items() if k == "reasoning_content"}
    about = {k: v for k, v in reply.message.response_metadata.items() if k == "sent_as_reasoning"}
    return AIMessage(text, additional_kwargs=kept, response_metadata=about)


def _cycle(steps: Sequence[tuple[str, str]], times: int | None) -> Sequence[tuple[str, str]]:
    """The step, or short run of steps, that has just come `times` times in a row."""
    for length in range(1, _LONGEST_CYCLE + 1):
        run = list(steps[-length:])
        if times and list(steps[-length * times :]) == run * times:
            return run
    return []
