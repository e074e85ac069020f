"""The loop as middleware for LangChain's `create_agent`."""

from reflexion_graph.middleware.clients import for_clients
from reflexion_graph.middleware.driver import best_draft
from reflexion_graph.middleware.hooks import ReflexionMiddleware

__all__ = ["ReflexionMiddleware", "best_draft", "for_clients"]
