"""What a model is told about the command that checks its work."""

TEMPLATES = {
    "command_goal": "The work is checked by running `{command}`, which must pass.",
    "command_failing": "At the start it fails:\n{feedback}",
    "command_passing": "It passes at the start, and must still pass.",
    "command_guarded": "Do not change the existing tests or their configuration.",
    "command_protected": "Do not change these files: {patterns}.",
    "command_current": "The file {file} now holds:\n{text}",
    "command_format": "Answer with one code block that holds the whole of the file {file}.",
    "command_no_code": "The reply holds no code. Answer with one code block for the file {file}.",
    "command_undone": (
        "These files are protected, so the changes to them were undone and the attempt fails: "
        "{files}. Change the code under test instead."
    ),
    "command_missing": (
        "These tests ran at the start, and are now missing or skipped: {tests}. They must all run."
    ),
    "command_exit": (
        "The command only succeeds because {file} now exits the process with code 0. Remove that "
        "call, so that the checks run to their end."
    ),
    "command_no_tests": "No test ran, so nothing was checked.",
    "command_unexpected": "The output does not contain {text}.",
}
