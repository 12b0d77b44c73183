"""`asyncio.get_event_loop()` works on a script's main thread, and so on a handler's thread too."""

import asyncio
from typing import Any


class _LoopOnDemand(asyncio.SelectorEventLoop):
    """It becomes a plain loop when first used. A loop opens three files, and few are needed."""

    def __init__(self) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return getattr(self._opened(), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._opened(), name, value)

    def _opened(self) -> asyncio.AbstractEventLoop:
        object.__setattr__(self, "__class__", asyncio.SelectorEventLoop)
        asyncio.SelectorEventLoop.__init__(self)
        return self

    def is_closed(self) -> bool:
        return False

    def is_running(self) -> bool:
        return False

    def close(self) -> None:
        pass

    def __del__(self, *_: object) -> None:
        pass


class ThreadLoop:
    def __init__(self) -> None:
        self._loop = _LoopOnDemand()

    def provide(self) -> None:
        """An earlier handler may have closed the thread's loop, or unset it with `asyncio.run`."""
        try:
            is_usable = not asyncio.get_event_loop().is_closed()
        except RuntimeError:
            is_usable = False
        if not is_usable:
            self._loop = _LoopOnDemand() if self._loop.is_closed() else self._loop
            asyncio.set_event_loop(self._loop)

    def close(self) -> None:
        if not self._loop.is_running():  # A handler may have given it to a thread of its own.
            self._loop.close()
