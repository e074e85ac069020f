"""A LangGraph node set for agents that check and correct their own work."""

import lazy_loader

# The names in `__init__.pyi` are imported on first use, so the command starts without LangGraph.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
