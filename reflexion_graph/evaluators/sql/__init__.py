"""Running a reply's query on a database that it cannot change."""

from reflexion_graph.evaluators.sql.evaluator import SQL

__all__ = ["SQL"]
