"""The encryption keys that a process was given. Each encrypts with AES-GCM."""

import base64
import os
from collections.abc import Sequence
from hashlib import blake2b

from eventsourcing.utils import Environment

from ...domain.errors import ArgumentError, needs_extra

KEY_VARIABLE = "REINS_ENCRYPTION_KEY"
SEALED = b"\0"  # A plain body is a CBOR array, so a database can hold both kinds.

GivenKeys = str | Sequence[str] | None

_FORM = "16, 24 or 32 bytes in base64, such as `openssl rand -base64 32` makes"


class Key:
    def __init__(self, text: str, what: str) -> None:
        try:
            from eventsourcing.cryptography import AESCipher

            self._aes = AESCipher(Environment(env={AESCipher.CIPHER_KEY: text}))
        except ImportError as error:
            raise ArgumentError(needs_extra("Encryption", "crypto", error.name)) from None
        except (ValueError, TypeError, OSError, AttributeError):
            raise ArgumentError(f"{what} must be {_FORM}.") from None
        self.fingerprint = blake2b(self._aes.key, digest_size=12, person=b"reins").hexdigest()

    def seal(self, body: bytes) -> bytes:
        return SEALED + self._aes.encrypt(body)

    def open(self, sealed: bytes) -> bytes | None:
        try:
            return self._aes.decrypt(sealed[1:])
        except ValueError:
            return None

    def check(self) -> str:
        """Text that only this key can open."""
        return base64.b64encode(self.seal(b"reins")).decode()

    def passes(self, check: str) -> bool:
        return self.open(base64.b64decode(check)) == b"reins"


def read(given: GivenKeys) -> tuple[Key, ...]:
    if given is None and not (given := os.environ.get(KEY_VARIABLE)):
        return ()
    texts = given.split(",") if isinstance(given, str) else given
    if not isinstance(texts, list | tuple) or not texts:
        raise ArgumentError(f"The encryption key must be {_FORM}, or a list of such keys.")
    if len(texts) == 1:
        return (Key(texts[0], "The encryption key"),)
    return tuple(
        Key(text, f"Encryption key {n} of {len(texts)}") for n, text in enumerate(texts, 1)
    )
