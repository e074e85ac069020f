# TEMPORARY
from reflexion_graph.models.call import bind_settings as applied
from reflexion_graph.models.call import is_openai
from reflexion_graph.models.call import supported_settings as accepted

__all__ = ["accepted", "applied", "is_openai"]
