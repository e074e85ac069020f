# TEMPORARY
from reflexion_graph.files.errors import StrPath, fault, located, place

__all__ = ["StrPath", "fault", "located", "place"]
