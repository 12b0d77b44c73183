"""All that a builder has been told."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field, replace
from typing import Any, Self

from ...domain import arguments
from ...domain.definitions.definition import Definition
from ...domain.definitions.routing import Routing
from ...domain.definitions.steps.base import Step
from ...domain.errors import ArgumentError
from ...domain.values.state import END

Function = Callable[[Any, Any], Coroutine[Any, Any, Any]]

_DEFAULT_ROUTING = Routing()


@dataclass(frozen=True, slots=True)
class Blueprint:
    definition: Definition
    routing: Routing = _DEFAULT_ROUTING
    idempotency_key: str | None = None
    is_strict: bool = False
    children: tuple["Blueprint", ...] = ()
    """The workflows that its steps pin by hash, which must be recorded with it."""
    step_names: dict[str, int] = field(default_factory=dict)
    """Each name in use, with the last number that was added to it."""
    function: Function | None = None

    def redefined(self, **fields: Any) -> Self:
        # Not `model_copy`, which would carry the cached hash over.
        kept = {name: getattr(self.definition, name) for name in Definition.model_fields}
        return replace(self, definition=Definition.model_construct(**kept | fields))

    def extended(self, step: Step, name: str | None, child: object = None) -> Self:
        """With one more step. Unless it is given a name, its own is numbered to make it unique."""
        if self.function:
            raise ArgumentError("A workflow written as code takes its steps from its function.")
        names = self.step_names.copy()
        if name is None:
            name = stem = step.name
            while name in names:
                names[stem] += 1
                name = f"{stem}_{names[stem]}"
        elif (name := arguments.name(name, "name")) in names:
            raise ArgumentError(f"There is already a step named {name!r}.")
        if name == END:
            raise ArgumentError(f"The name {END!r} is END, which finishes the run.")
        names[name] = 1
        steps = (*self.definition.steps, step.model_copy(update={"name": name}))
        children = (*self.children, child) if isinstance(child, Blueprint) else self.children
        return replace(self.redefined(steps=steps), step_names=names, children=children)

    def rerouted(self, **fields: Any) -> Self:
        return replace(self, routing=self.routing.model_copy(update=fields))

    def as_child(self) -> dict[str, Any]:
        """The fields of a step that starts this workflow."""
        return {
            "child": self.definition.name,
            "child_hash": self.definition.hash,
            "child_routing": None if self.routing == _DEFAULT_ROUTING else self.routing,
        }
