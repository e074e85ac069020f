from reflexion_graph.actors.basic import reply_to as reply_to  # TEMPORARY
