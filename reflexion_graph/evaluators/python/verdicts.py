# TEMPORARY
from reflexion_graph.evaluators.python.trial import verdict_of

__all__ = ["verdict_of"]
