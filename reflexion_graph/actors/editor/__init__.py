"""A chat model that edits the files of a workspace."""

from reflexion_graph.actors.editor.actor import FileEditor

__all__ = ["FileEditor"]
