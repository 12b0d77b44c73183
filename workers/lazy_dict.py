"""A dict that copies each value when it is first read.

Every item of a wide `for_each` gets a state of its own. Copying all of a large one for each item
would cost the square of the work.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

_UNREAD = object()


class LazyDict(dict[Any, Any]):
    __slots__ = ("_copy", "_source")

    def __init__(self, source: Mapping[Any, Any], copy: Callable[[Any], Any]) -> None:
        super().__init__(dict.fromkeys(source, _UNREAD))
        self._source = source
        self._copy = copy

    def __getitem__(self, key: Any) -> Any:
        value = super().__getitem__(key)
        if value is _UNREAD:
            value = self[key] = self._copy(self._source[key])
        return value

    def __iter__(self) -> Iterator[Any]:
        # With this overridden, `dict(state)` and `{**state}` go through `__getitem__`.
        return super().__iter__()

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def __eq__(self, other: object) -> bool:
        return dict(self) == (dict(other) if isinstance(other, LazyDict) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = None

    def get(self, key: Any, default: Any = None, /) -> Any:
        return self[key] if key in self else default  # noqa: SIM401 (this is `get`)


def _after_reading_all(name: str) -> Callable[..., Any]:
    def method(self: LazyDict, *args: Any) -> Any:
        for key in self:
            self[key]
        return getattr(dict, name)(self, *args)

    return method


for _name in ("items", "values", "copy", "pop", "popitem", "setdefault", "__or__", "__repr__"):
    setattr(LazyDict, _name, _after_reading_all(_name))
