"""What a model is told about the program that it must write."""

TEMPLATES = {
    "code_format": (
        "Answer with one Python code block that holds the whole solution and its imports. Write "
        "plain, step-by-step code, only one version, and add no docstring, tests or example calls."
    ),
    "code_script": (
        "Answer with one Python code block that holds a whole program, which reads standard input "
        "and prints the answer and nothing else."
    ),
    "code_file": (
        "{prompt}\n\nCorrect or complete the Python file above. Keep the docstrings and comments "
        "that it has, and all that already works."
    ),
    "code_names": "It must define {names}.",
    "code_forbid": "It must not use {names}.",
    "code_checks": "It must pass checks such as:\n{checks}",
    "code_no_code": "The reply holds no Python code. Answer with one Python code block.",
    "code_cut_off": "The reply was cut off before any code. Write less, and give the code first.",
    "code_forbidden": "Line {line} uses `{name}`, which this task forbids. Solve it another way.",
}
