# TEMPORARY
from reflexion_graph.sandboxes.base import ScaledTimeouts as Patient

__all__ = ["Patient"]
