"""What an agent's model, its guards and its user are told."""

TEMPLATES = {
    "calls": """\
These tool calls were made for this task already, and really ran. Use their results, and do not \
repeat one that has an effect:
{steps}""",
    "restored": """\
The files have been put back as they were {when}. Changes made to them after that are gone.""",
    "restored_start": "at the start",
    "restored_parent": "after the attempt that you are revising",
    "unseen": """\
The user has seen none of this. Send only your new reply to them, with no word of the check or of \
an earlier attempt.""",
    "once": """\
Not run again. This tool already ran in this turn, with the arguments {arguments}. Its result was:
{result}""",
    "once_same": "This call was not run again. That is the result of the same call, made earlier.",
    "once_parallel": "Not run again. The same call was made twice in this message.",
    "once_held": "Not run yet.",
    "once_question": """\
This tool has been used in this turn already:
{calls}
Your new call, with {arguments}, has not run. If it is one of those actions in other words, it is \
done, so do not repeat it. If it is a further action that is needed, call the tool once more with \
{arguments}, and it will run.""",
    "once_call": "- With {arguments}. The result: {result}",
    "once_no_result": "unknown",
    "once_unknown": """\
The outcome is unknown. No answer came from this tool, which was running with the arguments \
{arguments}, so it may or may not have taken effect. It will not be run again in this turn. Check \
whether it took effect if you can, and otherwise tell the user that this is unknown.""",
    "guard": "To do this, the agent wants to call the tool `{tool}`. Its arguments are the draft.",
    "guard_rejected": "This call was not run, because a check rejected it.",
    "guard_edited": "A check changed this call before it ran. It ran with {arguments}.",
    "guard_undecided": "The check could not confirm that this call is allowed.",
    "guard_overruled": "Other middleware changed the call after it was checked.",
    "guard_unasked": "This call was not run. It needs a check, and the model did not make it.",
    "subagent_refused": """\
A subagent tried to use the tool `{tool}`, and was stopped there. Only you may use that tool.""",
    "abandoned": "This call was interrupted. It may or may not have taken effect.",
    "in_review": "A reply is waiting to be reviewed.",
    "guard_out_of_time": "The time ran out before the call could be checked.",
    "agent_stopped": "The agent was stopped before it answered: {notice}",
    "no_answer": "Sorry, I could not finish an answer to this.",
}
