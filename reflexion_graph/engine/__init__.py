"""The loop itself, as typed steps. The graph, the middleware and `bench` only drive it."""
