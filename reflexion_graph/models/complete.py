# TEMPORARY
from reflexion_graph.models.call import Reply, complete

__all__ = ["Reply", "complete"]
