"""The rules of metering, with no I/O: what a request is held at, and what it is settled for."""

import json
import logging
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase

import httpx2

from reins import ArgumentError, CallRefusedError, Context, current_context

from .bounds import Bounds, Format, Json, bounds, complete
from .events import EventReader
from .prices import Price, PriceList, Tariff
from .turns import Turn
from .usage import parsed, usage_of

logger = logging.getLogger("reins")

_UNBILLED_STATUSES = frozenset({*range(400, 500), 503, 529})
_NEVER_LEFT = (
    httpx2.ConnectError,
    httpx2.ConnectTimeout,
    httpx2.PoolTimeout,
    httpx2.ProxyError,
    httpx2.UnsupportedProtocol,
)


class Call:
    """One HTTP attempt. Its hold is charged in full unless one of these methods settles it."""

    def __init__(
        self,
        ctx: Context,
        request: httpx2.Request,
        wire: Format,
        body: Json,
        tariff: Tariff,
        most: int,
        *,
        hides_usage: bool,
    ) -> None:
        self._run_id = ctx.run_id
        self.request = request
        # A stream may be closed by the garbage collector, on the very thread that commits.
        self._hold = ctx.spend(most, {"model": body["model"]}, settle_in_background=True)
        self.turn = Turn(ctx, self._hold)
        self._wire = wire
        self._tariff = tariff
        self._is_streamed = bool(body.get("stream"))
        self._hides_usage = hides_usage

    def failed(self, error: BaseException) -> None:
        if isinstance(error, _NEVER_LEFT):
            self._hold.settle(0)

    def reader(self, response: httpx2.Response) -> EventReader | None:
        """For a reply that is a stream of events. Not every server does as it was asked."""
        kind = response.headers.get("content-type", "").lower()
        is_stream = "event-stream" in kind or (self._is_streamed and "/json" not in kind)
        if is_stream and response.is_success:
            return EventReader(self._wire, hides_usage=self._hides_usage)
        return None

    def settle_if_unbilled(self, response: httpx2.Response) -> bool:
        if is_unbilled := response.status_code in _UNBILLED_STATUSES:
            self._hold.settle(0)
        return is_unbilled

    def settle(self, reply: Json) -> None:
        try:
            usage = usage_of(self._wire, reply, self._tariff.provider)
            cost = self._tariff.cost(usage, reply | reply["usage"])
            tokens = {name: int(getattr(usage, name)) for name in ("input_tokens", "output_tokens")}
            self._hold.settle(cost, tokens)
        except (ValueError, ArithmeticError) as problem:
            message = "Run %s is charged a whole hold for a model call, as an estimate. %r"
            logger.info(message, self._run_id, problem, extra={"run_id": self._run_id})


class Meter:
    def __init__(
        self,
        prices: Mapping[str, Price] | None,
        max_output_tokens: int,
        max_input_tokens: int | None,
        extra_hold: int | None,
        unmetered: Collection[str],
    ) -> None:
        _check_count("max_output_tokens", max_output_tokens, least=1)
        if max_input_tokens is not None:
            _check_count("max_input_tokens", max_input_tokens, least=1)
        if extra_hold is not None:
            _check_count("extra_hold, in cost units such as usd('0.05'),", extra_hold, least=0)
        is_list = isinstance(unmetered, Collection) and not isinstance(unmetered, str)
        if not (is_list and all(isinstance(path, str) for path in unmetered)):
            raise ArgumentError(f"unmetered must be a list of paths, not {unmetered!r:.80}.")
        self._prices = PriceList(prices)
        self._max_output_tokens = max_output_tokens
        self._max_input_tokens = max_input_tokens
        self._extra_hold = extra_hold
        self._unmetered = ["/" + path.strip("/") for path in unmetered]

    def format_of(self, request: httpx2.Request) -> Format | None:
        """None for a request that may go without a hold."""
        path = request.url.path.rstrip("/")
        if request.method == "GET" or path in self._unmetered:
            return None
        # Before the patterns, or "/completions" would let every chat go unmetered.
        for wire in Format:
            if request.method == "POST" and path.endswith(wire.value):
                return wire
        if any(fnmatchcase(path, f"*{pattern}") for pattern in self._unmetered):
            return None
        raise CallRefusedError(
            f"The cost of {request.method} {path!r} cannot be bounded. To send it outside every "
            f"budget, give the client unmetered=[{path!r}]."
        )

    def call(self, wire: Format, request: httpx2.Request) -> Call:
        """The request must have been read."""
        if (ctx := current_context()) is None:
            raise CallRefusedError(
                "A metered client was called outside a handler, where no budget applies. Call it "
                "in a step, and start any thread there with contextvars.copy_context().run."
            )
        body = parsed(request.content)
        if not isinstance(body.get("model"), str):
            raise CallRefusedError("The request's body is not JSON that names a model.")
        tariff = self._prices.tariff(wire, str(request.url).partition("?")[0], body)
        try:
            if added := complete(wire, body, request.url.host, self._max_output_tokens):
                request = _with_body(request, body := body | added)
            most = self._most(bounds(wire, body, request.content), tariff)
            hides_usage = "stream_options" in added
            return Call(ctx, request, wire, body, tariff, most, hides_usage=hides_usage)
        except ArgumentError as error:
            raise CallRefusedError(f"No hold can be placed for the request. {error}") from None
        except RecursionError:
            raise CallRefusedError("The request's body is nested too deeply to bound.") from None

    def _most(self, bounds: Bounds, tariff: Tariff) -> int:
        extra, input_tokens = 0, bounds.text_tokens
        if bounds.provider_work:
            if self._extra_hold is None:
                raise CallRefusedError(
                    f"Nothing bounds what the provider charges for {bounds.provider_work}. Say "
                    "how much to hold for it: give the client extra_hold=usd(...)."
                )
            extra = self._extra_hold
        if bounds.unbounded_input:
            if not (window := self._max_input_tokens or tariff.context_window):
                raise CallRefusedError(
                    f"The request does not bound its input, because of {bounds.unbounded_input}, "
                    "and the model's context window is unknown. Give the client max_input_tokens=."
                )
            input_tokens = max(input_tokens, window)
        return tariff.most(bounds, input_tokens) + extra


def _with_body(request: httpx2.Request, body: Json) -> httpx2.Request:
    headers = request.headers.copy()
    headers.pop("transfer-encoding", None)
    text = json.dumps(body, ensure_ascii=False, separators=(",", ":"))
    content = text.encode(errors="backslashreplace")  # Which is JSON for half a surrogate pair.
    headers["content-length"] = str(len(content))
    changed = httpx2.Request(
        request.method,
        request.url,
        headers=headers,
        stream=httpx2.ByteStream(content),
        extensions=request.extensions,
    )
    changed.read()
    return changed


def _check_count(what: str, value: object, *, least: int) -> None:
    if type(value) is not int or value < least:
        raise ArgumentError(f"{what} must be a whole number, {least} or more, not {value!r:.40}.")
