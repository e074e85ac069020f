"""A folder whose states can be saved, compared and brought back."""

from reflexion_graph._util.gitignore import SECRETS, Patterns
from reflexion_graph.workspace.folder import Workspace
from reflexion_graph.workspace.store import Saved

__all__ = ["SECRETS", "Patterns", "Saved", "Workspace"]
