"""Copies of the user's agents, for one run, whose models and tools are durable."""

import copy
from typing import Any

from agents import Agent, Handoff, ModelSettings, RunConfig
from agents.run_internal.turn_preparation import get_model, get_model_settings

from .models import DurableModel
from .settings import Settings
from .tools import DurableServer, durable_tool


class Twins:
    def __init__(self, config: RunConfig, settings: Settings) -> None:
        self._config = config
        self._settings = settings
        self._pairs: dict[int, tuple[Agent[Any], Agent[Any]]] = {}

    def of(self, agent: Agent[Any]) -> Agent[Any]:
        if id(agent) not in self._pairs:
            twin = self._copy(agent)
            self._pairs[id(agent)] = agent, twin  # First, since handoffs may lead back here.
            twin.handoffs = [*map(self._handoff, agent.handoffs)]
        return self._pairs[id(agent)][1]

    def original(self, twin: Agent[Any]) -> Agent[Any]:
        return next((agent for agent, each in self._pairs.values() if each is twin), twin)

    def _copy(self, agent: Agent[Any]) -> Agent[Any]:
        name, settings, model = agent.name, self._settings, get_model(agent, self._config)
        has_tools = bool(agent.tools or agent.handoffs or agent.mcp_servers)
        chosen = get_model_settings(agent, self._config, model, has_tools=has_tools)
        if settings.stream and chosen.include_usage is None:  # Without a stream, it always comes.
            chosen = chosen.resolve(ModelSettings(include_usage=True))
        return agent.clone(
            model=DurableModel(model, name, settings),
            model_settings=chosen,
            tools=[durable_tool(tool, agent, settings) for tool in agent.tools],
            mcp_servers=[DurableServer(server, name, settings) for server in agent.mcp_servers],
        )

    def _handoff(self, target: Agent[Any] | Handoff[Any, Any]) -> Agent[Any] | Handoff[Any, Any]:
        if isinstance(target, Agent):
            return self.of(target)

        async def invoke(ctx: Any, arguments: str) -> Agent[Any]:
            return self.of(await target.on_invoke_handoff(ctx, arguments))

        twin = copy.copy(target)
        twin.on_invoke_handoff = invoke
        return twin
