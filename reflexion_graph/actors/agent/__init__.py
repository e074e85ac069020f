"""Any LangChain agent or compiled graph as an actor."""
