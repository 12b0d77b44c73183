"""What a signal's sender is given, to ask later what became of it.

A receipt's id names its addressee, which is a run or a session, and a token among that addressee's
signals. A signal with an idempotency key has a token that follows from the key.
"""

import re
from dataclasses import dataclass
from hashlib import blake2b
from typing import Self

from ..arguments import shown
from ..errors import UnknownReceiptError

NONCE_BITS = 32

TOKEN = re.compile(r"[0-9a-f]{16}")
_ID = re.compile(rf"([0-9a-f]{{8}}(?:-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}})\.({TOKEN.pattern})")


@dataclass(frozen=True, slots=True)
class Receipt:
    """For one signal. `run_id` is the run that it was first given to."""

    id: str
    run_id: str

    def __str__(self) -> str:
        return self.id


@dataclass(frozen=True, slots=True)
class ReceiptId:
    addressee: str
    token: str

    @classmethod
    def of(cls, given: object) -> Self:
        text = given.id if isinstance(given, Receipt) else given
        if not (found := isinstance(text, str) and _ID.fullmatch(text)):
            raise UnknownReceiptError(
                f"There is no receipt {shown(text)}. Give what app.signal returned, or its id."
            )
        return cls(*found.groups())

    def given_to(self, run_id: str) -> Receipt:
        return Receipt(str(self), run_id)

    def __str__(self) -> str:
        return f"{self.addressee}.{self.token}"


def is_receipt(given: object) -> bool:
    """Tells it from a run id."""
    return isinstance(given, Receipt) or (isinstance(given, str) and "." in given)


def token(idempotency_key: str | None, nonce: int, version: int = 0) -> str:
    """A short nonce is unique only with its event's version. A long one needs none."""
    if idempotency_key is not None:
        return blake2b(idempotency_key.encode(), digest_size=8).hexdigest()
    return f"{nonce if nonce >> NONCE_BITS else version << NONCE_BITS | nonce:016x}"
