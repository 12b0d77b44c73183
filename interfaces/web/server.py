"""Listening on a socket, for `reins serve`."""

import socket
from collections.abc import Iterable

import uvicorn

from ...application.reins import Reins
from ...domain.errors import ArgumentError
from .access import is_loopback
from .site import asgi_app
from .site_state import SiteState

_GRACE_SECONDS = 10


class Server(uvicorn.Server):
    def __init__(
        self,
        app: Reins,
        host: str,
        port: int,
        token: str | None,
        read_token: str | None,
        allowed_hosts: Iterable[str],
    ) -> None:
        host = "127.0.0.1" if host == "localhost" else host
        if not is_loopback(host) and token is None and read_token is None:
            raise ArgumentError(
                f"{host!r} is not a loopback address, so others could reach it. "
                "Set a token first, in $REINS_TOKEN or with --token."
            )
        site = asgi_app(app, token=token, read_token=read_token, allowed_hosts=allowed_hosts)
        self._state: SiteState = site.state.shared
        self._state.runtime.database.check()
        site.openapi()  # This builds the routes, which would hold up the first request.
        self.listener = _listen(host, port)
        address, port = self.listener.getsockname()[:2]
        self.url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        super().__init__(
            uvicorn.Config(
                site,
                ws="none",
                log_level="warning",
                server_header=False,
                timeout_graceful_shutdown=_GRACE_SECONDS,
            )
        )

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._state.close()
        await super().shutdown(sockets)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise ArgumentError(f"Cannot listen on {host!r}, port {port}: {reason}.") from None
    # Connections inherit this. Without it, each answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
