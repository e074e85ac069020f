"""Check one node of your own graph. It runs for each topic, and only a passing line is written."""

import operator
import os
from typing import Annotated

from langgraph.graph import START, StateGraph
from langgraph.types import Send
from typing_extensions import TypedDict

from reflexion_graph import checked
from reflexion_graph.actors import render_advice
from reflexion_graph.models import resolve_model


class State(TypedDict):
    topics: list[str]
    slogans: Annotated[list[str], operator.add]


def is_short(task, draft):
    [slogan] = draft.output
    assert len(slogan.split()) <= 5, f"It has {len(slogan.split())} words. Use at most five."
    return True


def main(model=None):
    model = resolve_model(model or os.environ.get("REFLEXION_MODEL", "local"))

    def write(state, brief):
        request = f"Write one slogan for {state['topic']}. Reply with it alone."
        return {"slogans": [model.invoke(f"{request}\n\n{render_advice(brief)}").text]}

    builder = StateGraph(State)
    builder.add_node(checked(write, is_short, output="slogans", on_fail={"slogans": ["(none)"]}))
    builder.add_conditional_edges(
        START, lambda state: [Send("write", {"topic": topic}) for topic in state["topics"]]
    )
    slogans = builder.compile().invoke({"topics": ["a bakery", "a bicycle shop"]})["slogans"]
    print(*slogans, sep="\n")
    return slogans


if __name__ == "__main__":
    main()
