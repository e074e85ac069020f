"""A stand-in for E2B on loopback. The real SDK talks to it, and it really runs the code.

Each sandbox is a Python process that keeps its globals from cell to cell, as a Jupyter kernel does.
It also has a home folder, in which files are written and commands run, as by E2B's `envd`.
It is no virtual machine: only the runner inside it confines a program.
"""

import base64
import contextlib
import email
import json
import os
import shutil
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict, deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "e2b_0123456789abcdef0123456789abcdef01234567"

_KERNEL = """
import contextlib, io, json, sys
names = {"__name__": "__main__"}
for line in sys.stdin:
    printed, error = io.StringIO(), None
    try:
        with contextlib.redirect_stdout(printed):
            exec(json.loads(line), names)
    except BaseException as raised:
        error = {"name": type(raised).__name__, "value": str(raised), "traceback": ""}
    print(json.dumps([printed.getvalue(), error]), flush=True)
"""
# The runner confines only on Linux.
_CANNOT_CONFINE = "import subprocess, sys, tempfile; sys.platform = 'other'\n"


class Box:
    """One sandbox."""

    def __init__(self, name, request, confines):
        self.name, self.request = name, request
        self.lease = request["timeout"]
        self.expires = time.monotonic() + self.lease
        self.cells, self.renewals, self.running = [], 0, 0
        self.ended = None
        self.folder = tempfile.mkdtemp(prefix="e2b-stand-in-")
        self._source = _KERNEL if confines else _CANNOT_CONFINE + _KERNEL
        self._kernel = self._shell = None
        self._confines = confines
        self.uploads = {}
        self._turn, self._life = threading.Lock(), threading.RLock()

    def execute(self, code):
        """What a cell printed and raised, or `None` if the kernel died."""
        with self._turn, contextlib.suppress(OSError, ValueError):
            with self._life:
                if self.ended:
                    return None
                kernel = self._kernel = self._kernel or subprocess.Popen(
                    [sys.executable, "-I", "-c", self._source],
                    env={"TMPDIR": self.folder, **self.request.get("envVars", {})},
                    cwd=self.folder,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                    start_new_session=True,
                )
            self.cells.append(code)
            print(json.dumps(code), file=kernel.stdin, flush=True)
            return json.loads(kernel.stdout.readline())
        return None

    def write(self, name, data):
        self.uploads[name] = data
        if name.endswith(".py") and not self._confines:
            data = _CANNOT_CONFINE.encode() + data
        with open(os.path.join(self.folder, name), "wb") as file:
            file.write(data)

    def start(self, command, cwd):
        """Start a shell command. It is no login shell, which would read this machine's profile.

        As in `envd`, an empty `cwd` means the template's own folder, and others start at home.
        """
        folder = os.path.join(self.folder, cwd.removeprefix("~").lstrip("/") if cwd else "app")
        os.makedirs(folder, exist_ok=True)
        path = os.pathsep.join([os.path.dirname(sys.executable), os.defpath])
        with self._life:
            self._shell = subprocess.Popen(
                ["bash", "-c", f"exec {command}"],
                env={"TMPDIR": self.folder, "HOME": self.folder, "PATH": path},
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
            return self._shell

    def stop_kernel(self):
        """The next cell gets a new one."""
        with self._life:
            kernel, self._kernel = self._kernel, None
        if kernel:
            kernel.kill()
            with contextlib.suppress(OSError), kernel:
                pass

    def end(self, how):
        with self._life:
            self.ended = self.ended or how
            self.stop_kernel()
            if self._shell:
                self._shell.kill()
        shutil.rmtree(self.folder, ignore_errors=True)


class E2BServer(ThreadingHTTPServer):
    """`faults[kind]` holds what befalls the next requests of a kind: `create`, `renew`, `kill`,
    `execute`, `upload` or `command`.

    A fault is an HTTP status, a status and its message, or a function to call first. For `execute`
    it may also be one of `STREAM_FAULTS`, and for `command`, "drop" or "gap".
    A sandbox named in `silent` never finishes an answer.
    """

    STREAM_FAULTS = ("vanish", "drop", "cut", "gap", "garbage", "empty", "stale", "restart")
    request_queue_size = 128

    def __init__(self, *, most=20, confines=True):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.most, self.confines = most, confines
        self.boxes, self.peak = [], 0
        self.faults, self.silent = defaultdict(deque), set()
        self.requests = defaultdict(list)
        """The arrival time, headers and body of each request, by its kind."""
        self.last_printed = ""
        self.lock, self.closed = threading.RLock(), threading.Event()

    @property
    def environment(self):
        """What points the SDK here, past any proxy."""
        url = f"http://127.0.0.1:{self.server_port}"
        direct = dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1")
        return {"E2B_API_URL": url, "E2B_SANDBOX_URL": url, "E2B_API_KEY": KEY, **direct}

    def alive(self, *, after=0):
        """The sandboxes that run now, or that still would `after` so many seconds."""
        with self.lock:
            for box in self.boxes:
                if not box.ended and box.expires < time.monotonic():
                    box.end("expired")
            return [b for b in self.boxes if not b.ended and b.expires > time.monotonic() + after]

    def open_box(self, request):
        return Box(f"box{len(self.boxes)}", request, self.confines)

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, address)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closed.set()
        self.shutdown()
        self.server_close()
        for box in self.alive():
            box.end("left")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_GET(self):
        """The health check, which the SDK makes after a broken stream."""
        self._reply(204 if self._box(self.headers["E2b-Sandbox-Id"]) else 502)

    def do_DELETE(self):
        self._serve("kill", {})

    def do_POST(self):
        kinds = {"sandboxes": "create", "timeout": "renew", "files": "upload", "Start": "command"}
        name = self.path.partition("?")[0].rpartition("/")[2]
        kind, data = kinds.get(name, name), self._body()
        if kind == "upload":
            head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
            parts = email.message_from_bytes(head + data).get_payload()
            self._serve(kind, {p.get_filename(): p.get_payload(decode=True) for p in parts})
        else:  # a Connect stream puts five bytes before each message
            self._serve(kind, json.loads(data[5:] if kind == "command" else data))

    def _body(self):
        if length := self.headers["Content-Length"]:
            return self.rfile.read(int(length))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def _serve(self, kind, body):
        server = self.server
        with server.lock:
            server.requests[kind].append((time.monotonic(), dict(self.headers), body))
            fault = server.faults[kind].popleft() if server.faults[kind] else None
        if callable(fault):
            fault()
            fault = None
        key = self.headers["X-API-KEY"]
        if isinstance(fault, int):
            self._refuse(fault, "The stand-in was told to refuse")
        elif isinstance(fault, tuple):
            self._refuse(*fault)
        elif kind == "execute":
            self._execute(body["code"], fault)
        elif kind in ("upload", "command"):
            if not (box := self._box(self.headers["E2b-Sandbox-Id"])):
                self._refuse(502, "The sandbox was not found")
            elif kind == "upload":
                self._upload(box, body)
            else:
                self._command(box, body["process"], fault)
        elif key != KEY:
            self._refuse(401, f"Invalid API key: {key}")
        elif kind == "create":
            self._create(body)
        elif not (box := self._box(self.path.split("/")[2])):
            self._refuse(404, "The sandbox was not found")
        elif kind == "renew":
            box.renewals += 1
            box.expires = time.monotonic() + body["timeout"]
            self._reply(204)
        else:
            box.end("killed")
            self._reply(204)

    def _box(self, name):
        return next((box for box in self.server.alive() if box.name == name), None)

    def _create(self, body):
        server = self.server
        if body["templateID"] not in ("code-interpreter-v1", "own"):
            return self._refuse(404, f"template '{body['templateID']}' not found")
        with server.lock:
            if len(server.alive()) >= server.most:
                return self._refuse(429, "Too many concurrent sandboxes")
            box = server.open_box(body)
            server.boxes.append(box)
            server.peak = max(server.peak, len(server.alive()))
        names = {"sandboxID": box.name, "templateID": body["templateID"], "clientID": "stand-in"}
        return self._reply(201, {**names, "envdVersion": "0.5.0", "trafficAccessToken": box.name})

    def _upload(self, box, files):
        for name, data in files.items():
            box.write(name, data)
        self._reply(200, [{"name": name, "path": name, "type": "file"} for name in files])

    def _command(self, box, process, fault):
        self.send_response(200)
        self.send_header("Content-Type", "application/connect+json")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        shell = box.start(process["args"][-1], process.get("cwd", ""))
        box.running += 1
        self._envelope({"event": {"start": {"pid": shell.pid}}})
        printed, errors = shell.communicate()
        box.running -= 1
        if box.ended or fault == "drop":
            self.close_connection = True
            return
        if fault == "gap":
            printed = printed[:40] + printed[44:]
        for name, data in (("stdout", printed), ("stderr", errors)):
            self._envelope({"event": {"data": {name: base64.b64encode(data).decode()}}})
        self._envelope({"event": {"end": {"exitCode": shell.returncode, "exited": True}}})
        self._envelope({}, flags=2)
        self._chunk(b"")

    def _envelope(self, message, flags=0):
        data = json.dumps(message).encode()
        self._chunk(struct.pack(">BI", flags, len(data)) + data)

    def _execute(self, code, fault):
        box = self._box(self.headers["E2b-Sandbox-Id"])
        if not box:
            return self._refuse(502, "The sandbox was not found")
        if self.headers["E2B-Traffic-Access-Token"] != box.name:
            return self._refuse(403, "The sandbox is closed to public traffic")
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self._send(type="number_of_executions", execution_count=len(box.cells) + 1)
        if box.name in self.server.silent:
            self.server.closed.wait()
        if fault == "vanish":
            box.end("vanished")
        box.running += 1
        result = box.execute(code)
        box.running -= 1
        if result is None:
            self.close_connection = True
            return None
        return self._stream(box, *result, fault)

    def _stream(self, box, printed, error, fault):
        if fault == "stale":
            printed = self.server.last_printed
        self.server.last_printed = printed
        third = len(printed) // 12 * 4  # so that what is left after a gap is still Base64
        parts = [printed[:third], printed[third : 2 * third], printed[2 * third :]]
        kept = {"drop": parts[:2], "cut": parts[:2], "gap": parts[::2], "empty": [], "restart": []}
        for part in kept.get(fault, parts):
            self._send(type="stdout", text=part, timestamp=time.time_ns())
            self._send(type="keepalive")
        if fault == "drop":
            self.close_connection = True
            return
        if fault == "garbage":
            self._chunk(b'{"type": "std\n')
        if fault == "restart":
            box.stop_kernel()
            error = {"name": "ContextRestarting", "value": "Context was restarted", "traceback": ""}
        if error:
            self._send(type="error", **error)
        if fault != "cut":
            self._send(type="end_of_execution")
        self._chunk(b"")

    def _send(self, **message):
        self._chunk(json.dumps(message).encode() + b"\n")

    def _chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def _refuse(self, status, message):
        self._reply(status, {"code": status, "message": message})

    def _reply(self, status, body=None):
        data = json.dumps(body).encode() if body else b""
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        if status >= 429:
            self.send_header("Retry-After", "0")
        self.end_headers()
        self.wfile.write(data)


@contextlib.contextmanager
def serving(patch, **options):
    """A stand-in, with the environment pointed at it through a `pytest.MonkeyPatch`."""
    with E2BServer(**options) as server:
        for name in [name for name in os.environ if name.startswith("E2B_")]:
            patch.delenv(name)
        for name, value in server.environment.items():
            patch.setenv(name, value)
        yield server


def until(condition):
    """Wait for something that another thread or process will bring about."""
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value
