"""A folder whose states can be saved, compared and brought back."""

from reflexion_graph._util.gitignore import Patterns, may_hold_secrets
from reflexion_graph.workspace.folder import Workspace
from reflexion_graph.workspace.store import Saved

__all__ = ["Patterns", "Saved", "Workspace", "may_hold_secrets"]
