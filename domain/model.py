"""The base of everything that is stored as data: definitions and events."""

from datetime import datetime
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict


class Frozen(BaseModel):
    # No `defer_build`: pydantic builds under a lock, and a `fork()` meanwhile would hang the child.
    model_config = ConfigDict(frozen=True, extra="forbid")


class Event(Frozen):
    """A class's name is its `type` and, with a prefix, its stored topic: never rename one."""

    TOPIC: ClassVar[str]

    originator_id: str
    originator_version: int
    timestamp: datetime

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.TOPIC = f"reins:{cls.__name__}"

    @property
    def type(self) -> str:
        return self.__class__.__name__

    @property
    def version(self) -> int:
        return self.originator_version
