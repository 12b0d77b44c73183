"""Commands that wait in the inbox. This is part of the stored format."""

import json
from collections.abc import Collection
from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from ..domain.definition import Definition
from ..domain.events.lifecycle import Dispatched
from ..domain.model import Frozen
from ..domain.routing import Routing
from . import bodies, lanes, mapper
from .cipher import Cipher
from .database import Reader
from .writes import Write


class DispatchLetter(Frozen):
    kind: Literal["dispatch"]
    event: Dispatched
    definitions: tuple[tuple[Definition, Routing], ...] = ()
    """Those that the run needs and the database may lack, each after the ones that it pins."""


class SignalLetter(Frozen):
    kind: Literal["signal"]
    name: str
    payload: bytes
    idempotency_key: str | None = None
    sent_at: datetime


Letter = DispatchLetter | SignalLetter


class _Envelope(Frozen):
    letter: Annotated[Letter, Field(discriminator="kind")]


def post(reader: Reader, cipher: Cipher, run_id: str, letter: Letter) -> bool:
    """False if it is a dispatch whose key is in use. Otherwise the key is taken with it."""
    key = letter.event.idempotency_key if isinstance(letter, DispatchLetter) else None
    body = cipher.seal(bodies.pack([letter.model_dump(exclude_defaults=True)]))
    return bool(reader.fetch("post", id=run_id, key=key, letter=body))


def oldest(reader: Reader, run_ids: Collection[str]) -> dict[str, tuple[int, Letter]]:
    """The number and the contents of each run's next letter."""
    found = {}
    for run_id, number, body in reader.fetch("oldest_letters", ids=json.dumps([*run_ids])):
        try:
            found[run_id] = number, _Envelope(letter=bodies.unpack(body)[0]).letter
        except (ValueError, TypeError, LookupError) as error:
            raise mapper.DamagedStreamError(run_id, None, error) from error
    return found


def remove(write: Write, run_id: str, number: int) -> None:
    write.rows["absorbed"].append({"id": run_id, "number": number})
    write.rows["done_work"].append({"id": run_id, "slot": f"{lanes.LETTER}{number}"})
    write.rows.pop("keys", None)  # A dispatch's key was taken when it was posted.
