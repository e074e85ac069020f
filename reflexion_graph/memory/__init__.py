"""Memory: within a task, and across tasks."""

from reflexion_graph.memory.lesson_set import StoredLesson
from reflexion_graph.memory.lessons import Lessons
from reflexion_graph.reflection.reflector import Window

__all__ = ["Lessons", "StoredLesson", "Window"]
