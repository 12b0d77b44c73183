"""The builder. Every call returns a new workflow, so one can be shared between threads."""

import inspect
from dataclasses import replace
from typing import Self, Unpack

from ..domain.errors import ArgumentError
from .dispatch_requests import DispatchOptions
from .registry import Function
from .source_digest import source_digest
from .workflow_options import builder_call
from .workflow_steps import WorkflowSteps


class Workflow(WorkflowSteps):
    """A definition, and how its runs are dispatched. Make one with `app.workflow(name)`."""

    __slots__ = ()

    @property
    def name(self) -> str:
        return self._blueprint.definition.name

    @property
    def definition_hash(self) -> str:
        """The SHA-256 of the name, version, limits and steps."""
        return self._blueprint.definition.hash

    def dispatch(self, state: object = None, **options: Unpack[DispatchOptions]) -> str:
        """Start a run, and return its id once it is durable."""
        return self._app.dispatch(self, state, **options)

    @builder_call
    def as_code(self, function: Function) -> Self:
        """Register `async def function(run, state)` as this workflow's steps."""
        if self._blueprint.definition.steps or self._blueprint.function:
            raise ArgumentError("The workflow already has its steps.")
        if not inspect.iscoroutinefunction(function) or not _takes_two(function):
            raise ArgumentError("It needs a function such as: async def agent(run, state).")
        blueprint = self._blueprint.redefined(code=source_digest(function))
        blueprint = replace(blueprint, function=function)
        self._app._registry.add_workflow(blueprint)
        return self._with(blueprint)

    def __repr__(self) -> str:
        version = self._blueprint.definition.version
        return f"<Workflow {self.name!r}{f' {version!r}' if version else ''}>"


def _takes_two(function: Function) -> bool:
    try:
        inspect.signature(function).bind("run", "state")
    except TypeError:
        return False
    return True
