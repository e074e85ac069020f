# TEMPORARY
from reflexion_graph.models.meter import load_prices as ready

__all__ = ["ready"]
