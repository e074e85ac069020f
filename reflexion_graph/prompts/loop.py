"""The loop's prompts. A request to an actor or a reflector is some of these parts, in order."""

TEMPLATES = {
    "task": "{prompt}",
    "conversation": "The conversation so far:\n\n{history}\n\nThe message to answer:\n{request}",
    "wordless": "Answer the user's message, which has no text.",
    "lessons": "Lessons from other tasks. Use any that apply, and copy no answer:\n{lessons}",
    "previous": "Your previous attempt:\n{output}",
    "diff": "The changes that it made:\n{diff}",
    "feedback": "It was checked and did not pass:\n{feedback}",
    "set_aside": "An earlier attempt did not pass, and has been set aside:\n{feedback}",
    "reflections": "Your reflections on what went wrong, oldest first:\n\n{reflections}",
    "revise": "Write a corrected version in full. Fix the cause, and keep what already works.",
    "debug": "Say in a sentence or two what causes this. Then write a corrected version in full.",
    "restart": "Start again from the task.",
    "give_up": """\
If the task cannot be done truthfully, do not change facts to pass a check. Reply instead with one \
line in the form GIVE UP: the reason.""",
    "mend": """\
That was checked, and only these parts did not pass.

{parts}

Correct them. Reply with JSON alone, which holds the new content of only these parts: {form}""",
    "mend_optional": "\nIf it cannot be corrected, give {remove} to take it out.",
    "mend_part": "Part {name} is now: {value}\nThe check says: {feedback}",
    "mend_absent": "missing",
    "mend_unusable": "The reply gave no new content for the faulty parts.\n\n{parts}",
    # It opens as the request for a revision does, so that a server's prefix cache serves both.
    "reflect": """\
{prompt}

{steps}Your previous attempt:
{output}

It was checked and did not pass:
{feedback}

Find the cause. Reply with three short lines of plain words, and no code:
What failed: how the result differs from the expected one.
Why: the part of the attempt that causes it.
Next: the specific change to make.""",
    "steps": """\
The steps taken. Under "Why", give the number of the first one that went wrong.
{steps}

""",
    "write_lesson": """\
{prompt}

This attempt failed:
{failed}

The check said:
{feedback}

This one passed:
{passed}

What rule did the first break? State it as an instruction for other tasks, in one or two short \
sentences, and say when it applies. Keep the exact terms that the rule needs. Leave out this \
task's answer, people and dates. Reply with the rule alone, or None if there is none.""",
    "summarize": """\
Condense these notes on failed attempts into at most five short lines. Keep what was tried, why it \
failed, and any advice that still holds. Reply with the lines alone.

{reflections}""",
    "repeated": "Attempt {attempt} is the same as attempt {earlier}, so it fails in the same way.",
    "cut_off": "The reply was cut off at the length limit. Be brief, and give the answer first.",
    "only_reasoning": "The whole reply came as reasoning, with no answer after it.",
    "assert_failed": "This does not hold: {line}",
    "no_feedback": "The attempt scored {score}. No reason was given.",
    "no_structured_output": "The reply did not use the tool that takes the answer. Call that tool.",
    "no_output": "The update has no {key}. Its keys are: {keys}.",
    "rewrite_lesson": """\
This rule will be shown to other people:
{lesson}

These words in it belong to one task, and may be private: {details}

Write the rule again without them, in one or two short sentences, so that it fits any task of this \
kind. Do not hint at what they say. Reply with the rule alone, or None if nothing is left.""",
}
