"""A scripted server on loopback that answers in the shapes of OpenAI and vLLM.

    with OpenAIServer([Fail(429), Say("hi", reasoning="hm")]) as server:
        model = resolve_model("vllm:test-model", base_url=server.url)

The script is a list, or a function from a request's text to one line. One word is one token.
"""

import contextlib
import json
import re
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Say:
    """A completion. A plain string in a script means the same."""

    text: str | None
    reasoning: str | None = None
    reasoning_key: str = "reasoning"
    finish: str = "stop"
    usage: bool = True
    cached: int = 0
    tool_calls: list = field(default_factory=list)
    """Pairs of a name and its arguments."""
    then: str | None = None
    """How a stream goes wrong after its text: "drop", "end", "error" or "stall"."""


@dataclass
class Fail:
    status: int
    message: str = "Scripted failure"
    headers: dict = field(default_factory=dict)
    code: str | None = None
    """OpenAI gives a word here; vLLM repeats the status."""


@dataclass
class Raw:
    """Any body, with status 200."""

    body: str
    content_type: str = "application/json"


class Stall:
    """No answer until the server stops."""


class Drop:
    """The connection is closed with no answer."""


class RateLimit:
    """A script that allows `rate` requests a second, as a bucket of `burst` or in fixed windows."""

    def __init__(self, reply, rate, *, burst=None, retry_after=None, latency=0.0):
        self._reply, self._rate, self._burst, self._latency = reply, rate, burst, latency
        self._headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
        self._lock, self._left, self._last = threading.Lock(), burst or rate, time.monotonic()
        self.refused = 0

    def __call__(self, prompt):
        with self._lock:
            now = time.monotonic()
            if self._burst:
                self._left = min(self._burst, self._left + (now - self._last) * self._rate)
            elif int(now) > int(self._last):
                self._left = self._rate
            self._last = now
            if self._left < 1:
                self.refused += 1
                return Fail(429, "Rate limit reached", self._headers)
            self._left -= 1
        time.sleep(self._latency)
        return self._reply(prompt)


class OpenAIServer:
    def __init__(self, script=(), *, models=None, context=None, keep_alive=False):
        """With `models`, any other name gets vLLM's 404. Past `context` tokens, it sends a 400."""
        self.context = context
        self.script = script
        self.models = models
        self.keep_alive = keep_alive
        self.requests = []
        """The JSON body of each request for a completion."""
        self.headers = []
        self.stalled = threading.Event()
        """Set once a request is being kept waiting."""
        self._stopping = threading.Event()
        self._lock = threading.Lock()
        self._http = _Listener(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"

    @property
    def prompts(self):
        return [_text(request) for request in self.requests]

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._stopping.set()
        self.stop_listening()

    def stop_listening(self):
        """Refuse new connections, and leave the open ones as they are."""
        self._http.shutdown()
        self._http.server_close()

    def _next(self, request, headers):
        with self._lock:
            position = len(self.requests)
            self.requests.append(request)
            self.headers.append({name.lower(): value for name, value in headers.items()})
        if self.models is not None and request["model"] not in self.models:
            aliases = f"Valid aliases: {', '.join(self.models)}."
            return Fail(404, f"The model `{request['model']}` does not exist. {aliases}")
        if (request.get("n") or 1) > 1 and request.get("temperature") == 0:
            return Fail(400, f"n must be 1 when using greedy sampling, got {request['n']}.")
        if self.context and (objection := _too_long(request, self.context)):
            return Fail(400, objection)
        if callable(self.script):
            return self.script(_text(request))
        if position >= len(self.script):
            return Fail(400, f"The script has no reply {position + 1}")
        return self.script[position]

    def _stall(self):
        self.stalled.set()
        self._stopping.wait()


class _Listener(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        if self.path != "/v1/models":
            return self._send(404, {"detail": "Not Found"})
        names = self.server.owner.models or []
        cards = [{"id": n, "object": "model", "created": 0, "owned_by": "vllm"} for n in names]
        return self._send(200, {"object": "list", "data": cards})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/v1/chat/completions":
            self._send(404, {"detail": "Not Found"})
            return
        match self.server.owner._next(request, self.headers):
            case str(text):
                self._say(request, Say(text))
            case Say() as line:
                self._say(request, line)
            case Fail() as line:
                self._send(line.status, _error(line), line.headers)
            case Raw() as line:
                self._send(200, line.body, {"Content-Type": line.content_type})
            case Stall():
                self.server.owner._stall()
                self.close_connection = True
            case _:
                self.close_connection = True

    def _send(self, status, body, headers=None):
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self._begin(status, {"Content-Length": len(data), **(headers or {})})
        self.wfile.write(data)

    def _begin(self, status, headers):
        self.send_response(status)
        defaults = {"Content-Type": "application/json"}
        if not self.server.owner.keep_alive or self.close_connection:
            defaults["Connection"] = "close"
        for name, value in (defaults | headers).items():
            self.send_header(name, str(value))
        self.end_headers()

    def _say(self, request, line):
        words, finish = re.findall(r"\s*\S+|\s+", line.text or ""), line.finish
        cap = request.get("max_completion_tokens") or request.get("max_tokens")
        if cap and len(words) > cap:
            words, finish = words[:cap], "length"
        if line.tool_calls and finish == "stop":
            finish = "tool_calls"
        read, samples = len(_text(request).split()), request.get("n") or 1
        written = samples * (len("".join(words).split()) + len((line.reasoning or "").split()))
        usage = {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
            "prompt_tokens_details": {"cached_tokens": line.cached} if line.cached else None,
        }
        calls = [
            {
                "index": index,
                "id": f"call_{index}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for index, (name, arguments) in enumerate(line.tool_calls)
        ]
        extra = {"tool_calls": calls} if calls else {}
        head = {"id": f"chatcmpl-{id(request)}", "created": 0, "model": request["model"]}
        if request.get("stream"):
            wanted = line.usage and request.get("stream_options", {}).get("include_usage")
            self._stream(head, line, words, extra, finish, usage if wanted else None)
            return
        content = None if line.text is None else "".join(words)
        message = {"role": "assistant", "content": content, line.reasoning_key: line.reasoning}
        choice = {"message": message | extra, "finish_reason": finish, "stop_reason": None}
        choices = [{"index": index, **choice} for index in range(samples)]
        body = {**head, "object": "chat.completion", "choices": choices}
        self._send(200, body | ({"usage": usage} if line.usage else {}))

    def _stream(self, head, line, words, extra, finish, usage):
        self._begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        head = {**head, "object": "chat.completion.chunk"}

        def delta(change, reason=None):
            choice = {"index": 0, "delta": change, "finish_reason": reason}
            self._event({**head, "choices": [choice]})

        delta({"role": "assistant", "content": ""})
        for word in re.findall(r"\s*\S+", line.reasoning or ""):
            delta({line.reasoning_key: word})
        for word in words:
            delta({"content": word})
        for call in extra.get("tool_calls", []):  # The name comes first, and then each piece.
            function = call["function"]
            delta({"tool_calls": [call | {"function": {"name": function["name"]}}]})
            for piece in re.findall(r"\s*\S+", function["arguments"]):
                delta({"tool_calls": [{"index": call["index"], "function": {"arguments": piece}}]})
        if line.then == "stall":
            self.server.owner._stall()
        if line.then in ("drop", "stall"):
            self.close_connection = True
            return
        if line.then == "error":
            self._event(_error(Fail(500, "EngineCore encountered an issue")))
        if line.then is None:
            delta({}, finish)
            if usage:
                self._event({**head, "choices": [], "usage": usage})
            self._event("[DONE]")
        self.wfile.write(b"0\r\n\r\n")

    def _event(self, data):
        payload = f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n".encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(payload), payload))


def _too_long(request, context):
    cap = request.get("max_completion_tokens") or request.get("max_tokens") or 0
    if cap > context:
        return f"max_tokens={cap} cannot be greater than max_model_len={context}."
    if (asked := cap + len(_text(request).split())) > context:
        return f"This model's maximum context length is {context} tokens. You asked for {asked}."
    return None


def _error(line):
    about = {"message": line.message, "type": "Error", "param": None}
    return {"error": {**about, "code": line.code or line.status}}


def _text(request):
    contents = [message.get("content") or "" for message in request["messages"]]
    return "\n\n".join(
        content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
        for content in contents
    )
