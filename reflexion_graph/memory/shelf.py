# TEMPORARY
from reflexion_graph.memory.lesson_set import StoredLesson

__all__ = ["StoredLesson"]
