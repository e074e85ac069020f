"""A scripted server on loopback that speaks each provider's protocol, chosen by the path.

The script is that of `OpenAIServer`, and `Refuse()` is a line too. The shapes follow the types in
each provider's SDK. Every reply reports `READ` and `WRITTEN` tokens.
"""

import base64
import itertools
import json
import struct
import zlib
from http.server import BaseHTTPRequestHandler

from tests.support.openai_server import Fail, OpenAIServer, Say, Stall

READ, WRITTEN = 70, 9
_IDS = itertools.count()


class Refuse(Say):
    """The provider's way of saying that the model refused, or that a filter stopped it."""

    def __init__(self):
        super().__init__("")


class ProviderServer(OpenAIServer):
    def __init__(self, script):
        """A list's last line repeats. A function as the script gets the request's body."""
        super().__init__(script)
        self._http.RequestHandlerClass = _Handler
        self.root = self.url.removesuffix("/v1")
        self.streamed = []
        """For each request, whether it asked for a stream."""

    def _next(self, request, headers):
        self.requests.append(request)
        if callable(self.script):
            return self.script(request)
        return self.script[min(len(self.requests), len(self.script)) - 1]


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_POST(self):
        server = self.server.owner
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        protocol = next(protocol for sign, protocol in _PROTOCOLS.items() if sign in self.path)
        stream = bool(request.get("stream")) or "stream" in self.path
        server.streamed.append(stream)
        line = server._next(request, self.headers)
        line = Say(line) if isinstance(line, str) else line
        if isinstance(line, Stall):
            server._stall()
        elif isinstance(line, Fail):
            body, headers = protocol.error(line)
            self._send(line.status, "application/json", _json(body), headers | line.headers)
        elif stream:
            start, end = protocol.events(line, request)
            events = start if line.then else start + end
            self._send(200, protocol.stream_type, b"".join(map(protocol.frame, events)), {})
        else:
            counts = {"x-amzn-bedrock-input-token-count": READ}
            counts["x-amzn-bedrock-output-token-count"] = WRITTEN
            self._send(200, "application/json", _json(protocol.whole(line, request)), counts)

    def _send(self, status, kind, body, headers):
        self.send_response(status)
        for name, value in {"Content-Type": kind, "Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)


def _json(value):
    return json.dumps(value).encode()


def _finish(line, *, stop, tool, refusal, length):
    if isinstance(line, Refuse):
        return refusal
    usual = {"stop": stop, "length": length}
    return tool if line.tool_calls else usual.get(line.finish, line.finish)


class _Chat:
    """OpenAI's chat completions, which OpenRouter, DeepSeek and vLLM share."""

    stream_type = "text/event-stream"

    def frame(self, event):
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {json.dumps(event)}\n\n".encode()

    def error(self, line):
        return {"error": {"message": line.message, "code": line.code or line.status}}, {}

    def whole(self, line, request):
        calls = [
            {
                "index": index,
                "id": f"call_{index}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for index, (name, arguments) in enumerate(line.tool_calls)
        ]
        message = {"role": "assistant", "content": line.text}
        message |= {"tool_calls": calls} if calls else {}
        message |= {line.reasoning_key: line.reasoning} if line.reasoning else {}
        finish = _finish(
            line, stop="stop", tool="tool_calls", refusal="content_filter", length="length"
        )
        return {
            "id": f"chat-{next(_IDS)}",
            "object": "chat.completion",
            "created": 1,
            "model": request["model"],
            "system_fingerprint": "fp",
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": {
                "prompt_tokens": READ,
                "completion_tokens": WRITTEN,
                "total_tokens": READ + WRITTEN,
            },
        }

    def events(self, line, request):
        """Those up to the end of the text, and those that close the reply."""
        head = self.whole(line, request) | {"object": "chat.completion.chunk"}
        [choice], usage = head.pop("choices"), head.pop("usage")
        first = {"index": 0, "delta": choice["message"], "finish_reason": None}
        last = {"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}
        end = [head | {"choices": [last]}]
        if request.get("stream_options", {}).get("include_usage"):
            end.append(head | {"choices": [], "usage": usage})
        return [head | {"choices": [first]}], end


class _Responses(_Chat):
    def whole(self, line, request):
        part = {"type": "output_text", "text": line.text, "annotations": []}
        if isinstance(line, Refuse):
            part = {"type": "refusal", "refusal": "I cannot help with that."}
        item = {"type": "message", "id": "msg_1", "role": "assistant", "content": [part]}
        for name, arguments in line.tool_calls:
            item = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": name}
            item["arguments"] = json.dumps(arguments)
        response = {
            "id": f"resp_{next(_IDS)}",
            "object": "response",
            "created_at": 1,
            "model": request["model"],
            "status": "completed",
            "output": [item | {"status": "completed"}],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": READ,
                "output_tokens": WRITTEN,
                "total_tokens": READ + WRITTEN,
                "input_tokens_details": {"cached_tokens": 0},
                "output_tokens_details": {"reasoning_tokens": 0},
            },
        }
        if line.finish == "length":
            why = {"reason": "max_output_tokens"}
            return response | {"status": "incomplete", "incomplete_details": why}
        if line.finish == "error":
            why = {"code": "server_error", "message": "It broke."}
            return response | {"status": "failed", "error": why}
        return response

    def events(self, line, request):
        response = self.whole(line, request)
        [item] = response["output"]
        place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
        text = {"type": "response.output_text.delta", "delta": line.text}
        if isinstance(line, Refuse):
            text = {"type": "response.refusal.done", "refusal": item["content"][0]["refusal"]}
        start = [
            {
                "type": "response.created",
                "response": response | {"status": "in_progress", "output": []},
            },
            {
                "type": "response.output_item.added",
                "output_index": 0,
                "item": item | {"content": []},
            },
            *([] if line.tool_calls else [text | place]),
        ]
        return start, [{"type": f"response.{response['status']}", "response": response}]


class _Anthropic(_Chat):
    def error(self, line):
        return {"type": "error", "error": {"type": "api_error", "message": line.message}}, {}

    def whole(self, line, request):
        thinking = {"type": "thinking", "thinking": line.reasoning, "signature": "signed"}
        content = [thinking] if line.reasoning else []
        content += [{"type": "text", "text": line.text}] if line.text else []
        content += [
            {"type": "tool_use", "id": f"toolu_{next(_IDS)}", "name": name, "input": arguments}
            for name, arguments in line.tool_calls
        ]
        return {
            "id": f"msg_{next(_IDS)}",
            "type": "message",
            "role": "assistant",
            "model": request.get("model", "claude"),
            "content": content,
            "stop_reason": _finish(
                line, stop="end_turn", tool="tool_use", refusal="refusal", length="max_tokens"
            ),
            "usage": {"input_tokens": READ, "output_tokens": WRITTEN},
        }

    def events(self, line, request):
        message = self.whole(line, request)
        start = [
            {"type": "message_start", "message": message | {"content": [], "stop_reason": None}}
        ]
        for index, block in enumerate(message["content"]):
            if block["type"] == "tool_use":
                delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
                empty = block | {"input": {}}
            else:
                delta, empty = block | {"type": "text_delta"}, block | {"text": ""}
            start += [
                {"type": "content_block_start", "index": index, "content_block": empty},
                {"type": "content_block_delta", "index": index, "delta": delta},
                {"type": "content_block_stop", "index": index},
            ]
        why = {"stop_reason": message["stop_reason"]}
        last = {"type": "message_delta", "delta": why, "usage": message["usage"]}
        return start, [last, {"type": "message_stop"}]


class _Gemini(_Chat):
    def error(self, line):
        return {"error": {"code": line.status, "message": line.message, "status": "FAILED"}}, {}

    def whole(self, line, request):
        signature = {"thoughtSignature": base64.b64encode(b"signed").decode()}
        parts = [{"functionCall": {"name": n, "args": a}} | signature for n, a in line.tool_calls]
        content = {"role": "model", "parts": parts or [{"text": line.text}]}
        finish = _finish(line, stop="STOP", tool="STOP", refusal="SAFETY", length="MAX_TOKENS")
        usage = {"promptTokenCount": READ, "candidatesTokenCount": WRITTEN}
        return {
            "candidates": [{"content": content, "finishReason": finish}],
            "usageMetadata": usage | {"totalTokenCount": READ + WRITTEN},
        }

    def events(self, line, request):
        whole = self.whole(line, request)
        [candidate] = whole["candidates"]
        content = candidate.pop("content")
        candidate["content"] = {"role": "model", "parts": [{"text": ""}]}
        return [{"candidates": [{"content": content}]}], [whole]


class _Converse:
    """Bedrock's Converse API."""

    stream_type = "application/vnd.amazon.eventstream"

    def frame(self, event):
        [(kind, payload)] = event.items()
        fields = {
            ":message-type": "event",
            ":event-type": kind,
            ":content-type": "application/json",
        }
        headers = b"".join(
            struct.pack(f">B{len(name)}sBH", len(name), name.encode(), 7, len(value))
            + value.encode()
            for name, value in fields.items()
        )
        body = headers + _json(payload)
        data = struct.pack(">II", len(body) + 16, len(headers))
        data += struct.pack(">I", zlib.crc32(data)) + body
        return data + struct.pack(">I", zlib.crc32(data))

    def error(self, line):
        names = {400: "ValidationException", 429: "ThrottlingException"}
        name = names.get(line.status, "InternalServerException")
        return {"message": line.message}, {"x-amzn-ErrorType": name}

    def whole(self, line, request):
        calls = [
            {"toolUse": {"toolUseId": "t1", "name": n, "input": a}} for n, a in line.tool_calls
        ]
        return {
            "output": {"message": {"role": "assistant", "content": calls or [{"text": line.text}]}},
            "stopReason": _finish(
                line,
                stop="end_turn",
                tool="tool_use",
                refusal="guardrail_intervened",
                length="max_tokens",
            ),
            "usage": {"inputTokens": READ, "outputTokens": WRITTEN, "totalTokens": READ + WRITTEN},
            "metrics": {"latencyMs": 1},
        }

    def events(self, line, request):
        whole, place = self.whole(line, request), {"contentBlockIndex": 0}
        [block] = whole.pop("output")["message"]["content"]
        start = [{"messageStart": {"role": "assistant"}}]
        if call := block.get("toolUse"):
            block = {"toolUse": {"input": json.dumps(call.pop("input"))}}
            start.append({"contentBlockStart": place | {"start": {"toolUse": call}}})
        start += [{"contentBlockDelta": place | {"delta": block}}, {"contentBlockStop": place}]
        return start, [
            {"messageStop": {"stopReason": whole.pop("stopReason")}},
            {"metadata": whole},
        ]


class _InvokeClaude(_Converse):
    """Bedrock's InvokeModel, which carries Anthropic's protocol."""

    def whole(self, line, request):
        return _Anthropic().whole(line, request)

    def events(self, line, request):
        start, end = _Anthropic().events(line, request)
        counts = {"inputTokenCount": READ, "outputTokenCount": WRITTEN}
        end[-1]["amazon-bedrock-invocationMetrics"] = counts
        return [
            [{"chunk": {"bytes": base64.b64encode(_json(event)).decode()}} for event in events]
            for events in (start, end)
        ]


class _Ollama:
    stream_type = "application/x-ndjson"

    def frame(self, event):
        return _json(event) + b"\n"

    def error(self, line):
        return {"error": line.message}, {}

    def events(self, line, request):
        calls = [{"function": {"name": n, "arguments": a}} for n, a in line.tool_calls]
        head = {"model": request["model"], "message": {"role": "assistant", "content": ""}}
        message = head["message"] | {"content": line.text, "tool_calls": calls}
        last = head | {"done": True, "done_reason": line.finish}
        last |= {"prompt_eval_count": READ, "eval_count": WRITTEN}
        if line.finish == "error":
            last = {"error": "an error was encountered while running the model"}
        return [head | {"message": message, "done": False}], [last]


_PROTOCOLS = {
    "/chat/completions": _Chat(),
    "/responses": _Responses(),
    "/v1/messages": _Anthropic(),
    "enerateContent": _Gemini(),
    "/converse": _Converse(),
    "/invoke": _InvokeClaude(),
    "/api/chat": _Ollama(),
}
