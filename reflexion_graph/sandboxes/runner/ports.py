"""Relays chosen ports of a command's private loopback to the same ports of the host's."""

from __future__ import annotations

import contextlib
import socket
import threading

_LOOPBACK = {"127.0.0.1": socket.AF_INET, "::1": socket.AF_INET6}


class Relay:
    """The command's process makes the listeners, and hands them to the supervisor outside."""

    def __init__(self, ports: list[int]) -> None:
        self._ports = set(ports)
        self._ours, self._theirs = socket.socketpair()

    def listen(self) -> None:
        """Call this in the new network namespace, before the command starts."""
        for port in self._ports:
            for address, family in _LOOPBACK.items():
                with contextlib.suppress(OSError):  # the kernel may have no IPv6
                    listener = socket.create_server((address, port), family=family)
                    socket.send_fds(self._theirs, [b"."], [listener.detach()])

    def serve(self) -> None:
        while descriptors := socket.recv_fds(self._ours, 1, 1)[1]:
            listener = socket.socket(fileno=descriptors[0])
            threading.Thread(target=_accept, args=(listener,), daemon=True).start()


def _accept(listener: socket.socket) -> None:
    while True:
        threading.Thread(target=_relay, args=(listener.accept()[0],), daemon=True).start()


def _relay(inner: socket.socket) -> None:
    port = inner.getsockname()[1]
    with inner:
        for address in _LOOPBACK:
            with contextlib.suppress(OSError), socket.create_connection((address, port)) as outer:
                replies = threading.Thread(target=_copy, args=(outer, inner), daemon=True)
                replies.start()
                _copy(inner, outer)
                replies.join()
                return


def _copy(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_WR)
