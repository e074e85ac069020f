"""One call of an agent's own model, as the middleware and `from_agent` both make it."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain.agents.structured_output import StructuredOutputError
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables.config import merge_configs, var_child_runnable_config
from langgraph.config import get_config

from reflexion_graph import dual
from reflexion_graph.models.call import call_model, reply_in
from reflexion_graph.models.meter import stop_if_over_budget
from reflexion_graph.types import Brief

Handler = Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]


@dataclass
class AgentReply:
    response: ModelResponse[Any]
    seen: list[BaseMessage]
    """The request as the model got it, after other middleware's edits."""
    invalid: str | None = None
    """Why the reply does not fit the agent's schema."""
    is_notice: bool = False
    """The model failed, and other middleware has written a notice of that in its place."""

    @property
    def open_calls(self) -> list[str]:
        """The names of the tools that the agent has yet to run."""
        messages = self.response.result
        answered = {m.tool_call_id for m in messages if isinstance(m, ToolMessage)}
        calls = [call for m in messages if isinstance(m, AIMessage) for call in m.tool_calls]
        return [] if self.invalid else [c["name"] for c in calls if c["id"] not in answered]


async def ask_agent_model(request: ModelRequest[Any], handler: Handler, brief: Brief) -> AgentReply:
    """Call the model with the move's settings, the budget's cap and our retries."""
    calls = _CallLog()

    async def send(model: BaseChatModel, arguments: dict[str, Any]) -> ModelResponse[Any]:
        # Our settings are fields of `model`, so a fallback to another provider does not get them.
        config = merge_configs(get_config(), {"callbacks": [calls]})
        with dual.setting(var_child_runnable_config, config):
            return await handler(request.override(model=model, model_settings=arguments))

    sent: list[BaseMessage] = [*filter(None, [request.system_message]), *request.messages]
    try:
        response = await call_model(
            request.model,
            sent,
            send,
            # The seed and the temperature change only where a draft has to differ from others.
            seed=None if brief.temperature is None else brief.seed,
            temperature=brief.temperature,
            tools=request.tools,
            request=request.model_settings,
        )
    except Exception as error:
        stop_if_over_budget()  # A request that was not sent makes no attempt.
        seen = calls.last_request or sent
        if (message := reply_in(error)) is not None:
            return AgentReply(ModelResponse([message]), seen)
        if not isinstance(error, StructuredOutputError):
            raise
        return AgentReply(ModelResponse([error.ai_message]), seen, invalid=str(error))
    own = next((calls.requests[m.id] for m in response.result if m.id in calls.requests), None)
    seen = own or calls.last_request or sent
    if own is None and (calls.failed or not calls.requests):  # Other middleware wrote the reply.
        return AgentReply(response, seen, is_notice=calls.failed)
    # When a structured reply does not parse, the agent puts the error in a tool message.
    unparsed = request.response_format is not None and response.structured_response is None
    errors = (str(m.text) for m in response.result if unparsed and isinstance(m, ToolMessage))
    return AgentReply(response, seen, invalid=next(errors, None))


class _CallLog(BaseCallbackHandler):
    """Notes what each model call was sent, and whether the last of them failed."""

    run_inline = True
    ignore_chain = ignore_agent = ignore_retriever = ignore_retry = ignore_custom_event = True

    def __init__(self) -> None:
        self.requests: dict[str | None, list[BaseMessage]] = {}
        """The messages of each request, by the id of its reply."""
        self.last_request: list[BaseMessage] = []
        self.failed = False

    def on_chat_model_start(
        self, serialized: dict[str, Any], messages: Sequence[list[BaseMessage]], **kwargs: Any
    ) -> None:
        self.last_request = messages[0]

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        message = getattr(response.generations[0][0], "message", None)
        self.requests[getattr(message, "id", None) or str(run_id)] = self.last_request
        self.failed = False

    def on_llm_error(self, error: BaseException, **kwargs: Any) -> None:
        self.failed = True
