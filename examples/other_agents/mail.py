"""What the three examples share: the task, its check, and an email that goes out only once."""

import os

from reflexion_graph import Result, create_reflexion

# Later models refuse tools in Chat Completions unless their reasoning is turned off.
MODEL = os.environ.get("OPENAI_MODEL", "gpt-5.2")
TASK = "Email ada@example.com that her order has shipped. Then tell me that it is done."
outbox = []


class Mailer:
    """Sends one attempt's emails, and keeps the record of them that goes into its draft."""

    def __init__(self, brief):
        self.steps = []
        self._earlier = brief.calls

    def send_email(self, to: str, body: str) -> str:
        """Send an email."""
        action = f"send_email(to={to.strip().lower()!r})"
        # The model is told of its earlier calls, but only code can be sure not to repeat one.
        for step in [*self._earlier, *self.steps]:
            if dict(step)["action"] == action:
                return f"Not sent again. Earlier: {dict(step)['observation']}"
        outbox.append((to, body))
        receipt = f"Sent, with the reference M-{len(outbox)}."
        self.steps.append({"action": action, "observation": receipt})
        return receipt


def gives_the_reference(task, draft):
    assert "M-1" in draft.text, "Give the reference of the email."
    return True


def run(actor):
    # Drafts are then made one at a time, and the function is not called again after an error.
    actor.takes_turns = True
    graph = create_reflexion(actor, gives_the_reference)
    result = Result.load(graph.invoke({"task": TASK})["result"])
    print(result.output)
    print(f"Attempts: {len(result.attempts)}. Emails: {len(outbox)}.")
    return result
