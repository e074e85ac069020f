# TEMPORARY
from reflexion_graph.sandboxes.base import Patient

__all__ = ["Patient"]
