"""Running an agent in a workflow, and every agent that it starts in turn."""

# ruff: noqa: A002 (the SDK names a parameter `input`)

import asyncio
import copy
import json
from typing import Any, Unpack

from agents import (
    Agent,
    RunConfig,
    Runner,
    RunResult,
    RunResultStreaming,
    RunState,
    ToolApprovalItem,
    TResponseInputItem,
    UserError,
)
from agents.run import AgentRunner, RunOptions, get_default_agent_runner, set_default_agent_runner

from reins import Reins, WorkflowRun, current_run

from ..agent_steps import steps
from ..agent_steps.steps import Options, Verdict
from .settings import Settings, current_settings
from .tools import DurableSession
from .twins import Twins

_AS_GIVEN = "_reins_config_as_given"


class ReinsRunner:
    """In a workflow written as code, each model request and each tool call becomes a step."""

    def __init__(
        self,
        app: Reins,
        *,
        stream: bool = False,
        model_options: Options | None = None,
        tool_options: Options | None = None,
    ) -> None:
        """With `stream`, text is emitted as it comes. The options are those of `run.options`."""
        steps.prepare(app)
        self._settings = Settings(
            stream,
            steps.checked(model_options, "model_options"),
            steps.checked(tool_options, "tool_options"),
        )

    async def run(
        self,
        starting_agent: Agent[Any],
        input: str | list[TResponseInputItem],
        **options: Unpack[RunOptions[Any]],
    ) -> RunResult:
        """As `Runner.run`, except that it waits for approvals and does not return them."""
        if isinstance(input, RunState):
            raise UserError("A durable run is not resumed from a RunState. Give it input items.")
        if not isinstance(default := get_default_agent_runner(), _Interceptor):
            set_default_agent_runner(_Interceptor(default))
        token = current_settings.set(self._settings)
        try:
            return await Runner.run(starting_agent, input, **options)
        finally:
            current_settings.reset(token)


class _Interceptor(AgentRunner):
    """Guardrails and agents as tools call `Runner` themselves. Other callers pass untouched."""

    def __init__(self, inner: AgentRunner) -> None:
        self._inner = inner

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        if not (twins := _prepare(starting_agent, input, options)):
            return await self._inner.run(starting_agent, input, **options)
        twin = twins.of(starting_agent)
        result = await self._inner.run(twin, input, **options)
        while result.interruptions and (run := current_run()):
            state = await _decided(run, result)
            options["context"] = None  # The state has it, with the decisions.
            result = await self._inner.run(twin, state, **options)
        vars(result)["_last_agent"] = twins.original(result.last_agent)
        return result

    def run_sync(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        twins = _prepare(starting_agent, input, options)
        agent = twins.of(starting_agent) if twins else starting_agent
        return self._inner.run_sync(agent, input, **options)

    def run_streamed(
        self, starting_agent: Agent[Any], input: Any, **options: Any
    ) -> RunResultStreaming:
        twins = _prepare(starting_agent, input, options)
        agent = twins.of(starting_agent) if twins else starting_agent
        return self._inner.run_streamed(agent, input, **options)


def _prepare(agent: Agent[Any], given: object, options: dict[str, Any]) -> Twins | None:
    """For a run that is to be durable, this also changes its options."""
    if not ((settings := current_settings.get()) and steps.is_durable()):
        return None
    if (session := options.get("session")) is not None:
        options["session"] = DurableSession(session, agent.name)
    config = options.get("run_config") or {}
    config = RunConfig(**config) if isinstance(config, dict) else getattr(config, _AS_GIVEN, config)
    options["run_config"] = changed = copy.copy(config)
    changed.model = None  # Each twin has it, in a wrapper.
    changed.tracing_disabled |= bool((run := current_run()) and run.is_replaying)
    setattr(changed, _AS_GIVEN, config)  # An agent as a tool inherits the changed one.
    return None if isinstance(given, RunState) else Twins(config, settings)


async def _decided(run: WorkflowRun, result: RunResult) -> RunState[Any]:
    state, items = result.to_state(), result.interruptions
    verdicts = await asyncio.gather(*(_ask(run, item) for item in items))
    for item, (is_approved, reason) in zip(items, verdicts, strict=True):
        if is_approved:
            state.approve(item)
        else:
            state.reject(item, rejection_message=reason)
    return state


async def _ask(run: WorkflowRun, item: ToolApprovalItem) -> Verdict:
    try:
        arguments = json.loads(item.arguments or "{}")
    except ValueError:
        arguments = item.arguments
    tool = item.qualified_name or item.name or ""
    return await steps.ask(run, item.agent.name, tool, item.call_id or "", arguments)
