"""Fact verification: each claim of an answer is checked against sources."""
