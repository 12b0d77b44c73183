"""Each operation that pydantic-ai wants recorded, as a step."""

import math
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, is_dataclass, replace
from functools import partial
from typing import Any, Literal

from pydantic import BaseModel
from pydantic_ai import ModelHTTPError, ModelResponse, ModelRetry, RunContext, TextPart, ToolReturn
from pydantic_ai import durable_exec as durable
from pydantic_ai.durable_exec._toolset import record_child_workflow_usage
from pydantic_ai.exceptions import RetryModelRequest
from pydantic_ai.messages import ModelMessage, is_multi_modal_content, tool_return_ta

from reins import current_context

from ..agent_steps import lost_changes, steps
from ..agent_steps.steps import Call, Options

Operation = durable.DurableOperation[Any, Any, Any]

OPTIONS_KEY = "reins"
"""Under this key, a tool's metadata has the options of its steps."""

_IS_TUPLE = "reins.is_tuple"
"""Marks a stored result. A model is given a list item by item, and any other array in one piece."""


def is_final(error: Exception) -> bool:
    if isinstance(error, ModelHTTPError):
        return steps.is_rejection(error.status_code)
    return durable.is_non_retryable(error) or isinstance(error, ModelRetry | RetryModelRequest)


class _Apart:
    """Tells pydantic-ai that steps do not share the workflow's event loop, or its connections."""

    def dump(self, params: Any) -> Any:
        return params

    def load(self, payload: Any, *, runtime: object) -> Any:
        return payload


class _Transports(durable.ParameterTransports):
    def dynamic_get_tools(self, toolset: object) -> _Apart:
        return _Apart()


@dataclass
class Backend(durable.DurableOperationBackend[Options]):
    agent: str
    model_options: Options
    tool_options: Options

    parameter_transports = _Transports()

    def bind(self, operation: Operation) -> "_Bound":
        return _Bound(self, operation)

    def config_for_tool(
        self, operation: Operation, *, tool: Any, tool_name: str
    ) -> Options | Literal[False]:
        own = (tool.tool_def.metadata or {}).get(OPTIONS_KEY) if tool else None
        return {**self.tool_options, **steps.checked(own, f"The metadata of {tool_name!r}")}

    def registrations(self) -> Sequence[Any]:
        return ()

    def execution_attempt(self) -> int:
        ctx = current_context()
        return ctx.attempt if ctx else 1


class _Bound:
    def __init__(self, backend: Backend, operation: Operation) -> None:
        self._backend = backend
        self.operation = operation

    async def __call__(self, params: Any, *, config: Any = None) -> Any:
        backend, operation = self._backend, self.operation
        name = f"{backend.agent}.{_name(operation.operation_id, params)}"
        is_tool = isinstance(operation.operation_id, durable.ToolsetCallToolId)
        is_request = isinstance(operation.operation_id, durable.ModelRequestId)
        if is_request:  # A worker that drops the run unwinds the agent, which edits this list.
            params = replace(params, messages=list(params.messages))

        async def body() -> Any:
            with durable.durable_unit_scope():
                result = await (self._call_tool if is_tool else operation.handler)(params)
            if is_request and not operation.operation_id.streaming:  # type: ignore[union-attr]
                _emit_whole(result)
            stored: Any = operation.result_codec.dump(result)
            is_tuple = is_tool and isinstance(getattr(*_place(result), None), tuple)
            return stored | {_IS_TUPLE: True} if is_tuple else stored

        options = backend.model_options if operation.config_role == "model" else config
        given = partial(_given, params) if is_tool or is_request else None
        stored = await Call(name, body, is_final, options, is_tool, given).result()
        result = operation.result_codec.load(stored)
        if is_tool and _IS_TUPLE in stored:
            setattr(*_place(result), tuple(getattr(*_place(result))))
        return result

    async def _call_tool(self, params: Any) -> Any:
        """What an agent inside the tool uses goes into the result, so that a replay counts it."""
        ctx: RunContext[Any] = replace(params.ctx, usage=copy(params.ctx.usage))
        call = self.operation.handler(replace(params, ctx=ctx))
        with lost_changes.watched(f"{self._backend.agent}.tool.{params.name}", "deps", ctx.deps):
            recorded = await record_child_workflow_usage(ctx, call)
        if hasattr(recorded, "result"):
            recorded.result = _as_the_model_reads_it(recorded.result)
        return recorded


def _place(recorded: Any) -> tuple[object, str]:
    """The object and the attribute that hold what a tool returned."""
    result = getattr(recorded, "result", None)
    return (result, "return_value") if isinstance(result, ToolReturn) else (recorded, "result")


def _as_the_model_reads_it(result: Any) -> Any:
    """Storing a result would turn these into other JSON than a request has for them."""
    if isinstance(result, ToolReturn):
        return replace(result, return_value=_as_the_model_reads_it(result.return_value))
    if isinstance(result, float) and not math.isfinite(result):
        return "null"  # Stored, it would be None, for which the model is given no text at all.
    read = _as_in_a_request(result)
    return tuple(read) if isinstance(read, list) and not isinstance(result, list) else read


def _as_in_a_request(value: Any) -> Any:
    """Bytes are in base64 there, and fields have their aliases. A file stays a file."""
    if isinstance(value, dict):
        return {key: _as_in_a_request(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple | set | frozenset | deque):
        return [*map(_as_in_a_request, value)]
    can_differ = isinstance(value, bytes | BaseModel) or is_dataclass(value)
    if can_differ and not is_multi_modal_content(value):
        with suppress(ValueError):  # Storing it then fails, and says why.
            return tool_return_ta.dump_python(value, mode="json", by_alias=True)
    return value


def _emit_whole(response: ModelResponse) -> None:
    for part in response.parts:
        if isinstance(part, TextPart):
            steps.emit(part.content)


def _name(operation: durable.DurableOperationId, params: Any) -> str:
    """Histories hold these names, so none can change."""
    match operation:
        case durable.ModelRequestId():
            return "model"
        case durable.ToolsetCallToolId():
            return f"tool.{params.name}"
        case durable.ToolsetValidateToolArgumentsId():
            return f"validate.{params.name}"
        case durable.CapabilityOperationId():
            return f"capability.{operation.capability_id}.{operation.operation}"
        case _:
            return _OTHER_NAMES.get(type(operation), type(operation).__name__)


_OTHER_NAMES: dict[type, str] = {
    durable.ToolsetGetToolsId: "list_tools",
    durable.ToolsetGetInstructionsId: "instructions",
    durable.EventStreamHandlerId: "event",
    durable.ModelCompactMessagesId: "compact",
    durable.ModelCountTokensId: "count_tokens",
    durable.ModelCancelSuspendedResponseId: "cancel_response",
}


def _given(params: Any) -> object:
    if isinstance(params, durable.ModelRequestParams):
        return params.model_id, params.attempt, _contents(params.messages)
    return params.ctx.tool_call_id, params.tool_args, _contents(params.ctx.messages)


def _contents(messages: list[ModelMessage]) -> object:
    """All but the times and ids that differ from one attempt to the next."""
    return [
        [getattr(message, "instructions", None)]
        + [getattr(part, "content", None) or getattr(part, "args", None) for part in message.parts]
        for message in messages
    ]
