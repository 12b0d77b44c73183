"""Tools, MCP servers and sessions whose calls are steps."""

import copy
import functools
from collections.abc import Awaitable, Callable
from typing import Any

from agents import (
    Agent,
    ApplyPatchTool,
    ComputerTool,
    CustomTool,
    FunctionTool,
    LocalShellTool,
    ShellTool,
    Tool,
    UserError,
)
from agents.memory.session import _session_accepts_wrapper
from agents.tool import resolve_function_tool_failure_error_function
from mcp import types as mcp

from ..agent_steps import lost_changes
from ..agent_steps.steps import Call
from . import outputs
from .models import is_final
from .settings import Settings, current_settings
from .traces import traced

Invoke = Callable[[Any, str], Awaitable[Any]]


def durable_tool(tool: Tool, agent: Agent[Any], settings: Settings) -> Tool:
    if isinstance(tool, ApplyPatchTool | ComputerTool | CustomTool | LocalShellTool) or (
        isinstance(tool, ShellTool) and tool.executor
    ):
        raise UserError(
            f"The {type(tool).__name__} of {agent.name!r} would run again on every replay. "
            "In a Reins workflow, offer what it does as a function tool."
        )
    if not isinstance(tool, FunctionTool) or getattr(tool, "_is_agent_tool", False):
        return tool  # The provider runs it, or it is an agent, whose own calls become steps.
    twin = copy.copy(tool)
    # The step goes inside the SDK's wrapper, which would tell the model of a budget's refusal.
    is_wrapped = hasattr(twin.on_invoke_tool, "_invoke_tool_impl")
    owner, name = (
        (twin.on_invoke_tool, "_invoke_tool_impl") if is_wrapped else (twin, "on_invoke_tool")
    )
    setattr(owner, name, _as_step(getattr(owner, name), twin, agent, settings, is_wrapped))
    return twin


def _as_step(
    invoke: Invoke, tool: FunctionTool, agent: Agent[Any], settings: Settings, is_wrapped: bool
) -> Invoke:
    is_for_the_model = is_wrapped and resolve_function_tool_failure_error_function(tool) is not None
    has_schema = getattr(tool, "output_json_schema", None) is not None
    name, final_type = f"{agent.name}.tool.{tool.qualified_name}", outputs.final_type(agent)

    @functools.wraps(invoke)
    async def call(ctx: Any, arguments: str) -> Any:
        @traced
        async def body() -> Any:
            current_settings.set(settings)
            with lost_changes.watched(name, "context", ctx.context):
                output = await invoke(ctx, arguments)
            return outputs.stored(output, final_type, has_schema=has_schema)

        def given() -> object:
            return getattr(ctx, "tool_call_id", None), arguments, ctx.turn_input

        final = _always if is_for_the_model else is_final
        data = await Call(name, body, final, settings.tool_options, True, given).result()
        return outputs.restored(data, final_type)

    return call


def _always(error: Exception) -> bool:
    """The SDK tells the model of the error, and the model decides whether to try again."""
    return True


class DurableServer:
    """An MCP server that is connected on the worker's event loop, as in the app's `lifespan`."""

    def __init__(self, server: Any, agent: str, settings: Settings) -> None:
        self._server = server
        self._agent = agent
        self._options = settings.tool_options

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_server"), name)

    async def list_tools(self, *args: Any, **kwargs: Any) -> list[mcp.Tool]:
        async def body() -> Any:
            return [*map(_dumped, await self._server.list_tools(*args, **kwargs))]

        call = Call(f"{self._agent}.list_tools", body, is_final, self._options)
        return [*map(mcp.Tool.model_validate, await call.result())]

    async def call_tool(self, tool_name: str, *args: Any, **kwargs: Any) -> mcp.CallToolResult:
        async def body() -> Any:
            return _dumped(await self._server.call_tool(tool_name, *args, **kwargs))

        name = f"{self._agent}.tool.{tool_name}"
        call = Call(name, body, is_final, self._options, given=lambda: args)
        return mcp.CallToolResult.model_validate(await call.result())


def _dumped(model: Any) -> Any:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


class DurableSession:
    """The SDK's memory of a conversation, which lies outside the run."""

    def __init__(self, session: Any, agent: str) -> None:
        try:
            self.session_id = session.session_id
        except ValueError:  # It would be made on first use, and a replay would make another.
            raise UserError(
                "In a Reins workflow, a session must have its id from the start. Create the "
                "conversation in a step, and give the session conversation_id=."
            ) from None
        self.session_settings = getattr(session, "session_settings", None)
        self._session = session
        self._agent = agent

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The SDK asks `isinstance` which fields of an item a session can take."""
        return type(self._session)

    async def get_items(self, limit: int | None = None, *, wrapper: object = None) -> Any:
        return await self._call("get_items", wrapper, limit)

    async def add_items(self, items: list[Any], *, wrapper: object = None) -> None:
        await self._call("add_items", wrapper, list(items))

    async def pop_item(self, *, wrapper: object = None) -> Any:
        return await self._call("pop_item", wrapper)

    async def clear_session(self, *, wrapper: object = None) -> None:
        await self._call("clear_session", wrapper)

    async def _call(self, method: str, wrapper: object, *args: object) -> Any:
        """`wrapper` has the run's context, by which a session may keep its users apart."""
        given = {"wrapper": wrapper} if _session_accepts_wrapper(self._session) else {}
        body = functools.partial(getattr(self._session, method), *args, **given)
        name = f"{self._agent}.session.{method}"
        return await Call(name, body, is_final, given=lambda: (self.session_id, args)).result()
