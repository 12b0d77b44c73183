"""Tells someone who imports an integration which extra they have yet to install."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..domain.errors import needs_extra


@contextmanager
def needing(extra: str, *modules: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (missing := (error.name or "").partition(".")[0]) not in modules:
            raise
        advice = needs_extra("This integration", extra, missing)
        raise ModuleNotFoundError(advice, name=missing) from None
