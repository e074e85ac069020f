from reflexion_graph.actors.basic import render_brief as render_brief  # TEMPORARY
