"""The request for tests, and the feedback that an actor gets about them."""

TEMPLATES = {
    "generate_tests": """\
Write tests for this programming task. Do not solve it.

{prompt}

{calling}

Reply with one Python code block of six different asserts and nothing else. Each is one line of \
the form `assert call == value`, with literals for the arguments and the value. Cover ordinary \
cases and edge cases. Keep the inputs small enough to work out by hand, and test only what the \
task states.""",
    "generate_name": "Each test calls `{name}`.",
    "generate_no_name": "Each test calls the one function that the task asks for.",
    "generate_known": "These checks exist already. Call it as they do, on other inputs:\n{checks}",
    "generated_failed": """\
It fails tests that a model wrote and that another attempt passes. They may still be wrong: where \
one disagrees with the task, follow the task.

{failures}""",
    "generated_unconfirmed": "No fault was found for certain, and nothing confirms the program.",
    "generated_passed": "No trusted test speaks against it. Generated tests certify nothing.",
    "generated_broken": "The program cannot be run.\n{error}",
}
