# TEMPORARY
from reflexion_graph.dual import sleep as pause
from reflexion_graph.models.call import fault_in, retrying
from reflexion_graph.models.errors import as_outage, fault_of

__all__ = ["as_outage", "fault_in", "fault_of", "pause", "retrying"]
