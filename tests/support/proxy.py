"""A loopback proxy for PostgreSQL, whose connections can be cut, or stalled without a sign."""

import re
import socket
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Self

# In the wire protocol, a Parse message may name a statement, and a Bind message then runs it.
PARSE_OF_A_COMMIT = re.compile(rb"P....(\w*)\0CALL reins_(?:commit|dispatch|step)", re.DOTALL)
BIND = re.compile(rb"B....\0(\w+)\0", re.DOTALL)


class Link:
    """One client's connection."""

    def __init__(self, proxy: "Proxy", client: socket.socket, server: socket.socket) -> None:
        self._proxy = proxy
        self._sockets = client, server
        self._flowing = threading.Event()
        self._flowing.set()
        self._on_answer: Callable[[Link], object] | None = None
        self._prepared_commits: set[bytes] = set()
        self.is_listener = False

    def stall(self) -> None:
        """Both ends stay open, and what they send is kept until `resume`."""
        self._flowing.clear()

    def resume(self) -> None:
        self._flowing.set()

    def cut(self) -> None:
        for end in self._sockets:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        self.resume()

    def carry(self) -> None:
        client, server = self._sockets
        with client, server:
            for end in self._sockets:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            requests = _in_thread(self._pump, client, server, self._see_request)
            self._pump(server, client, self._see_answer)
            self.cut()
            requests.join()

    def _pump(
        self, source: socket.socket, target: socket.socket, see: Callable[[bytes], None]
    ) -> None:
        with suppress(OSError):
            while data := source.recv(2**16):
                see(data)
                self._flowing.wait()
                target.sendall(data)
        self._flowing.wait()
        with suppress(OSError):
            target.shutdown(socket.SHUT_WR)

    def _see_request(self, data: bytes) -> None:
        self.is_listener = self.is_listener or b"LISTEN" in data[:20]
        proxy = self._proxy
        if self._is_commit(data) and proxy.traps and proxy.bait in data:
            with suppress(IndexError):  # Another link took it first.
                self._on_answer = proxy.traps.popleft()

    def _is_commit(self, data: bytes) -> bool:
        if parse := PARSE_OF_A_COMMIT.match(data):
            self._prepared_commits.add(parse[1])
            return not parse[1]  # One with no name is run at once.
        return bool((bind := BIND.match(data)) and bind[1] in self._prepared_commits)

    def _see_answer(self, _: bytes) -> None:
        if action := self._on_answer:
            self._on_answer = None
            action(self)


class Proxy:
    def __init__(self, server_port: int) -> None:
        self._server_port = server_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        self.is_down = False
        """While it is, new connections are closed at once."""
        self.links: list[Link] = []
        self.traps: deque[Callable[[Link], object]] = deque()
        """Each is done to the link of one coming commit, in the instant before its answer."""
        self.bait = b""
        """Only a commit that holds these bytes springs a trap."""

    def __enter__(self) -> Self:
        _in_thread(self._accept)
        return self

    def __exit__(self, *exception: object) -> None:
        with self._listener, suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self.go_down()

    def go_down(self) -> None:
        self.is_down = True
        for link in [*self.links]:
            link.cut()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                _in_thread(self._serve, self._listener.accept()[0])

    def _serve(self, client: socket.socket) -> None:
        with client, suppress(OSError):
            if not self.is_down:
                server = socket.create_connection(("127.0.0.1", self._server_port))
                self.links.append(link := Link(self, client, server))
                try:
                    link.carry()
                finally:
                    self.links.remove(link)


def _in_thread(work: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
