"""Parts for testing your own graphs and sandboxes."""

import importlib.util
from typing import TYPE_CHECKING, Any

from reflexion_graph.errors import missing_extra
from reflexion_graph.testing.scripted import ScriptedModel

if TYPE_CHECKING:
    from reflexion_graph.testing.conformance import CommandConformance, SandboxConformance

__all__ = ["CommandConformance", "SandboxConformance", "ScriptedModel"]


def __getattr__(name: str) -> Any:
    """The conformance suites are imported on first use, since only they need pytest."""
    if name not in ("CommandConformance", "SandboxConformance"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if importlib.util.find_spec("pytest") is None:
        raise missing_extra("test", name)
    return getattr(importlib.import_module("reflexion_graph.testing.conformance"), name)
