# TEMPORARY
from reflexion_graph.files.errors import too_large
from reflexion_graph.files.text import open_text, read_text

__all__ = ["open_text", "read_text", "too_large"]
