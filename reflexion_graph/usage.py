from reflexion_graph.types import Price as Price  # TEMPORARY
from reflexion_graph.types import Spend as Spend
from reflexion_graph.types import Totals as Totals
from reflexion_graph.types import Usage as Usage
