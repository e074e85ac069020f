"""An episode's conversation: its opening messages, and keeping it within the model's context."""

from collections.abc import Sequence

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage

from reflexion_graph._util.text import paragraphs, shorten
from reflexion_graph.actors.basic import render_lessons, render_reflections
from reflexion_graph.episodes.environment import World
from reflexion_graph.models.reply import without_thinking
from reflexion_graph.prompts import render
from reflexion_graph.types import Brief, Step

_MAX_SUMMARY = 4_000
_MIN_SUMMARY = 250


def system_prompt(world: World, max_steps: int, *, tool_calls: bool) -> str:
    name = "episode_calls" if tool_calls else "episode_text"
    return paragraphs(
        render(name, max_steps=max_steps),
        world.instructions(tool_calls=tool_calls),
        render(f"{name}_answer") if world.takes_answer else "",
    )


def first_request(brief: Brief, opening: str) -> str:
    """The text that all trials share comes first, so that retries reuse a server's prefix cache."""
    task = "" if brief.task.prompt in opening else render("task", prompt=brief.task.prompt)
    parts = [task, opening]
    if brief.guidance:
        parts.append(render("episode_guidance", guidance=brief.guidance))
    parts.append(render_lessons(brief))
    if brief.previous and brief.previous.steps:
        lines = (f"{n}. {one_line(s.action, 200)}" for n, s in enumerate(brief.previous.steps, 1))
        parts.append(render("episode_previous", actions=shorten("\n".join(lines), 2_000)))
    if brief.feedback:
        parts.append(render("episode_feedback", feedback=brief.feedback))
    parts.append(render_reflections(brief))
    if brief.feedback or brief.reflections:
        parts.append(render("episode_restart"))
    if brief.explain:
        parts.append(render("episode_explain"))
    return paragraphs(*parts)


class Transcript:
    """An episode's messages. Only `shrink` changes earlier ones, so a prefix cache stays valid."""

    def __init__(self, rules: str, request: str) -> None:
        self._rules = rules
        self._request = request
        self._exchanges: list[tuple[list[BaseMessage], list[Step]]] = []
        """Each reply stays with its observations, so that no tool call loses its result."""
        self._summarised: list[Step] = []
        self._summary_limit = _MAX_SUMMARY

    def add(self, messages: Sequence[BaseMessage], steps: Sequence[Step]) -> None:
        self._exchanges.append((list(messages), list(steps)))

    def messages(self) -> list[BaseMessage]:
        request = HumanMessage(paragraphs(self._request, self._summary()))
        later = (message for messages, _ in self._exchanges for message in messages)
        return [SystemMessage(self._rules), request, *later]

    def shrink(self) -> bool:
        """Summarise the older half of the replies, one line per step. False if it cannot shrink."""
        if len(self._exchanges) > 1:
            self._summarise(len(self._exchanges) // 2)
        elif self._summarised and self._summary_limit > _MIN_SUMMARY:
            self._summary_limit //= 2
        elif self._exchanges:
            self._summarise(1)
        else:
            return False
        for messages, _ in self._exchanges:
            messages[:] = map(without_thinking, messages)
        return True

    def _summarise(self, count: int) -> None:
        self._summarised += [step for _, steps in self._exchanges[:count] for step in steps]
        del self._exchanges[:count]

    def _summary(self) -> str:
        if not self._summarised:
            return ""
        each = max(60, self._summary_limit // len(self._summarised))
        lines = [
            f"{one_line(s.action, each)} -> {one_line(s.observation, each)}"
            for s in self._summarised
        ]
        return render("episode_folded", steps=shorten("\n".join(lines), self._summary_limit))


def one_line(text: str, limit: int) -> str:
    """The start of a text, on one line."""
    line = " ".join(text.split())
    return line if len(line) <= limit else f"{line[:limit]}..."
