"""The SDK finds its trace in context variables, which a step does not inherit."""

from typing import Any

from agents.tracing.scope import Scope

from ..agent_steps.journal import Body


def traced(body: Body) -> Body:
    """The body, in the caller's trace. A disabled one keeps the step from starting another."""
    trace, span = Scope.get_current_trace(), Scope.get_current_span()

    async def in_the_trace() -> Any:
        Scope.set_current_trace(trace)
        Scope.set_current_span(span)
        return await body()

    return in_the_trace
