"""What a `ReinsRunner` was made with."""

from contextvars import ContextVar
from dataclasses import dataclass, field

from ..agent_steps.steps import MeteringCheck, Options


@dataclass(frozen=True)
class Settings:
    stream: bool
    model_options: Options
    tool_options: Options
    check_metering: MeteringCheck = field(default_factory=MeteringCheck)


current_settings: ContextVar[Settings | None] = ContextVar("reins_agents", default=None)
"""Set under `ReinsRunner.run`, so that the agents which that one starts are durable too."""
