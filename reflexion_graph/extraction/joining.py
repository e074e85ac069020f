# TEMPORARY
from reflexion_graph.extraction.assembly import join_to_prompt as join_to_prompt
