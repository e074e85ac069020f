"""The first driver: the loop as a compiled LangGraph graph."""
