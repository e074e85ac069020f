"""The loop as middleware for LangChain's `create_agent`."""

from reflexion_graph.middleware.hooks import ReflexionMiddleware
from reflexion_graph.middleware.streams import for_clients

__all__ = ["ReflexionMiddleware", "for_clients"]
