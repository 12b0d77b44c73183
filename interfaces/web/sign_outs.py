"""The cookies that have been signed out. They are in the database, so every server knows them."""

from ...application.runtime import Runtime
from ...domain.commands import settings
from ...domain.events.settings import SignedOut
from ...domain.values import ids


class SignOuts:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._unstored: set[str] = set()

    def add(self, cookie: str) -> None:
        """A server that cannot write says so, and still refuses the cookie itself."""
        self._unstored.add(stream_id := _stream_id(cookie))
        self._runtime.store.change_setting(stream_id, settings.sign_out)
        self._unstored.discard(stream_id)

    def has(self, cookie: str) -> bool:
        stream_id = _stream_id(cookie)
        return stream_id in self._unstored or bool(self._runtime.store.latest(stream_id, SignedOut))


def _stream_id(cookie: str) -> str:
    return ids.stream_id("signed_out", cookie)
