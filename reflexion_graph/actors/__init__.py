"""Actors: whatever turns a brief into drafts."""

from reflexion_graph.actors.basic import render_advice, render_brief
from reflexion_graph.components.base import Actor

__all__ = ["Actor", "render_advice", "render_brief"]
