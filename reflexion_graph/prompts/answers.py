"""What the evaluators of short answers and JSON say. None of it has the expected answer."""

TEMPLATES = {
    "answer_form": 'End your reply with the line "Answer: " and the answer alone, in a few words.',
    "math_form": "Work it out step by step, and end with the final answer in \\boxed{}.",
    "answer_missing": "The reply gives no final answer.",
    "answer_ambiguous": "The final answer, {answer}, is ambiguous. Give one number alone.",
    "answer_wrong": "The final answer, {answer}, is not correct.",
    "answer_partial": "The final answer, {answer}, is only partly correct.",
    "answer_too_slow": "The final answer, {answer}, took too long to work out. Simplify it.",
    "schema_no_data": (
        "The JSON repeats the schema, or has none of its fields. Give the data itself, with each "
        "field as a key."
    ),
    "schema_one_way": "The type rewrites its input, so this instance could not be validated again.",
}
