"""A loopback proxy that delays every packet, as a network between machines does."""

import asyncio
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from selectors import SelectSelector
from urllib.parse import urlsplit

ROUND_TRIP_SECONDS = 0.002


@contextmanager
def slow_link(url: str) -> Iterator[str]:
    """Yield the URL of the same PostgreSQL database, further away."""
    parts = urlsplit(url)
    command = [sys.executable, "-m", __name__, parts.hostname, str(parts.port or 5432)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as proxy:
        try:
            user, at, _ = parts.netloc.rpartition("@")
            yield parts._replace(
                netloc=f"{user}{at}127.0.0.1:{int(proxy.stdout.readline())}"
            ).geturl()
        finally:
            proxy.kill()


class _End(asyncio.Protocol):
    """The whole delay is on the way to the server, which halves the timers."""

    def __init__(self, other: "_End | None" = None) -> None:
        self.other = other
        self.is_client = other is None

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        if self.is_client:
            transport.pause_reading()
            self.connecting = asyncio.create_task(self._connect())

    async def _connect(self) -> None:
        connect = asyncio.get_running_loop().create_connection
        _, self.other = await connect(lambda: _End(self), sys.argv[1], int(sys.argv[2]))
        self.transport.resume_reading()

    def data_received(self, data: bytes) -> None:
        if self.is_client:
            asyncio.get_running_loop().call_later(ROUND_TRIP_SECONDS, self.other.send, data)
        else:
            self.other.send(data)

    def send(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)

    def connection_lost(self, error: Exception | None) -> None:
        if self.other:
            self.other.transport.close()


async def _serve() -> None:
    server = await asyncio.get_running_loop().create_server(_End, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    # With epoll, timers would be rounded up to whole milliseconds.
    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(SelectSelector())) as runner:
        runner.run(_serve())
