"""The builder's calls that apply to a whole workflow."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from ..domain import arguments
from ..domain.arguments import Duration
from ..domain.errors import ArgumentError
from . import options
from .blueprint import Blueprint

if TYPE_CHECKING:
    from .app import Reins

Method = TypeVar("Method", bound=Callable[..., Any])


def builder_call(method: Method) -> Method:
    """Report an argument that is bad, missing or unknown as a wrong definition."""

    @wraps(method)
    def checked(self: WorkflowOptions, /, *args: Any, **kwargs: Any) -> Any:
        workflow = self._blueprint.definition.name
        with options.defining(f"{method.__name__}() in the workflow {workflow!r}"):
            try:
                return method(self, *args, **kwargs)
            except TypeError:
                _require_fit(method, self, *args, **kwargs)
                raise

    return cast(Method, checked)


def _require_fit(method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    try:
        inspect.signature(method).bind(*args, **kwargs)
    except TypeError as error:
        raise ArgumentError(f"The arguments do not fit: {error}.") from None


class WorkflowOptions:
    __slots__ = ("_app", "_blueprint")

    def __init__(self, app: Reins, blueprint: Blueprint) -> None:
        self._app = app
        self._blueprint = blueprint

    @builder_call
    def version(self, version: str) -> Self:
        """Label the definition. For code, the label also picks the function that a run needs."""
        return self._redefined(version=arguments.name(version, "The version"))

    @builder_call
    def max_transitions(self, limit: int) -> Self:
        """Limit the completed steps, counting each visit."""
        return self._limited("max_transitions", limit)

    @builder_call
    def max_for_each_items(self, limit: int) -> Self:
        """Limit the items of any one `for_each`."""
        return self._limited("max_for_each_items", limit)

    @builder_call
    def max_state_bytes(self, limit: int) -> Self:
        """Limit the size of the public state, as CBOR."""
        return self._limited("max_state_bytes", limit)

    @builder_call
    def max_cost_units(self, limit: int) -> Self:
        """Limit the cost of the steps and items, with all that they spend."""
        return self._limited("max_cost_units", limit)

    @builder_call
    def max_started_workflows(self, limit: int) -> Self:
        """Limit the runs that this run starts."""
        return self._limited("max_started_workflows", limit)

    @builder_call
    def max_tree_cost_units(self, limit: int) -> Self:
        """Limit the cost of a run together with all its descendants."""
        return self._limited("max_tree_cost_units", limit)

    @builder_call
    def max_tree_workflows(self, limit: int) -> Self:
        """Limit the descendants of a run."""
        return self._limited("max_tree_workflows", limit)

    @builder_call
    def must_complete_within(self, duration: Duration) -> Self:
        """Fail a run that has not ended this long after its dispatch, even while it waits."""
        seconds = arguments.positive_seconds(duration, "The duration")
        return self._redefined(deadline_seconds=seconds)

    @builder_call
    def on_queue(self, name: str) -> Self:
        """Leave the handlers to the workers that serve this queue."""
        return self._with(self._blueprint.rerouted(queue=arguments.name(name, "The queue")))

    @builder_call
    def with_priority(self, priority: int) -> Self:
        """Higher goes first. The default is 0."""
        return self._with(self._blueprint.rerouted(priority=options.priority(priority)))

    @builder_call
    def charge_to(self, name: str) -> Self:
        """Also count the cost of a run and its descendants against a shared budget."""
        name = arguments.name(name, "The shared budget's name")
        return self._with(self._blueprint.rerouted(charge_to=name))

    @builder_call
    def idempotency_key(self, key: str, strict: bool = False) -> Self:
        """Dispatch once per key. If `strict`, a used key raises unless the request is the same."""
        key = arguments.name(key, "The idempotency key")
        return self._with(replace(self._blueprint, idempotency_key=key, is_strict=strict))

    def _limited(self, limit: str, value: int) -> Self:
        limits = self._blueprint.definition.limits | options.limits({limit: value})
        return self._redefined(limits=limits)

    def _redefined(self, **fields: object) -> Self:
        if self._blueprint.function and "version" in fields:
            raise ArgumentError("The version must come before as_code, since it names the code.")
        return self._with(self._blueprint.redefined(**fields))

    def _with(self, blueprint: Blueprint) -> Self:
        return type(self)(self._app, blueprint)
