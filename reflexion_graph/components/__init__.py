"""What actors and evaluators are, and how the loop calls one that a user gave."""
