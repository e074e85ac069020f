"""Evaluators: whatever turns a draft into a verdict."""

import lazy_loader

from reflexion_graph.components.base import Evaluator

# The names in `__init__.pyi` are imported on first use, so one evaluator does not load the others.
__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__ += ["Evaluator"]
__dir__ = __all__.copy
