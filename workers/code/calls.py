"""How a handler is called for a workflow written as code.

Arguments are not stored, or a growing conversation would be written again at every turn. Whoever
runs an attempt has replayed the function, and so has them.
"""

import copy
from collections.abc import Sequence
from itertools import chain
from typing import Any

from ...application.registry.handlers import Handler
from ...domain.definitions.steps.base import RESULT
from ...domain.errors import PayloadError
from ...domain.values import codec, sizes
from ...domain.values.plain_lists import SHORTEST_WORTH_IT
from ...domain.values.scalars import SCALAR_TYPES
from ...domain.values.state import Update
from ..handlers.context import Context
from ..handlers.invocations import Arguments
from ..handlers.large_values import seems_large
from ..handlers.lazy_dict import LazyDict, with_own_values

_MOST_MEMBERS_COPIED_EAGERLY = 50_000
_FEWEST_ITEMS_COPIED_LAZILY = 17


class CodeInvocation:
    def __init__(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], items: Sequence[Any] | None = None
    ) -> None:
        self._given = args, kwargs, items
        self._problem: str | None = None
        self._lazy: set[str] = set()

    def as_given(self) -> dict[str, Any]:
        """For people to read. Those that were given by position are numbered from 1."""
        args, kwargs, items = self._given
        numbered = {f"argument {at}": value for at, value in enumerate(args, 1)}
        return numbered | ({} if items is None else {"items": items}) | kwargs

    def freeze(self) -> None:
        """Copy the arguments as they are at the call. The function may go on to change them."""
        args, kwargs, items = self._given
        try:
            named = {name: _copied(value) for name, value in kwargs.items()}
            self._given = tuple(map(_copied, args)), named, _copied(items)
            if items is not None and len(items) >= _FEWEST_ITEMS_COPIED_LAZILY:
                self._lazy = {name for name in named if _is_large_dict(named[name], len(items))}
        except Exception as error:  # noqa: BLE001 (a replay skips this, so the attempt must report it)
            self._problem = f"{type(error).__name__}: {error}"

    def has_large_arguments(self, handler: Handler) -> bool:
        args, kwargs, _ = self._given
        return not self._lazy and (
            any(map(seems_large, args)) or bool(kwargs and seems_large(kwargs))
        )

    def arguments(self, handler: Handler, index: int, ctx: Context | None) -> Arguments:
        if self._problem:
            raise PayloadError(
                f"The arguments of {handler.name!r} cannot be copied ({self._problem}). "
                "A client or a connection belongs in ctx.deps."
            )
        args, kwargs, items = self._given
        positional = [*map(_copied, args)]
        named = {
            name: _lazily_copied(value) if name in self._lazy else _copied(value)
            for name, value in kwargs.items()
        }
        if items is not None:
            named["item"] = _copied(items[index])
            named |= {"index": index} if "index" in handler.parameters else {}
        if ctx:
            _supply(handler, ctx, positional, named)
        if handler.converters:
            _convert(handler, positional, named)
        return tuple(positional), named

    def output(self, handler: Handler, index: int, result: object) -> Update | bytes:
        what = f"The result of {handler.name!r}"
        if converter := handler.converters.get("return"):
            encoded = codec.encode(result, what)
            converter.decoded(encoded)  # Refuse now what the function could not be given.
        else:
            encoded = codec.encode_data(result, what)
        return Update({RESULT: encoded}) if self._given[2] is None else encoded


def _supply(handler: Handler, ctx: Context, positional: list[Any], named: dict[str, Any]) -> None:
    parameter, at = handler.parameters["ctx"], list(handler.parameters).index("ctx")
    if parameter.kind is not parameter.KEYWORD_ONLY and at <= len(positional):
        positional.insert(at, ctx)
    else:
        named["ctx"] = ctx


def _convert(handler: Handler, positional: list[Any], named: dict[str, Any]) -> None:
    for at, (name, parameter) in enumerate(handler.parameters.items()):
        if not (converter := handler.converters.get(name)):
            continue
        if name in named:
            named[name] = converter.given(with_own_values(named[name], converter.keys))
        elif at < len(positional) and parameter.kind is not parameter.KEYWORD_ONLY:
            positional[at] = converter.given(positional[at])


def _copied(value: Any) -> Any:
    """A deep copy. The elements of a list share nothing, even if they did."""
    if type(value) is list:
        return _flat_copies(value) or [_copied_whole(element, {}) for element in value]
    return _copied_whole(value, {})


def _copied_whole(value: Any, memo: dict[int, Any]) -> Any:
    """`copy.deepcopy`, with a short cut for what most calls pass: plain dicts and lists."""
    kind = type(value)
    if kind in SCALAR_TYPES:
        return value
    if kind is not dict and kind is not list:
        return copy.deepcopy(value, memo)
    if id(value) not in memo:
        twin = memo[id(value)] = value.copy()
        if kind is list and (copies := _flat_copies(value)):
            twin[:] = map(memo.setdefault, map(id, value), copies)
        elif not SCALAR_TYPES.issuperset(map(type, value.values() if kind is dict else value)):
            for key, member in value.items() if kind is dict else enumerate(value):
                twin[key] = _copied_whole(member, memo)
    return memo[id(value)]


def _flat_copies(values: list[Any]) -> list[dict[Any, Any]] | None:
    """For a long list of dicts that hold only scalars, such as messages, this is far quicker."""
    if len(values) < SHORTEST_WORTH_IT or set(map(type, values)) != {dict}:
        return None
    is_flat = SCALAR_TYPES.issuperset(map(type, chain.from_iterable(map(dict.values, values))))
    return [*map(dict.copy, values)] if is_flat else None


def _is_large_dict(value: object, copies: int) -> bool:
    return type(value) is dict and sizes.member_count(value) * copies > _MOST_MEMBERS_COPIED_EAGERLY


def _lazily_copied(source: dict[Any, Any]) -> LazyDict:
    return LazyDict.of(source, lambda key: _copied(source[key]))
