# TEMPORARY
from reflexion_graph.models.call import accepted, applied, is_openai

__all__ = ["accepted", "applied", "is_openai"]
