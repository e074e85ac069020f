# TEMPORARY
from reflexion_graph.training.metrics import held_out_summary as summary
from reflexion_graph.training.metrics import record_held_out as record

__all__ = ["record", "summary"]
