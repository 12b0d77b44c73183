"""Optional encryption of the bodies of events, snapshots and inbox commands, with AES-GCM."""

import base64
import os
from typing import Any

from eventsourcing.utils import Environment

from ...domain.errors import ArgumentError, DatabaseError

KEY_VARIABLE = "REINS_ENCRYPTION_KEY"

SEALED = b"\0"  # A plain body is a CBOR array, so a database can hold both kinds.
_HOW = f"Give it as Reins(encryption_key=), or in ${KEY_VARIABLE}."


class Cipher:
    def __init__(self, key: str | None) -> None:
        key = os.environ.get(KEY_VARIABLE) or None if key is None else key
        self.is_on = key is not None
        if key is None:
            return
        try:
            from eventsourcing.cryptography import AESCipher

            self._cipher = AESCipher(Environment(env={AESCipher.CIPHER_KEY: key}))
        except ImportError:
            raise ArgumentError(
                'Encryption needs an extra. In the folder of Reins, run: pip install ".[crypto]"'
            ) from None
        except (ValueError, TypeError, OSError, AttributeError):
            raise ArgumentError(
                "The encryption key must be 16, 24 or 32 bytes in base64, "
                "such as `openssl rand -base64 32` makes."
            ) from None

    def seal(self, body: bytes) -> bytes:
        return SEALED + self._cipher.encrypt(body) if self.is_on else body

    def opened(self, rows: list[Any]) -> list[Any]:
        return [tuple(map(self._open, row)) for row in rows] if self.is_on else rows

    def check(self) -> str:
        """Text that only this key can open."""
        return base64.b64encode(self.seal(b"reins")).decode()

    def require_match(self, check: str, location: str) -> None:
        if not self.is_on:
            raise DatabaseError(f"{location} is encrypted, and no key was given. {_HOW}")
        if self._open(base64.b64decode(check)) != b"reins":
            raise DatabaseError(f"{location} is encrypted with another key than this one. {_HOW}")

    def _open(self, value: Any) -> Any:
        if type(value) is not bytes or not value.startswith(SEALED):
            return value
        try:
            return self._cipher.decrypt(value[1:])
        except ValueError:
            return value  # It is damaged, which its reader will report of that one run.
