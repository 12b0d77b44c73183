"""The signals that a run has not read, and the idempotency keys of all that it was sent.

A run is copied for every command, and may hold a great many of both. So copies share one list,
which only grows, and each knows how much of it is its own.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from pydantic import GetCoreSchemaHandler
from pydantic_core import core_schema

from ..definitions.steps.view import Signal

Item = TypeVar("Item")


def _appended(shared: list[Item], end: int, item: Item) -> bool:
    """Put the item at this place, unless another copy, in any thread, has put another there."""
    if len(shared) == end:
        shared.append(item)
    return shared[end] == item


def _stored_as(plain: Any, kind: Any, handler: GetCoreSchemaHandler) -> core_schema.CoreSchema:
    schema = handler.generate_schema(plain)
    dump = core_schema.plain_serializer_function_ser_schema(kind.plain, return_schema=schema)
    return core_schema.no_info_after_validator_function(kind.of, schema, serialization=dump)


@dataclass(frozen=True, slots=True)
class _Queue:
    shared: list[Signal]
    start: int
    end: int

    def signals(self) -> list[Signal]:
        return self.shared[self.start : self.end]

    def plus(self, signal: Signal) -> "_Queue":
        if _appended(self.shared, self.end, signal):
            return _Queue(self.shared, self.start, self.end + 1)
        return _Queue([*self.signals(), signal], 0, self.end - self.start + 1)

    def less_oldest(self) -> "_Queue":
        """Read signals are let go of once they are half of the list."""
        rest = _Queue(self.shared, self.start + 1, self.end)
        return (
            rest if 2 * rest.start < rest.end else _Queue(rest.signals(), 0, rest.end - rest.start)
        )


@dataclass(slots=True, eq=False)
class UnreadSignals:  # noqa: PLW1641 (it changes)
    _queues: dict[str, _Queue] = field(default_factory=dict)
    count: int = 0
    size: int = 0
    """Of all the payloads."""

    @classmethod
    def of(cls, by_name: Mapping[str, list[Signal]]) -> "UnreadSignals":
        sizes = [len(signal.payload) for signals in by_name.values() for signal in signals]
        queues = {name: _Queue(signals, 0, len(signals)) for name, signals in by_name.items()}
        return cls(queues, len(sizes), sum(sizes))

    def plain(self) -> dict[str, list[Signal]]:
        """By name, oldest first."""
        return {name: queue.signals() for name, queue in self._queues.items()}

    def oldest(self, name: str) -> Signal:
        queue = self._queues[name]
        return queue.shared[queue.start]

    def add(self, name: str, signal: Signal) -> None:
        self._queues[name] = (self._queues.get(name) or _Queue([], 0, 0)).plus(signal)
        self.count, self.size = self.count + 1, self.size + len(signal.payload)

    def take(self, name: str) -> Signal:
        signal, rest = self.oldest(name), self._queues[name].less_oldest()
        if rest.end:
            self._queues[name] = rest
        else:
            del self._queues[name]
        self.count, self.size = self.count - 1, self.size - len(signal.payload)
        return signal

    def copy(self) -> "UnreadSignals":
        return UnreadSignals(self._queues.copy(), self.count, self.size)

    def __contains__(self, name: object) -> bool:
        return name in self._queues

    def __len__(self) -> int:
        return self.count

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UnreadSignals) and self.plain() == other.plain()

    @classmethod
    def __get_pydantic_core_schema__(
        cls, _: object, handler: GetCoreSchemaHandler
    ) -> core_schema.CoreSchema:
        return _stored_as(dict[str, list[Signal]], cls, handler)


@dataclass(frozen=True, slots=True, eq=False)
class SignalKeys:
    _shared: list[str] = field(default_factory=list)
    _places: dict[str, int] = field(default_factory=dict)
    _count: int = 0
    _latest: str | None = None
    """Not shared until another follows it, since its signal may yet lose to another sender's."""

    @classmethod
    def of(cls, keys: Iterable[str]) -> "SignalKeys":
        places = {key: place for place, key in enumerate(keys)}
        return cls(list(places), places, len(places))

    def plain(self) -> set[str]:
        return set(self)

    def plus(self, key: str) -> "SignalKeys":
        if key in self:
            return self
        if self._latest is None:
            return replace(self, _latest=key)
        if not (self._count and _appended(self._shared, self._count, self._latest)):
            return replace(SignalKeys.of(self), _latest=key)
        self._places[self._latest] = self._count
        return SignalKeys(self._shared, self._places, self._count + 1, key)

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and (
            key == self._latest or self._places.get(key, self._count) < self._count
        )

    def __iter__(self) -> Iterator[str]:
        yield from self._shared[: self._count]
        if self._latest is not None:
            yield self._latest

    def __len__(self) -> int:
        return self._count + (self._latest is not None)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SignalKeys) and self.plain() == other.plain()

    def __hash__(self) -> int:
        return hash(frozenset(self))

    @classmethod
    def __get_pydantic_core_schema__(
        cls, _: object, handler: GetCoreSchemaHandler
    ) -> core_schema.CoreSchema:
        return _stored_as(set[str], cls, handler)


NO_KEYS = SignalKeys()
