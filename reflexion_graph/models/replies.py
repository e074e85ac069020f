# TEMPORARY
from reflexion_graph.models.call import Reply

__all__ = ["Reply"]
