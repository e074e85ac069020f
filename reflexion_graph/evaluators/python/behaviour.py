# TEMPORARY
from reflexion_graph.evaluators.python.consensus import observe

__all__ = ["observe"]
