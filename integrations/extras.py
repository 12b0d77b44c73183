"""Tells someone who imports an integration which extra they have yet to install."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needing(extra: str, *modules: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (missing := (error.name or "").partition(".")[0]) not in modules:
            raise
        raise ModuleNotFoundError(
            f"This integration needs the extra {extra!r} ({missing} is missing). Install Reins "
            f'with it: pip install ".[{extra}]" in its folder, or "reins[{extra}] @ URL".',
            name=missing,
        ) from None
