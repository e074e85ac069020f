"""The loop around a pydantic-ai agent."""

from mail import MODEL, Mailer, run
from pydantic_ai import Agent, Tool

from reflexion_graph import Draft
from reflexion_graph.actors import render_brief


async def actor(brief):
    mailer = Mailer(brief)
    tools = [Tool(mailer.send_email, sequential=True)]
    async with Agent(f"openai-chat:{MODEL}", tools=tools) as agent:
        done = await agent.run(render_brief(brief))
    return Draft(output=done.output, steps=mailer.steps)


if __name__ == "__main__":
    run(actor)
