"""What a handler emits and notes while it works."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from ...domain.errors import ReinsError
from ...domain.values import codec, sizes
from ...infrastructure.chunks.writer import ChunkWriter, Emitter, Then

_MAX_EMITTED_BYTES = 16 * sizes.MIB


class Output(ABC):
    """It checks each value in the handler's own thread, so that a refusal is raised there."""

    _emitted_bytes = 0

    def emit(self, value: object) -> None:
        encoded = codec.cbor_item(value, "The emitted value")
        size = self._emitted_bytes + len(encoded)
        sizes.check_size(size, "With this value, what the attempt has emitted", _MAX_EMITTED_BYTES)
        self._emitted_bytes = size
        self._keep_chunk(encoded)

    def checkpoint(self, value: object) -> None:
        self._keep_checkpoint(codec.cbor_item(value, "The checkpoint"))

    async def flush(self) -> None:  # noqa: B027 (most outputs keep nothing back)
        pass

    @abstractmethod
    def last_checkpoint(self) -> Any: ...

    @abstractmethod
    def _keep_chunk(self, encoded: bytes) -> None: ...

    @abstractmethod
    def _keep_checkpoint(self, encoded: bytes) -> None: ...


class StoredOutput(Output):
    def __init__(self, writer: ChunkWriter, emitter: Emitter) -> None:
        self._writer = writer
        self._emitter = emitter

    def last_checkpoint(self) -> Any:
        return self._writer.earlier_checkpoint(self._emitter)

    async def flush(self) -> None:
        stored = Future[ReinsError | None]()
        stored.set_running_or_notify_cancel()
        self._writer.flush(self._emitter, stored.set_result)
        if loss := await asyncio.wrap_future(stored):
            raise loss

    def end(self, then: Then, *, has_succeeded: bool) -> None:
        self._writer.end(self._emitter, then, has_succeeded=has_succeeded)

    def _keep_chunk(self, encoded: bytes) -> None:
        self._writer.emit(self._emitter, encoded)

    def _keep_checkpoint(self, encoded: bytes) -> None:
        self._writer.checkpoint(self._emitter, encoded)


class LocalOutput(Output):
    """For a handler that is called alone. The callbacks get values as a reader would."""

    def __init__(
        self,
        last_checkpoint: object = None,
        on_emit: Callable[[Any], object] | None = None,
        on_checkpoint: Callable[[Any], object] | None = None,
    ) -> None:
        self._last_checkpoint = codec.decode(codec.cbor_item(last_checkpoint, "last_checkpoint"))
        self._on_emit = on_emit
        self._on_checkpoint = on_checkpoint

    def last_checkpoint(self) -> Any:
        return self._last_checkpoint

    def _keep_chunk(self, encoded: bytes) -> None:
        if self._on_emit:
            self._on_emit(codec.decode(encoded))

    def _keep_checkpoint(self, encoded: bytes) -> None:
        if self._on_checkpoint:
            self._on_checkpoint(codec.decode(encoded))
