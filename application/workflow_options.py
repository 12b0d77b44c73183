"""The builder's calls that apply to a whole workflow."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING, Self

from ..domain import arguments
from ..domain.arguments import Duration
from ..domain.errors import ArgumentError
from . import options
from .blueprint import Blueprint

if TYPE_CHECKING:
    from .app import Reins


class WorkflowOptions:
    __slots__ = ("_app", "_blueprint")

    def __init__(self, app: Reins, blueprint: Blueprint) -> None:
        self._app = app
        self._blueprint = blueprint

    def version(self, version: str) -> Self:
        """Label the definition. For code, the label also picks the function that a run needs."""
        with self._defining("version"):
            return self._redefined(version=arguments.name(version, "The version"))

    def max_transitions(self, limit: int) -> Self:
        """Limit the completed steps, counting each visit."""
        return self._limited("max_transitions", limit)

    def max_for_each_items(self, limit: int) -> Self:
        """Limit the items of any one `for_each`."""
        return self._limited("max_for_each_items", limit)

    def max_state_bytes(self, limit: int) -> Self:
        """Limit the size of the public state, as CBOR."""
        return self._limited("max_state_bytes", limit)

    def max_cost_units(self, limit: int) -> Self:
        """Limit the cost of the steps and items, with all that they spend."""
        return self._limited("max_cost_units", limit)

    def max_started_workflows(self, limit: int) -> Self:
        """Limit the runs that this run starts."""
        return self._limited("max_started_workflows", limit)

    def max_tree_cost_units(self, limit: int) -> Self:
        """Limit the cost of a run together with all its descendants."""
        return self._limited("max_tree_cost_units", limit)

    def max_tree_workflows(self, limit: int) -> Self:
        """Limit the descendants of a run."""
        return self._limited("max_tree_workflows", limit)

    def must_complete_within(self, duration: Duration) -> Self:
        """Fail a run that has not ended this long after its dispatch, even while it waits."""
        with self._defining("must_complete_within"):
            seconds = arguments.positive_seconds(duration, "The duration")
            return self._redefined(deadline_seconds=seconds)

    def on_queue(self, name: str) -> Self:
        """Leave the handlers to the workers that serve this queue."""
        with self._defining("on_queue"):
            return self._with(self._blueprint.rerouted(queue=arguments.name(name, "The queue")))

    def with_priority(self, priority: int) -> Self:
        """Higher goes first. The default is 0."""
        with self._defining("with_priority"):
            return self._with(self._blueprint.rerouted(priority=options.priority(priority)))

    def charge_to(self, name: str) -> Self:
        """Also count the cost of a run and its descendants against a shared budget."""
        with self._defining("charge_to"):
            name = arguments.name(name, "The shared budget's name")
            return self._with(self._blueprint.rerouted(charge_to=name))

    def idempotency_key(self, key: str, strict: bool = False) -> Self:
        """Dispatch once per key. If `strict`, a used key raises unless the request is the same."""
        with self._defining("idempotency_key"):
            key = arguments.name(key, "The idempotency key")
            return self._with(replace(self._blueprint, idempotency_key=key, is_strict=strict))

    def _limited(self, limit: str, value: int) -> Self:
        with self._defining(limit):
            limits = self._blueprint.definition.limits | options.limits({limit: value})
            return self._redefined(limits=limits)

    def _redefined(self, **fields: object) -> Self:
        if self._blueprint.function and "version" in fields:
            raise ArgumentError("The version must come before as_code, since it names the code.")
        return self._with(self._blueprint.redefined(**fields))

    def _with(self, blueprint: Blueprint) -> Self:
        return type(self)(self._app, blueprint)

    def _defining(self, call: str) -> AbstractContextManager[None]:
        return options.defining(f"{call}() in the workflow {self._blueprint.definition.name!r}")
