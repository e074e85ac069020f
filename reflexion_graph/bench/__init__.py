"""Strategies and models, compared on a data set's hidden checks."""

import lazy_loader

# The names in `__init__.pyi` are imported on first use, since only `bench` needs LangGraph.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
