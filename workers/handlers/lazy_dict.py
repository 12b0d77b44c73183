"""A dict that shares its source's values, and copies each mutable one when it is first read.

Every item of a wide `for_each` gets a state of its own. Copying all of a large one for each item
would cost the square of the work. The shared values stand in the dict itself, because encoders
written in C or Rust read it without calling these methods.
"""

from collections.abc import Callable, Container, Iterator
from typing import Any, Self

from ...domain.values.scalars import SCALAR_TYPES


class LazyDict(dict[Any, Any]):
    __slots__ = ("_copy", "_source")

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Any:
        # `dataclasses.asdict`, for one, makes another of a mapping's type to hold what it has read.
        return dict(*args, **kwargs)

    def __init__(self, source: dict[Any, Any], copy: Callable[[Any], Any]) -> None:
        super().__init__(source)
        self._source = source
        self._copy = copy

    @classmethod
    def of(cls, source: dict[Any, Any], copy: Callable[[Any], Any]) -> Self:
        """`copy` gives a fresh copy of the source's value for a key."""
        made = dict.__new__(cls)
        cls.__init__(made, source, copy)
        return made

    def __getitem__(self, key: Any) -> Any:
        value = super().__getitem__(key)
        if type(value) not in SCALAR_TYPES and value is self._source.get(key):
            value = self[key] = self._copy(key)
        return value

    def __iter__(self) -> Iterator[Any]:
        # With this overridden, `dict(state)` and `{**state}` go through `__getitem__`.
        return super().__iter__()

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def get(self, key: Any, default: Any = None, /) -> Any:
        return self[key] if key in self else default  # noqa: SIM401 (this is `get`)

    def setdefault(self, key: Any, default: Any = None, /) -> Any:
        super().setdefault(key, default)
        return self[key]

    def pop(self, key: Any, /, *default: Any) -> Any:
        self.get(key)
        return super().pop(key, *default)


def with_own_values(value: Any, keys: Container[object] | None) -> Any:
    """Copy what is shared under these keys, or all, before pydantic reads past our methods."""
    if isinstance(value, LazyDict):
        for key in value:
            if keys is None or key in keys:
                value[key]
    return value


def _after_reading_all(name: str) -> Callable[..., Any]:
    def method(self: LazyDict, *args: Any) -> Any:
        return getattr(dict, name)(with_own_values(self, None), *args)

    return method


for _name in ("items", "values", "copy", "popitem", "__or__"):
    setattr(LazyDict, _name, _after_reading_all(_name))
