"""A model as an evaluator."""
