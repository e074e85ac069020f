"""The prompt that takes a task's details out of a lesson that is to be shared."""

TEMPLATES = {
    "rewrite_lesson": """\
This rule will be shown to other people:
{lesson}

These words in it belong to one task, and may be private: {details}

Write the rule again without them, in one or two short sentences, so that it fits any task of this \
kind. Do not hint at what they say. Reply with the rule alone, or None if nothing is left.""",
}
