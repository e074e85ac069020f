"""The only module that imports E2B's SDK, and what its errors mean."""

import functools
import importlib.util
import logging
import os
import re
import uuid
from typing import Any

from reflexion_graph import dual
from reflexion_graph.errors import InputError, ReflexionError, missing_extra
from reflexion_graph.sandboxes.base import FinalOutage

LEASE_SECONDS = 60
"""How long a machine lives after its last renewal, which bounds the cost of a host's crash."""
REQUEST_SECONDS = 10
"""How long a renewal or a kill may take."""
_UPLOAD_SECONDS = 600

_log = logging.getLogger(__name__)


class RequestError(Exception):
    """A request failed. Only the SDK error's text is kept, because its request holds the key."""

    def __init__(self, detail: str, status: int | None = None) -> None:
        super().__init__(" ".join(detail.split())[:400].rstrip("."))
        self.status = status
        self.is_permanent = status in (400, 401, 402, 403, 404)

    def failed_start(self) -> ReflexionError:
        """The error for the user when a start is refused for good."""
        if self.status == 401:
            return FinalOutage(f"E2B refused the key ({self}). Check E2B_API_KEY, or api_key.")
        # A 403 is for a blocked team or for another team's template. Only its text says which.
        foreign_template = self.status == 403 and "access to template" in str(self)
        if self.status in (400, 404) or foreign_template:
            return InputError(f"E2B cannot start such a sandbox ({self}). Check the template.")
        return FinalOutage(
            f"E2B does not let this team start a sandbox ({self}). Check the team's billing "
            "and status in E2B's dashboard."
        )

    def outage(self) -> FinalOutage:
        if self.status == 429:
            return FinalOutage(
                f"E2B's rate limit was reached ({self}). It is for the whole account: end its "
                "other sandboxes, or lower workers in the processes that share it."
            )
        return FinalOutage(f"The E2B sandbox failed: {self}.")


def read_key(given: str | None) -> str:
    """The key for the SDK, once it is known that the SDK is installed."""
    if importlib.util.find_spec("e2b_code_interpreter") is None:
        raise missing_extra("e2b", "E2BSandbox")
    key = (given or os.environ.get("E2B_API_KEY", "")).strip()
    if not key:
        raise InputError("E2B needs a key: set E2B_API_KEY, or pass api_key to E2BSandbox.")
    if not (key.isascii() and key.isprintable()):
        raise InputError("The E2B key has a line break or another character that no key has.")
    return key


class Machine:
    """One running machine. Under an event loop, a job's requests block a thread of their own."""

    def __init__(self, key: str | None, template: str | None) -> None:
        self._key = read_key(key)
        if _first_pid() != os.getpid():
            raise InputError(
                "E2B's SDK hangs in a fork of a process that has used it. Start processes with "
                "multiprocessing's 'spawn' or 'forkserver' method."
            )
        self.traffic = 0
        """How many characters its cells and their output have had in all."""
        try:
            from e2b_code_interpreter import Sandbox  # type: ignore[import-untyped]

            self._client = Sandbox.create(
                template,
                api_key=self._key,
                timeout=LEASE_SECONDS,
                allow_internet_access=False,
                network={"allow_public_traffic": False},
                metadata={"client": "reflexion-graph"},
                idempotency_key=str(uuid.uuid4()),  # or the SDK's retry could start a second one
                debug=False,  # or E2B_DEBUG would send programs to a port of this host
            )
        except Exception as error:
            raise self._fault(error) from None

    async def execute(self, cell: str, seconds: float) -> str:
        """Run a cell and return its output, which is incomplete if the stream closed early."""
        execution = await self._request(seconds, self._client.run_code, cell, timeout=seconds)
        if execution.error:
            raise RequestError(f"{execution.error.name}: {execution.error.value}")
        printed = "".join(execution.logs.stdout)
        self.traffic += len(cell) + len(printed)
        return printed

    async def shell(self, command: str, files: dict[str, bytes], seconds: float) -> str:
        """Write files to the home folder and run a command there. It must succeed."""
        entries = [{"path": path, "data": data} for path, data in files.items()]
        write = self._client.files.write_files
        await self._request(_UPLOAD_SECONDS, write, entries, request_timeout=_UPLOAD_SECONDS)
        run = self._client.commands.run  # With no `cwd`, it starts in the template's own folder.
        done = await self._request(seconds, run, command, cwd="~", timeout=seconds)
        return str(done.stdout)

    async def _request(self, seconds: float, call: Any, *arguments: Any, **options: Any) -> Any:
        try:
            # The SDK's blocking call ignores Ctrl-C, so wait for it in `within`, which does not.
            return await dual.within(seconds, dual.offload(call, *arguments, **options))
        except dual.OutOfTime:
            raise RequestError(f"no answer came in {seconds:.0f} s") from None
        except Exception as error:
            raise self._fault(error) from None

    def renew(self) -> bool:
        """Renew the lease. Returns `False` only if the machine is known to be gone."""
        try:
            self._client.set_timeout(LEASE_SECONDS, request_timeout=REQUEST_SECONDS)
        except Exception as error:  # a lease outlasts a few failed renewals
            return self._fault(error).status != 404
        return True

    def kill(self) -> None:
        try:
            self._client.kill(request_timeout=REQUEST_SECONDS)
        except Exception as error:
            message = "The E2B sandbox %s could not be killed (%s). It expires within %d s."
            _log.warning(message, self._client.sandbox_id, self._fault(error), LEASE_SECONDS)

    def _fault(self, error: Exception) -> RequestError:
        """The SDK's classes do not share a base, and most give the status only in their text."""
        kind, text = type(error).__name__, str(error).replace(self._key, "***")
        if stated := re.match(r"[45]\d\d\b", text):
            return RequestError(text, int(stated[0]))
        gone = kind == "SandboxNotFoundException"
        return RequestError(f"{kind}: {text}", 404 if gone else getattr(error, "status_code", None))


@functools.cache
def _first_pid() -> int:
    """The first process to use the SDK. Its transport's threads do not survive a fork."""
    return os.getpid()
