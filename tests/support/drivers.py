"""The same loop, put together in each way that a user can."""

from langgraph.graph import END, START, StateGraph

from reflexion_graph import nodes


def by_hand(
    actor,
    evaluator=None,
    reflector=None,
    *,
    strategy="auto",
    budget=None,
    memory=None,
    window=3,
    prompts=None,
    prices=None,
    wrap=lambda node: node,
    **options,
):
    """Takes the arguments of `create_reflexion`, and gives each to only one node factory."""
    graph = StateGraph(nodes.ReflexionState, nodes.RunSettings)
    prepare = nodes.prepare_node(None, budget=budget, prompts=prompts, prices=prices)
    graph.add_node("prepare", prepare)
    graph.add_node("plan", nodes.plan_node(strategy))
    graph.add_node("reflect", nodes.reflect_node(reflector, window=window))
    graph.add_node("act", wrap(nodes.act_node(actor)))
    graph.add_node("evaluate", nodes.evaluate_node(evaluator))
    first, last = ("recall", "remember") if memory else ("plan", END)
    if memory:
        graph.add_node("recall", nodes.recall_node(memory)).add_edge("recall", "plan")
        graph.add_node("remember", nodes.remember_node(memory))
    graph.add_edge(START, "prepare").add_edge("prepare", first).add_edge("evaluate", "plan")
    graph.add_conditional_edges("plan", nodes.after_plan(last))
    graph.add_conditional_edges("reflect", nodes.after_reflect())
    graph.add_conditional_edges("act", nodes.after_act())
    return graph.compile(**options)
