"""What a model costs: from `genai-prices`, offline, unless the user has said."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, fields
from datetime import UTC, datetime
from decimal import Context, Decimal, InvalidOperation, localcontext
from functools import partial

from genai_prices import Usage, data_snapshot
from genai_prices.types import ModelInfo, ModelPrice, Provider, Tier, TieredPrices

from reins import ArgumentError, CallRefusedError, usd

from .bounds import Bounds, Format, Json, has_12_hour_cache

Dollars = int | float | str | Decimal

_TIER_FIELDS = ("service_tier", "speed")
_MEDIA = ("audio", "image", "video")
_PLAIN_COUNTS = {"input_tokens", "output_tokens", "cache_read_tokens", "output_reasoning_tokens"}
_PLAIN_RATES = {
    "input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok",
    "web_searches_kcount", "storage_searches_kcount",
}  # fmt: skip
_12_HOUR_WRITE = Decimal("2.5")  # Times the input's rate. The list does not have it.
_PRECISE = Context(prec=40)  # A handler may have made its own context coarse.


@dataclass(frozen=True, slots=True)
class Price:
    """In dollars per million tokens. The cache's rates are `input` unless they are given."""

    input: Dollars
    output: Dollars | None = None
    """Only a model for embeddings can do without."""
    _: KW_ONLY
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None

    def __post_init__(self) -> None:
        _model_price(self)


@dataclass(frozen=True, slots=True)
class Tariff:
    """One model's prices, as they stood when a request was made."""

    model: ModelInfo | ModelPrice
    provider: Provider | None
    context_window: int | None
    at: datetime
    tier: dict[str, str]
    has_12_hour_cache: bool

    def most(self, bounds: Bounds, input_tokens: int) -> int:
        """The cost units of so many tokens, each at the dearest rate that can apply to it."""
        rates = [rate for price in self._possible() for rate in _rates(price, input_tokens)]
        dearest = dict.fromkeys(("input", "output", "request"), Decimal(0))
        for name, rate in rates:
            if use := _use(name, bounds):
                dearest[use] = max(dearest[use], rate)
        with localcontext(_PRECISE):
            tokens = dearest["input"] * input_tokens + dearest["output"] * bounds.output_tokens
            return usd(tokens / 1_000_000 + dearest["request"] / 1_000)

    def cost(self, usage: Usage, reported: Json) -> int:
        """The provider may have served it in another tier than was asked for."""
        price = self._price(self.tier | _tier(reported))
        plain = _plain_cost(price, usage)
        return usd(price.calc_price(usage)["total_price"] if plain is None else plain)

    def covers(self, wire: Format) -> bool:
        price = self._price({})
        return price.input_mtok is not None and (
            wire is Format.EMBEDDINGS or price.output_mtok is not None
        )

    def _possible(self) -> list[ModelPrice]:
        tiers = [{}, self.tier] if self.tier else [{}]
        if self.tier.get("service_tier") == "auto":  # The account's settings choose.
            tiers.append(self.tier | {"service_tier": "priority"})
        return [self._price(tier) for tier in tiers]

    def _price(self, tier: dict[str, str]) -> ModelPrice:
        if isinstance(model := self.model, ModelPrice):
            return model
        # OpenAI takes either name for this tier and reports the old one. The list may lack that.
        if tier.get("service_tier") == "priority" and any(
            variant.when.get("service_tier") == "fast" for variant in model.price_variants or ()
        ):
            tier = tier | {"service_tier": "fast"}
        price = model.get_prices(self.at, tier)
        return _with_12_hour_writes(price) if self.has_12_hour_cache else price


class PriceList:
    def __init__(self, prices: Mapping[str, Price] | None) -> None:
        given = {} if prices is None else prices
        if not isinstance(given, Mapping) or not all(
            isinstance(name, str) and isinstance(price, Price) for name, price in given.items()
        ):
            raise ArgumentError(f"prices must map models' names to a Price, not {prices!r:.80}.")
        self._given = {name: _model_price(price) for name, price in given.items()}
        data_snapshot.get_snapshot()  # Its first load is too slow for a worker's event loop.

    def tariff(self, wire: Format, url: str, body: Json) -> Tariff:
        name, now = body["model"], datetime.now(UTC)
        provider, model = _listed(wire, url, name) or (None, None)
        if prices := self._given.get(name) or model:
            window = model.context_window if model else None
            tariff = Tariff(prices, provider, window, now, _tier(body), has_12_hour_cache(body))
            if tariff.covers(wire):
                return tariff
        raise CallRefusedError(
            f"No price is known for the input and output of the model {name!r}. Give the client "
            f"prices={{{name!r}: Price(input=..., output=...)}}, in dollars per million tokens."
        )


def _listed(wire: Format, url: str, name: str) -> tuple[Provider, ModelInfo] | None:
    """A host that is known has its own prices. Any other is taken for a proxy of the maker's."""
    listing = data_snapshot.get_snapshot()
    with suppress(LookupError):
        host = listing.find_provider(None, None, url)
        with suppress(LookupError):
            return listing.find_provider_model(name, host, None, None)
        return None
    for maker in (None, "anthropic" if wire is Format.MESSAGES else "openai"):
        with suppress(LookupError):
            return listing.find_provider_model(name, None, maker, None)
    return None


def _with_12_hour_writes(price: ModelPrice) -> ModelPrice:
    """Their rate goes under the list's one name for a long write, as their count does."""
    rate = price.input_mtok
    if rate is None or price.cache_write_mtok is None:
        return price
    dearer = partial(_PRECISE.multiply, _12_HOUR_WRITE)
    if isinstance(rate, TieredPrices):
        rate = TieredPrices(dearer(rate.base), [Tier(t.start, dearer(t.price)) for t in rate.tiers])
    else:
        rate = dearer(rate)
    return ModelPrice(**{"cache_write_1h_mtok": rate} | vars(price))


def _model_price(price: Price) -> ModelPrice:
    rates = {}
    for name in (field.name for field in fields(price)):
        if (rate := getattr(price, name)) is not None or name == "input":
            try:
                rates[f"{name}_mtok"] = _exactly(rate)
            except ArgumentError:
                raise ArgumentError(
                    f"A Price's {name} must be a number of dollars, 0 or more, not {rate!r:.40}."
                ) from None
    return ModelPrice(**rates)


def _exactly(rate: Dollars) -> Decimal:
    """Whatever `usd` takes, such as "$1.25". A plain number is not rounded."""
    units = usd(rate)
    try:
        return Decimal(str(rate), _PRECISE)
    except InvalidOperation:
        return Decimal(units).scaleb(-6, _PRECISE)


def _plain_cost(price: ModelPrice, usage: Usage) -> Decimal | None:
    """The common case, in dollars. `calc_price` takes a quarter of all the time of metering."""
    rates, counts = vars(price), {name: int(count) for name, count in vars(usage).items() if count}
    cached = counts.get("cache_read_tokens", 0)
    fresh = counts.get("input_tokens", 0) - cached
    is_flat = all(type(rate) is Decimal for rate in rates.values())
    if not (is_flat and fresh >= 0 and {*rates} <= _PLAIN_RATES and {*counts} <= _PLAIN_COUNTS):
        return None
    with localcontext(_PRECISE):
        millionths = fresh * rates["input_mtok"]
        millionths += cached * rates.get("cache_read_mtok", rates["input_mtok"])
        millionths += counts.get("output_tokens", 0) * rates.get("output_mtok", 0)
        return Decimal(millionths) / 1_000_000


def _tier(fields: Json) -> dict[str, str]:
    return {name: fields[name] for name in _TIER_FIELDS if isinstance(fields.get(name), str)}


def _rates(price: ModelPrice, input_tokens: int) -> Iterator[tuple[str, Decimal]]:
    for name, rate in vars(price).items():
        if isinstance(rate, TieredPrices):
            yield name, rate.base
            yield from ((name, tier.price) for tier in rate.tiers if input_tokens > tier.start)
        elif isinstance(rate, Decimal):
            yield name, rate


def _use(rate: str, bounds: Bounds) -> str | None:
    """What the rate of this name can apply to in a request, if to anything."""
    if not rate.endswith("_mtok"):
        return "request" if rate == "requests_kcount" else None
    if rate.startswith("output"):
        return "output" if bounds.has_audio_output or "audio" not in rate else None
    if "_1h_" in rate and not bounds.has_long_cache:
        return None
    return "input" if bounds.unbounded_input or not any(kind in rate for kind in _MEDIA) else None
