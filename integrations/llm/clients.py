"""The clients. Each meters whichever transport `httpx2` picks, be it a proxy's or a mount's."""

import asyncio
from collections.abc import Collection, Mapping
from typing import Any

import httpx2

from .meter import Meter
from .prices import Price
from .transports import AsyncMeteredTransport, MeteredTransport

_AS_THE_SDKS: dict[str, Any] = {
    "follow_redirects": True,
    "limits": httpx2.Limits(max_connections=1_000, max_keepalive_connections=100),
}

if not all(hasattr(kind, "_transport_for_url") for kind in (httpx2.Client, httpx2.AsyncClient)):
    raise ImportError(f"Reins cannot meter the requests of httpx2 {httpx2.__version__}.")


class MeteredClient(httpx2.Client):
    """An `http_client` that makes each request a hold on the running handler's budgets.

    `extra_hold` is in cost units. Other options are those of `httpx2.Client`.
    """

    def __init__(
        self,
        *,
        prices: Mapping[str, Price] | None = None,
        max_output_tokens: int = 4_096,
        max_input_tokens: int | None = None,
        extra_hold: int | None = None,
        unmetered: Collection[str] = (),
        **options: Any,
    ) -> None:
        self._meter = Meter(prices, max_output_tokens, max_input_tokens, extra_hold, unmetered)
        super().__init__(**_AS_THE_SDKS | options)

    def _transport_for_url(self, url: httpx2.URL) -> httpx2.BaseTransport:
        return MeteredTransport(self._meter, super()._transport_for_url(url))


class AsyncMeteredClient(httpx2.AsyncClient):
    """As `MeteredClient`. It outlives a worker, since it has connections for each event loop."""

    def __init__(
        self,
        *,
        prices: Mapping[str, Price] | None = None,
        max_output_tokens: int = 4_096,
        max_input_tokens: int | None = None,
        extra_hold: int | None = None,
        unmetered: Collection[str] = (),
        **options: Any,
    ) -> None:
        self._meter = Meter(prices, max_output_tokens, max_input_tokens, extra_hold, unmetered)
        self._options = _AS_THE_SDKS | options
        self._pools: dict[asyncio.AbstractEventLoop, _Pool] = {}
        super().__init__(**self._options)

    async def aclose(self) -> None:
        await self._close_pool()
        await super().aclose()

    async def __aexit__(self, *exception: Any) -> None:
        await self._close_pool()
        await super().__aexit__(*exception)

    def _transport_for_url(self, url: httpx2.URL) -> httpx2.AsyncBaseTransport:
        if (loop := asyncio.get_running_loop()) not in self._pools:
            for ended in [other for other in list(self._pools) if other.is_closed()]:
                self._pools.pop(ended, None)
            self._pools[loop] = _Pool(**self._options)
        return AsyncMeteredTransport(self._meter, self._pools[loop].transport(url))

    async def _close_pool(self) -> None:
        if pool := self._pools.pop(asyncio.get_running_loop(), None):
            await pool.aclose()


class _Pool(httpx2.AsyncClient):
    """A connection can be used only on the loop that opened it."""

    def transport(self, url: httpx2.URL) -> httpx2.AsyncBaseTransport:
        return self._transport_for_url(url)
