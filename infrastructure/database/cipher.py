"""Optional encryption of a database's bodies, and its record of which keys they need.

A body does not name its key. Instead a key goes on record before it seals anything, and a process
must have every key on record. `reins rekey` retires the others, and takes them off the record once
they open nothing. A process seals with its first key that has not been retired, and the
database refuses a write whose key was retired on its way, however long that took.
"""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from ...domain.errors import DatabaseError
from .keys import KEY_VARIABLE, SEALED, Key

Result = TypeVar("Result")

TRUSTED_SECONDS = 1.0
"""For how long a process seals without reading the record again."""

_RETIRED = "retired:"
_HOW = f"Give it as Reins(encryption_key=), or in ${KEY_VARIABLE}."


class Locked(bytes):
    """A body that none of the keys opens, while the database needs another."""

    reason: str


class KeyRetiredError(DatabaseError):
    """Nothing was stored, since `reins rekey` has retired the key that sealed it."""


class KeyRecord(NamedTuple):
    checks: tuple[str, ...]
    """One for each key that some body may need."""
    retired: tuple[str, ...]
    """The fingerprints of the keys that may seal no more."""

    @property
    def text(self) -> str:
        return ",".join([*self.checks, *(_RETIRED + each for each in self.retired)])

    def has(self, key: Key) -> bool:
        return any(map(key.passes, self.checks))

    def adding(self, key: Key) -> "KeyRecord":
        return self if self.has(key) else self._replace(checks=(*self.checks, key.check()))


def _parsed(text: str | None) -> KeyRecord:
    entries = text.split(",") if text else []
    return KeyRecord(
        tuple(each for each in entries if not each.startswith(_RETIRED)),
        tuple(each.removeprefix(_RETIRED) for each in entries if each.startswith(_RETIRED)),
    )


class Cipher:
    def __init__(self, keys: Sequence[Key], location: str, fetch: Callable[..., list[Any]]) -> None:
        """`fetch` runs a named statement."""
        self.keys = keys
        self.is_on = bool(keys)
        self.refusal: DatabaseError | None = None
        """Set while the database is known to need a key that this process lacks."""
        self._location = location
        self._fetch = fetch
        self._sealing: tuple[Key, float] | None = None

    def key(self) -> Key:
        """The one to seal with, by a record that is at most `TRUSTED_SECONDS` old."""
        if not (sealing := self._sealing) or time.monotonic() >= sealing[1]:
            until = time.monotonic() + TRUSTED_SECONDS
            sealing = self._sealing = self._choose(), until
        return sealing[0]

    def sealing(self, write: Callable[[Key], Result]) -> Result:
        while True:
            try:
                return write(self.key())
            except KeyRetiredError:
                self._sealing = None

    def opened(self, rows: list[Any]) -> list[Any]:
        return [tuple(map(self._open, row)) for row in rows] if self.is_on else rows

    def record(self) -> KeyRecord:
        return _parsed(self._fetch("key_check")[0][0])

    def change_record(self, change: Callable[[KeyRecord], KeyRecord]) -> KeyRecord:
        while (wanted := change(found := self.record())) != found:
            if self._fetch("set_key_check", found=found.text, wanted=wanted.text):
                break
        return wanted

    def require_keys(self, record: KeyRecord | None = None) -> None:
        if refusal := self._refusal_by(record or self.record()):
            raise refusal

    def through(self, fetch: Callable[..., list[Any]]) -> "Cipher":
        """One that reads and changes the record on a given connection."""
        return Cipher(self.keys, self._location, fetch)

    def _choose(self) -> Key:
        """One that lacks a key may go on with its own, so that work in flight can end."""

        def usable(record: KeyRecord) -> Key:
            refusal = self._refusal_by(record)
            key = next((key for key in self.keys if key.fingerprint not in record.retired), None)
            if key is None or (refusal and not record.has(key)):
                raise refusal or DatabaseError(f"{self._location} has retired every key given.")
            return key

        return usable(self.change_record(lambda record: record.adding(usable(record))))

    def _open(self, value: Any) -> Any:
        if type(value) is not bytes or not value.startswith(SEALED):
            return value
        for key in self.keys:
            if (body := key.open(value)) is not None:
                return body
        if refusal := self._refusal_by(self.record()):
            value = Locked(value)
            value.reason = str(refusal).removesuffix(".")
        return value  # Locked or damaged, its reader will report it of that one run.

    def _refusal_by(self, record: KeyRecord) -> DatabaseError | None:
        lacking = [each for each in record.checks if not any(key.passes(each) for key in self.keys)]
        if not lacking:
            self.refusal = None
            return None
        if not self.is_on:
            return DatabaseError(f"{self._location} is encrypted, and no key was given. {_HOW}")
        given = "this one" if len(self.keys) == 1 else "these"
        if len(record.checks) > 1:
            cause = (
                f"is encrypted with {len(record.checks)} keys, and needs another key than {given}. "
                "Until `reins rekey` has ended, give them all, the new one first: as "
                f"Reins(encryption_key=[new, old]), or in ${KEY_VARIABLE} with commas between."
            )
        else:
            is_retired = any(key.fingerprint in record.retired for key in self.keys)
            since = ", since `reins rekey` replaced it" * is_retired
            cause = f"is encrypted with another key than {given}{since}. {_HOW}"
        self.refusal = DatabaseError(f"{self._location} {cause}")
        return self.refusal
