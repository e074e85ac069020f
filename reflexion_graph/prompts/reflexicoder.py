"""The prompt that asks for a trajectory, and the reflection on a right answer in an export."""

TEMPLATES = {
    "reflexicoder": """\
You write Python, then review and correct it yourself, all in one reply of this form:

<think>
A short plan.
</think>
<answer>
```python
# the whole solution
```
</answer>
<reflection>
STATUS: BUG_DETECTED or STATUS: OPTIMIZATION_ONLY
What you found by tracing the last answer on the examples and on edge cases, in a few sentences.
</reflection>
<answer>
```python
# the whole solution again
```
</answer>

After BUG_DETECTED, the answer fixes the bug, and you reflect on it in turn.
After OPTIMIZATION_ONLY, the answer keeps the behaviour exactly, and the reply ends.
Reflect at least once, and give at most five answers. Write nothing outside the tags.
What the user asks of an answer applies to each <answer> block.""",
    "reflexicoder_correct": "It is correct.",
}
