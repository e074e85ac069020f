"""The loop around an agent of the OpenAI Agents SDK."""

from agents import Agent, AsyncOpenAI, OpenAIChatCompletionsModel, RunConfig, Runner, function_tool
from mail import MODEL, Mailer, run

from reflexion_graph import Draft
from reflexion_graph.actors import render_brief


async def actor(brief):
    mailer = Mailer(brief)

    @function_tool
    async def send_email(to: str, body: str) -> str:
        """Send an email."""
        return mailer.send_email(to, body)

    async with AsyncOpenAI() as client:
        model = OpenAIChatCompletionsModel(MODEL, client)
        agent = Agent("clerk", model=model, tools=[send_email])
        untraced = RunConfig(tracing_disabled=True)
        done = await Runner.run(agent, render_brief(brief), run_config=untraced)
    return Draft(output=done.final_output, steps=mailer.steps)


if __name__ == "__main__":
    run(actor)
