"""Methods, as pure functions from the tree of attempts to the next moves."""

from typing import Literal

from reflexion_graph.strategies.adaptive import auto
from reflexion_graph.strategies.fixed import (
    Reflexion,
    TreeSearch,
    Vote,
    once,
    resample,
    self_debug,
    self_refine,
    thompson,
)
from reflexion_graph.strategies.tree import Move, Strategy, Tree

__all__ = ["Move", "Reflexion", "Strategy", "Tree", "TreeSearch", "Vote"]

StrategyName = Literal[
    "auto", "once", "resample", "self-debug", "self-refine", "reflexion", "vote", "tree", "thompson"
]

STRATEGIES: dict[str, Strategy] = {
    "auto": auto,
    "once": once,
    "resample": resample,
    "self-debug": self_debug,
    "self-refine": self_refine,
    "reflexion": Reflexion(),
    "vote": Vote(),
    "tree": TreeSearch(),
    "thompson": thompson,
}
