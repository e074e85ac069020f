"""What is added to the tasks of published data sets."""

TEMPLATES = {
    "task_with_test": "{text}\nIt must pass this test, among others:\n\n{test}",
    "task_script": "Write a Python program that reads standard input and prints the answer.",
    "task_starter": "Write it in Python, starting from this:\n\n```python\n{code}\n```",
    "task_stub": (
        "Complete this {language} code. Keep its names, imports and helpers, and use only the "
        "standard library and what it imports.\n\n{code}"
    ),
    "task_bug": (
        "The function {name} in this {language} code has a bug. Fix it, and give the whole code "
        "without the tests.\n\n{code}\n\nIt must pass these tests:\n\n{tests}"
    ),
    "hidden_check_failed": (
        "The program fails a test that cannot be shown. Read the task again, and think of the "
        "inputs that it allows but the examples leave out."
    ),
}
