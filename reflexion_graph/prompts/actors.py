"""What an actor is told about a reply that could not be used."""

TEMPLATES = {
    "no_structured_output": "The reply did not use the tool that takes the answer. Call that tool.",
    "no_output": "The update has no {key}. Its keys are: {keys}.",
}
