"""Fact verification: each claim of an answer is checked against sources."""

from reflexion_graph.evaluators.grounded.evaluator import Grounded

__all__ = ["Grounded"]
