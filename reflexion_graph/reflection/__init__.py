"""Self-reflection: explaining a failed attempt, so that the next one can do better."""
