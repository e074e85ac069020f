# TEMPORARY
from reflexion_graph.cli.outputs import save_run as save_run
