"""Small agents with the middleware."""

from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.tools import tool

from reflexion_graph import ReflexionMiddleware


@tool
def look_up(word: str) -> str:
    """Look a word up."""
    return f"entry for {word}"


def hint(task, attempt):
    return f"hint {attempt.id}"


def agent_of(model, evaluator, reflector=hint, tools=(), agent=None, **options):
    middleware = [ReflexionMiddleware(evaluator, reflector, **options)]
    return create_agent(model, tools, middleware=middleware, **agent or {})


def texts(state):
    return [message.text for message in state["messages"]]


def calls(*made):
    """A reply that makes several calls, each a name and its arguments."""
    listed = [{"name": name, "args": args, "id": f"c{n}"} for n, (name, args) in enumerate(made)]
    return AIMessage("", tool_calls=listed)


class Outbox:
    """A tool with an effect, and the record of it."""

    def __init__(self):
        self.sent = []

        @tool
        def send(to: str, body: str = "") -> str:
            """Send an email."""
            self.sent.append(to)
            return f"receipt {len(self.sent)}"

        self.tool = send
