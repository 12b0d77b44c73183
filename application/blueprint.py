"""All that a builder has been told."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

from ..domain.definition import Definition
from ..domain.routing import Routing

if TYPE_CHECKING:
    from .registry import Function

_DEFAULT_ROUTING = Routing()


@dataclass(frozen=True, slots=True)
class Blueprint:
    definition: Definition
    routing: Routing = _DEFAULT_ROUTING
    idempotency_key: str | None = None
    is_strict: bool = False
    children: tuple[Blueprint, ...] = ()
    """The workflows that its steps pin by hash, which must be recorded with it."""
    step_names: dict[str, int] = field(default_factory=dict)
    """Each name in use, with the last number that was added to it."""
    function: Function | None = None

    def redefined(self, **fields: Any) -> Self:
        # Not `model_copy`, which would carry the cached hash over.
        kept = {name: getattr(self.definition, name) for name in Definition.model_fields}
        return replace(self, definition=Definition.model_construct(**kept | fields))

    def rerouted(self, **fields: Any) -> Self:
        return replace(self, routing=self.routing.model_copy(update=fields))

    def as_child(self) -> dict[str, Any]:
        """The fields of a step that starts this workflow."""
        return {
            "child": self.definition.name,
            "child_hash": self.definition.hash,
            "child_routing": None if self.routing == _DEFAULT_ROUTING else self.routing,
        }
