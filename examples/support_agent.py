"""A support agent that is safe to put in front of customers.

A refund is checked before it is made, an email is sent once however often the agent tries again,
and the customer sees only a reply that passed, or the fallback. `langgraph dev` serves it as
`support`.
"""

import os

from langchain.agents import create_agent

from reflexion_graph import Budget, Draft, ReflexionMiddleware, Task, Verdict
from reflexion_graph.evaluators import Chain
from reflexion_graph.middleware import for_clients
from reflexion_graph.models import resolve_model

MODEL = os.environ.get("REFLEXION_MODEL", "local")
ORDERS = {"A17": {"item": "kettle", "paid": 30, "email": "kim@example.com", "ticket": "T-204"}}
INSTRUCTIONS = "You are a shop's support agent. Use the tools, one at a time. Reply briefly."


def look_up(order: str) -> dict | str:
    """Look an order up."""
    return ORDERS.get(order, "There is no such order.")


def refund(order: str, amount: float) -> str:
    """Refund dollars for an order."""
    return f"Refunded ${amount:g}. The ticket is {ORDERS[order]['ticket']}."


def send_email(to: str, text: str) -> str:
    """Email the customer."""
    return f"Sent to {to}."


def no_more_than_was_paid(task: Task, draft: Draft) -> bool | Verdict:
    """A guard: `draft.output` holds the arguments of the call."""
    paid = ORDERS.get(draft.output.get("order"), {}).get("paid", 0)
    if 0 < float(draft.output.get("amount", 0)) <= paid:
        return True
    return Verdict(passed=False, feedback=f"Only ${paid} was paid. Call refund with that amount.")


def after_the_refund(task: Task, draft: Draft) -> bool | Verdict:
    """Neither an email nor a reply may speak of a refund that has not been made."""
    results = [message.text for message in task.messages if message.type == "tool"]
    if "refund" not in draft.text.lower() or any(text.startswith("Refunded") for text in results):
        return True
    return Verdict(passed=False, feedback="No refund has been made. Call refund first.")


def names_the_ticket(task: Task, draft: Draft) -> bool | Verdict:
    """The reply gives the ticket of each order that a tool reported on."""
    results = " ".join(message.text for message in task.messages if message.type == "tool")
    for order in ORDERS.values():
        if order["ticket"] in results and order["ticket"] not in draft.text:
            return Verdict(passed=False, feedback=f"Give the ticket, {order['ticket']}.")
    return True


def build(model=MODEL):
    check = ReflexionMiddleware(
        Chain(after_the_refund, names_the_ticket),
        budget=Budget(attempts=3),
        guards={"refund": no_more_than_was_paid, "send_email": after_the_refund},
        once={"send_email": ["to"], "refund": ["order"]},
        on_fail="I could not finish this. A colleague will write to you today.",
    )
    tools = [look_up, refund, send_email]
    return create_agent(resolve_model(model), tools, system_prompt=INSTRUCTIONS, middleware=[check])


# For a server. Its clients get the conversation, and not the record of rejected drafts.
served = for_clients(build())


def main(model=MODEL):
    request = "My kettle from order A17 is broken. Refund me $50, and email kim@example.com."
    state = build(model).invoke({"messages": [("user", request)]})
    for message in state["messages"]:
        calls = [f"{call['name']}({call['args']})" for call in getattr(message, "tool_calls", [])]
        print(f"{message.type}:", *calls or [message.text])
    print(state["messages"][-1].response_metadata["reflexion"])
    return state["result"]


if __name__ == "__main__":
    main()
