"""A Hugging Face hub on loopback, whose transfers can be broken."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c" * 40


class Hub(ThreadingHTTPServer):
    """`repos` maps a name to its files' bytes. `faults` lists, by file, what befalls each request:
    "cut" or "stall" half-way, "flip" a byte, "whole" (ignore the range), or a status.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.faults, self.transfers = {}, {}, []
        self.down = False
        self.rate_limits = []
        """For each of the next requests, the seconds until its limit resets."""
        self.head_status = 200
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        repo, rest = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)(.*)", path).groups()
        files = self.server.repos.get(repo)
        if self.server.rate_limits:
            self.send_response(429)
            self.send_header("RateLimit", f'"api";r=0;t={self.server.rate_limits.pop()}')
            self.end_headers()
        elif self.server.down or files is None:
            self._send(503 if self.server.down else 403)
        elif rest.startswith("/resolve/"):
            name = rest.removeprefix(f"/resolve/{COMMIT}/")
            self._transfer(name, files[name])
        elif rest.startswith("/tree/"):
            self._send(200, json.dumps([_entry(*file) for file in files.items()]).encode())
        else:
            self._send(200, json.dumps({"id": repo, "sha": COMMIT}).encode())

    def do_HEAD(self):
        repo, name = re.fullmatch(rf"/(.+)/resolve/{COMMIT}/(.+)", self.path).groups()
        data = self.server.repos[repo][name]
        self.send_response(self.server.head_status)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", f'"{hashlib.sha256(data).hexdigest()}"')
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()

    def _transfer(self, name, data):
        faults = self.server.faults.get(name)
        fault = faults.pop(0) if faults else None
        start = int(re.search(r"\d+", self.headers.get("Range", "0"))[0])
        self.server.transfers.append((name, start))
        if isinstance(fault, int):
            return self._send(fault)
        start = 0 if fault == "whole" else start
        body = data[start:-1] + (bytes([data[-1] ^ 1]) if fault == "flip" else data[-1:])
        sent = len(body) // 2 if fault in ("cut", "stall") else None
        self._send(206 if start else 200, body, sent)
        if fault == "stall":
            self.server.closing.wait()
        return None

    def _send(self, status, body=b"", sent=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:sent])

    def log_message(self, *args):
        pass


def _entry(name, data):
    digest = hashlib.sha256(data).hexdigest()
    git_id = hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()
    entry = {"type": "file", "path": name, "size": len(data), "oid": git_id}
    if name.endswith((".gguf", ".safetensors")):
        entry["lfs"] = {"oid": digest, "size": len(data), "pointerSize": 130}
    return entry
