"""Keeping rejected drafts, reflections and verdicts' reasons from the people who watch a stream."""

from typing import Any, TypeVar

from langgraph.pregel import Pregel

from reflexion_graph.errors import InputError

Graph = TypeVar("Graph", bound=Pregel[Any, Any, Any, Any])

_BLANKS: dict[str, dict[str, Any]] = {
    "recalled": {"lessons": []},
    "drafted": {"output": None},
    "evaluated": {},
    "guarded": {},
    "reflected": {"reflection": ""},
    "faulted": {"message": ""},
}


def progress_only(event: Any) -> Any:
    """One of our events without the text of any model or evaluator."""
    if not isinstance(event, dict) or (blanks := _BLANKS.get(str(event.get("type")))) is None:
        return event
    public = {key: value for key, value in event.items() if key != "diff"} | blanks
    if isinstance(verdict := event.get("verdict"), dict):
        public["verdict"] = {
            key: verdict.get(key) for key in ("passed", "score", "basis", "status")
        }
    return public


def for_clients(agent: Graph) -> Graph:
    """A copy of an agent to serve. Its output, state and streams leave out the loop's record.

    That record holds the rejected drafts, the reflections and the reasons for each verdict.
    """
    if not isinstance(agent, Pregel):
        raise InputError(
            f"for_clients takes what create_agent returns, not {type(agent).__name__}."
        )
    return agent.copy(
        {
            "stream_channels": list(filter(_is_public, agent.stream_channels_list)),
            "output_channels": list(filter(_is_public, agent.output_channels)),
        }
    )


def _is_public(key: str) -> bool:
    return key not in ("result", "rubric") and not key.startswith("reflexion")
