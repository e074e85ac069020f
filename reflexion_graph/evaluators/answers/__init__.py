"""Evaluators of a short final answer: a word, a number or a mathematical expression."""
