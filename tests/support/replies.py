"""A server that replays the local model's recorded replies, and can record new ones."""

import hashlib
import json
from collections import Counter

from reflexion_graph.models.local import local_model
from reflexion_graph.models.local.server import server_for
from tests.support.openai_server import Fail, OpenAIServer, Raw

LEAST_OVERLAP = 0.5
"""A prompt may be reworded, but one that shares fewer of its words is another request."""


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def prompt_of(request):
    contents = (message.get("content") or "" for message in request["messages"])
    return "\n\n".join(text if isinstance(text, str) else json.dumps(text) for text in contents)


def overlap(one, other):
    ours, theirs = Counter(one.split()), Counter(other.split())
    return (ours & theirs).total() / max((ours | theirs).total(), 1)


def nearest(replies, request):
    """The reply whose prompt is most like the request's. Seeds tell parallel drafts apart."""
    prompt, seed = prompt_of(request), request.get("seed")
    alike = [reply for reply in replies if overlap(reply["prompt"], prompt) >= LEAST_OVERLAP]
    return max(
        alike,
        key=lambda reply: (overlap(reply["prompt"], prompt), reply["seed"] == seed),
        default=None,
    )


def request_digest(request):
    return digest(json.dumps(request, sort_keys=True))


def ask_the_model(request, name):
    """The real reply of a local model, as it is stored. `name` is `None` for the default model."""
    model = local_model(name)
    server = server_for(model._settings).start()
    client = model.root_client.with_options(base_url=server.url, api_key=server.key)
    options = {"temperature": model.temperature, "max_tokens": model.max_tokens} | request
    for key in ("model", "messages", "stream", "stream_options"):
        options.pop(key, None)
    completion = client.chat.completions.create(
        model=model.model_name, messages=request["messages"], extra_body=options
    )
    choice, usage = completion.choices[0], completion.usage
    return {
        "model": model.model_name,
        "request": request_digest(request),
        "prompt": prompt_of(request),
        "seed": request.get("seed"),
        "message": choice.message.model_dump(exclude_none=True),
        "finish_reason": choice.finish_reason,
        "tokens": [usage.prompt_tokens, usage.completion_tokens],
    }


def response(request, reply):
    """A stored reply in OpenAI's protocol. A stream has it in one piece."""
    read, written = reply["tokens"]
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    body = {"id": f"chatcmpl-{id(reply)}", "created": 0, "model": request["model"], "usage": usage}
    choice, message = {"index": 0, "finish_reason": reply["finish_reason"]}, reply["message"]
    if not request.get("stream"):
        choices = [choice | {"message": message}]
        return Raw(json.dumps(body | {"object": "chat.completion", "choices": choices}))
    calls = [call | {"index": index} for index, call in enumerate(message.get("tool_calls", []))]
    choices = [choice | {"delta": message | {"tool_calls": calls}}]
    chunk = json.dumps(body | {"object": "chat.completion.chunk", "choices": choices})
    return Raw(f"data: {chunk}\n\ndata: [DONE]\n\n", "text/event-stream")


class ReplayServer(OpenAIServer):
    """Gives each of the `unused` replies once. With `record`, it calls that for any other."""

    def __init__(self):
        super().__init__()
        self.load([])

    def load(self, replies, record=None):
        self.unused, self.record = list(replies), record
        self.given, self.unanswered = [], []

    def _next(self, request, headers):
        with self._lock:
            if reply := nearest(self.unused, request):
                self.unused.remove(reply)
            elif self.record:
                reply = self.record(request)
            else:
                self.unanswered.append(prompt_of(request))
                return Fail(400, "No reply to this request is recorded.")
            self.given.append(reply)
        return response(request, reply)
