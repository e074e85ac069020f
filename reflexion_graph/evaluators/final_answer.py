# TEMPORARY
from reflexion_graph.evaluators.answers import final_answer, marked_answer, normalised

__all__ = ["final_answer", "marked_answer", "normalised"]
