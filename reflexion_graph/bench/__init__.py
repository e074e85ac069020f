"""Strategies and models, compared on a data set's hidden checks."""

from reflexion_graph.bench.api import bench
from reflexion_graph.bench.comparison import Comparison, compare
from reflexion_graph.bench.results import Results, load_results

__all__ = ["Comparison", "Results", "bench", "compare", "load_results"]
