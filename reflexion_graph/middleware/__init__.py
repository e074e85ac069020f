"""The loop as middleware for LangChain's `create_agent`."""

from reflexion_graph.middleware.clients import for_clients
from reflexion_graph.middleware.hooks import ReflexionMiddleware
from reflexion_graph.middleware.replies import best_draft

__all__ = ["ReflexionMiddleware", "best_draft", "for_clients"]
