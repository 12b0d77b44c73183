"""`Reins`. Each of its bases holds one group of its calls."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, overload

from ..domain import arguments
from ..domain.cached import cached_property
from ..domain.definition import Definition
from ..domain.errors import ArgumentError
from .administering import Administering
from .blueprint import Blueprint
from .controlling import Controlling
from .copying import Copying
from .dispatching import Dispatching
from .event_stream import Streaming
from .options import CallOptions, defining
from .purging import Purging
from .querying import Querying
from .scheduling import Scheduling
from .signalling import Signalling
from .workflow import Workflow

if TYPE_CHECKING:
    from .aio import AsyncCalls

Function = TypeVar("Function", bound=Callable[..., Any])


class Reins(
    Dispatching,
    Signalling,
    Controlling,
    Copying,
    Querying,
    Streaming,
    Administering,
    Scheduling,
    Purging,
):
    """An app: its handlers and workflows, and the database that holds its runs."""

    @overload
    def step(
        self, function: Function, /, *, name: str | None = None, **options: Unpack[CallOptions]
    ) -> Function: ...

    @overload
    def step(
        self, /, *, name: str | None = None, **options: Unpack[CallOptions]
    ) -> Callable[[Function], Function]: ...

    def step(
        self, function: Any = None, /, *, name: str | None = None, **options: Unpack[CallOptions]
    ) -> Any:
        """Register a sync or async function as a handler, and leave it callable."""

        def register(function: Any) -> Any:
            with defining(
                f"@app.step on {arguments.shown(getattr(function, '__name__', function))}"
            ):
                return self._registry.add_handler(function, name, options)

        return register if function is None else register(function)

    def workflow(self, name: str) -> Workflow:
        """Begin a definition."""
        with defining("workflow()"):
            return Workflow(self, Blueprint(Definition(name=arguments.name(name, "The name"))))

    def register(self, workflow: Workflow) -> Workflow:
        """Have this app's workers publish the workflow, so that it can be dispatched by name."""
        with defining("register()"):
            if not isinstance(workflow, Workflow):
                raise ArgumentError(f"It needs a workflow, not {arguments.shown(workflow)}.")
            self._registry.add_workflow(workflow._blueprint)
        return workflow

    @cached_property
    def aio(self) -> "AsyncCalls":
        """The same calls, as coroutines that never block the loop."""
        from .aio import AsyncCalls  # Late, because it is built from this class.

        return AsyncCalls(self)
