"""Training a model to correct itself, with TRL. Nothing heavy is imported until it is needed."""

from reflexion_graph.training.exporting import Export, export, export_trajectories
from reflexion_graph.training.running import train

__all__ = ["Export", "export", "export_trajectories", "train"]
