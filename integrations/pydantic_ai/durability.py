"""The capability that makes an agent durable."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator, Mapping
from datetime import datetime
from typing import Any, Self

from pydantic_ai import (
    AbstractToolset,
    AgentRunResult,
    AgentStreamEvent,
    DeferredToolRequests,
    DeferredToolResults,
    PartDeltaEvent,
    PartStartEvent,
    RunContext,
    TextPart,
    TextPartDelta,
    ToolDenied,
    UserError,
)
from pydantic_ai import durable_exec as durable
from pydantic_ai.agent import AbstractAgent, EventStreamHandler
from pydantic_ai.capabilities import WrapRunHandler
from pydantic_ai.durable_exec._toolset import DurableMCPToolset
from pydantic_ai.durable_exec._utils import disable_threads
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.toolsets import DynamicToolset

from reins import Reins, current_run

from ..agent_steps import steps
from ..agent_steps.steps import Options
from . import operations
from .outside_answers import SignalWaiter

Toolset = AbstractToolset[Any]


class _Instance(str):
    """The id of an unregistered model. A step is in the same process, and can use it."""

    model: Model

    @classmethod
    def of(cls, model: Model) -> Self:
        # As plain text it must name no model, or one would be built with a client of its own.
        instance = cls(f"instance of {model.model_id}")
        instance.model = model
        return instance


class ReinsDurability(durable.BaseDurabilityCapability[Any]):
    """In a workflow written as code, each model request and each tool call becomes a step."""

    engine_spec = durable.DurabilityEngineSpec(
        engine_name="Reins",
        durable_unit_noun="step",
        durable_container_noun="workflow",
        codec=durable.JSON_CODEC,
        serialization_failure=lambda error: UserError(f"The result cannot be stored: {error}"),
        toolset_lifecycles={
            "function": "enter-always",
            "mcp": "enter-outside-durable",
            "dynamic": "enter-never",
        },
        tool_config_key=operations.OPTIONS_KEY,
        thread_wakeable_loop=False,
        _records_unit_failures=True,
    )
    _records_wrapper_toolset_leaves = True

    def __init__(
        self,
        app: Reins,
        *,
        stream: bool = False,
        model_options: Options | None = None,
        tool_options: Options | None = None,
        name: str | None = None,
        models: Mapping[str, Model] | None = None,
        event_stream_handler: EventStreamHandler[Any] | None = None,
    ) -> None:
        """With `stream`, `agent.run` streams too. The options are those of `run.options`."""
        super().__init__(models=models, event_stream_handler=event_stream_handler, name=name)
        steps.prepare(app)
        self._streams = stream
        self._model_options = steps.checked(model_options, "model_options")
        self._tool_options = steps.checked(tool_options, "tool_options")
        self._check_metering = steps.MeteringCheck()

    @property
    def in_durable_context(self) -> bool:
        return steps.is_durable()

    def get_durable_operation_backend(self) -> operations.Backend:
        return operations.Backend(self.name, self._model_options, self._tool_options)

    def get_default_run_id(self) -> str | None:
        return str(run.uuid()) if (run := current_run()) else None

    def get_default_conversation_id(self, run_id: str) -> str | None:
        return durable.conversation_id_from_run_id(run_id) if current_run() else None

    def get_run_clock(self) -> Callable[[], datetime] | None:
        return run.now if (run := current_run()) else None

    def external_event_waiter(self) -> SignalWaiter | None:
        return SignalWaiter(run, self.name) if (run := current_run()) else None

    async def wrap_run(
        self, ctx: RunContext[Any], *, handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        if not (run := current_run()):
            return await super().wrap_run(ctx, handler=handler)
        with disable_threads(), durable.replay_scope(is_replaying=lambda: run.is_replaying):
            return await super().wrap_run(ctx, handler=handler)

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if self.in_durable_context:
            for model in _answering(request_context.model):
                client = getattr(model, "client", None)
                self._check_metering(self.name, model.model_name, client)
                if steps.is_metered(client):
                    _keep_on_http(request_context, model)
        return await super().prepare_model_request(ctx, request_context)

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        if not ((run := current_run()) and (calls := requests.approvals)):
            return None
        verdicts = await asyncio.gather(
            *(
                steps.ask(run, self.name, c.tool_name, c.tool_call_id, c.args_as_dict())
                for c in calls
            )
        )
        return requests.build_results(
            approvals={
                call.tool_call_id: is_approved or (ToolDenied(reason) if reason else ToolDenied())
                for call, (is_approved, reason) in zip(calls, verdicts, strict=True)
            }
        )

    def get_wrapper_toolset(self, toolset: Toolset) -> Toolset | None:
        """Toolsets are wrapped as a run begins, so they need no id and can be given to the run."""
        return toolset.visit_and_replace(self._in_steps) if self.in_durable_context else None

    def _in_steps(self, toolset: Toolset) -> Toolset:
        wrapped = self._wrap_leaf_toolset(toolset)
        if isinstance(wrapped, DurableMCPToolset) and toolset.id is None:
            raise UserError("In a Reins workflow, an MCP toolset needs an id: MCPToolset(id=...).")
        if wrapped is None and not type(toolset).__module__.startswith("pydantic_ai."):
            return self._in_steps(DynamicToolset(lambda ctx: toolset, id=toolset.id))
        return wrapped or toolset

    def _wrap_and_register_leaf(self, ts: Toolset) -> Toolset:
        return ts

    def _bind_models(self, agent: AbstractAgent[Any, Any]) -> None:
        if agent.model is not None:  # Otherwise each run brings its own.
            super()._bind_models(agent)

    def _find_model_id(self, model: Model) -> str | None:
        try:
            return super()._find_model_id(model)
        except UserError:
            return _Instance.of(model)

    async def _resolve_model_for_request(
        self, model_id: str | None, run_context: RunContext[Any]
    ) -> Model:
        if isinstance(model_id, _Instance):
            return model_id.model
        return await super()._resolve_model_for_request(model_id, run_context)

    def _rolls_up_child_workflow_usage(self) -> bool:
        return True

    async def _replay_stable_token(self, ctx: RunContext[Any]) -> str | None:
        return run.uuid().hex if (run := current_run()) else None

    @property
    def has_wrap_run_event_stream(self) -> bool:
        return super().has_wrap_run_event_stream or (self._streams and current_run() is not None)

    def _model_stream_event_handler(self) -> EventStreamHandler[Any]:
        users_handler = super()._model_stream_event_handler()

        async def handler(ctx: RunContext[Any], events: AsyncIterable[AgentStreamEvent]) -> None:
            emitting = _emitting(events)
            if users_handler:
                await users_handler(ctx, emitting)
            async for _ in emitting:
                pass

        return handler


async def _emitting(events: AsyncIterable[AgentStreamEvent]) -> AsyncIterator[AgentStreamEvent]:
    async for event in events:
        match event:
            case (
                PartStartEvent(part=TextPart(content=text))
                | PartDeltaEvent(delta=TextPartDelta(content_delta=text))
            ):
                steps.emit(text)
        yield event


def _keep_on_http(request: ModelRequestContext, model: Model) -> None:
    """A WebSocket would go round the client. pydantic-ai falls back on HTTP in the same way."""
    given: Any = request.model_settings or {}
    if {**(model.settings or {}), **given}.get("openai_transport") == "websocket":
        request.model_settings = given | {"openai_transport": "http"}


def _answering(model: Model) -> Iterator[Model]:
    if isinstance(model, WrapperModel):
        yield from _answering(model.wrapped)
    elif isinstance(model, FallbackModel):
        for each in model.models:
            yield from _answering(each)
    else:
        yield model
