"""The base of everything that is stored as data: definitions and events."""

from pydantic import BaseModel, ConfigDict


class Frozen(BaseModel):
    # Most processes use a few of these models, so each is compiled when first needed.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
