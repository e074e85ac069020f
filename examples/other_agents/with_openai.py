"""The loop around an agent that is written with the plain `openai` client."""

import json

from mail import MODEL, Mailer, run
from openai import OpenAI

from reflexion_graph import Draft
from reflexion_graph.actors import render_brief

TEXT = {"type": "string"}
ARGUMENTS = {"type": "object", "properties": {"to": TEXT, "body": TEXT}, "required": ["to", "body"]}
TOOLS = [{"type": "function", "function": {"name": "send_email", "parameters": ARGUMENTS}}]


def actor(brief):
    mailer = Mailer(brief)
    messages = [{"role": "user", "content": render_brief(brief)}]
    with OpenAI() as client:
        for _ in range(5):
            reply = client.chat.completions.create(model=MODEL, messages=messages, tools=TOOLS)
            messages.append(said := reply.choices[0].message)
            if not said.tool_calls:
                break
            for call in said.tool_calls:
                receipt = mailer.send_email(**json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": receipt})
    return Draft(output=said.content or "", steps=mailer.steps)


if __name__ == "__main__":
    run(actor)
