"""The base of everything that is stored as data: definitions and events."""

from pydantic import BaseModel, ConfigDict


class Frozen(BaseModel):
    # No `defer_build`: pydantic builds under a lock, and a `fork()` meanwhile would hang the child.
    model_config = ConfigDict(frozen=True, extra="forbid")
