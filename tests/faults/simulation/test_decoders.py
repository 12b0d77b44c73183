"""The decoders, fed with what the simulator stored, and with that mangled."""

import contextlib
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from random import Random
from types import SimpleNamespace
from uuid import UUID
from zoneinfo import ZoneInfo

import cbor2
import pytest

from reins import DatabaseError, PayloadError
from reins.domain.values import cbor, codec
from reins.infrastructure.database.writes import Stored
from reins.infrastructure.event_log import bodies, mapper, snapshots
from reins.infrastructure.inbox import inbox_commands
from reins.infrastructure.store import Store

from .faults import PlainDatabase
from .seeds import simulate

_TRIES = 2000
_RUN_ID = "01c201f3-3030-7014-8673-5efb1ffd85a1"
_VALUE = {
    "numbers": [0, -1, 2**80, 2.5, Decimal("-0.00"), True, None],
    "text": ["", "é\0", b"\xff", {"a", UUID(int=1)}, {1: {date(2031, 1, 2): []}}],
    "times": [
        datetime(2031, 10, 26, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
        time(1, 2, tzinfo=UTC),
        timedelta(1, 2, 3),
    ],
}
_STRANGERS = (
    *(None, True, -1, 2**70, float("nan"), "", "os:system", b"", [], [[]], {}, {1: 2}, {1}),
    *(datetime.max.replace(tzinfo=UTC), cbor2.undefined, cbor2.CBORTag(52005, "0 0 ../x")),
)


@pytest.fixture(scope="module")
def stored(disk):
    found = SimpleNamespace(events={}, snapshots=[], commands=[], definitions={})
    for seed in range(12):
        simulate(seed, disk)
        store, read = Store(PlainDatabase(disk)), disk.connection.execute
        columns = "originator_id, originator_version, topic, state"
        for row in map(Stored._make, read(f"SELECT {columns} FROM reins_events")):
            found.events.setdefault(row.topic, []).append(row)
        for (run_id,) in read("SELECT id FROM reins_runs").fetchall():
            run = store.runs.replay(run_id, len(store.runs.history(run_id)) // 2 + 1)
            found.snapshots.append(snapshots.take(run))
            found.definitions[run.definition.hash] = run.definition
            found.commands += _commands_for(run, store.runs.history(run_id)[0])
    return found


def _commands_for(run, event):
    definitions = ((run.definition, event.routing),)
    return [
        bodies.pack([command.model_dump(exclude_defaults=True)])
        for command in (
            inbox_commands.InboxDispatch(kind="dispatch", event=event, definitions=definitions),
            inbox_commands.InboxSignal(
                kind="signal", name="a", payload=b"\x01", sent_at=event.timestamp
            ),
        )
    ]


def with_other_bytes(data, chance):
    at = chance.randrange(len(data))
    changed = chance.choice(
        (
            data[:at] + bytes([data[at] ^ 1 << chance.randrange(8)]) + data[at + 1 :],
            data[:at] + chance.randbytes(chance.randint(1, 4)) + data[at + chance.randint(0, 4) :],
            data[:at] + chance.choice((b"\x9b", b"\x5b", b"\xbb")) + b"\x7f" * 8 + data[at:],
            data[:at] + b"\x81" * 5000,
            data[:at],
        )
    )
    return changed if changed != data else data[:-1]


def with_another_shape(value, chance):
    """One part, at any depth, is missing or is something else."""
    if not (isinstance(value, list | dict) and value) or chance.random() < 0.15:
        return chance.choice(_STRANGERS)
    value = value.copy()
    key = chance.choice([*value] if isinstance(value, dict) else range(len(value)))
    if chance.random() < 0.1:
        del value[key]
    else:
        value[key] = with_another_shape(value[key], chance)
    return value


def reshaped(body, chance):
    """With a checksum that fits, so that it reaches the decoder."""
    return bodies.pack(with_another_shape(bodies.unpack(body), chance))


def read_command(body):
    inbox = SimpleNamespace(fetch=lambda *args, **kwargs: [(_RUN_ID, 1, body)])
    return inbox_commands.oldest(inbox, [_RUN_ID])


def test_a_mangled_value_is_decoded_or_refused_with_our_own_error():
    chance, encoded, refused = Random(0), codec.encode(_VALUE, "The value"), 0
    assert codec.decode(encoded) == _VALUE
    for _ in range(_TRIES):
        reshaped = cbor2.dumps(with_another_shape(cbor2.loads(encoded), chance))
        for mangled in (with_other_bytes(encoded, chance), reshaped):
            try:
                codec.decode(mangled)
            except PayloadError:
                refused += 1
    assert refused > _TRIES / 2


def test_a_tail_always_extends_to_the_very_bytes_that_it_was_cut_from():
    chance, tails = Random(0), 0
    for _ in range(_TRIES):
        old, new = (
            range(chance.choice((0, 1, 23, 24, 255, 256)) + chance.randint(0, 1)) for _ in "12"
        )
        kind = chance.choice((list, dict.fromkeys, lambda n: "é" * len(n), lambda n: bytes(len(n))))
        old, new = cbor2.dumps(kind(old)), cbor2.dumps(kind(new))
        if (tail := cbor.tail(old, new)) is not None:
            tails += 1
            assert cbor.extended(old, tail) == new
    assert tails > _TRIES / 4


def test_an_event_with_any_other_bytes_is_reported_by_name(stored):
    chance = Random(0)
    for _ in range(_TRIES):
        row = chance.choice(chance.choice([*stored.events.values()]))
        with pytest.raises(DatabaseError, match=f"^Event {row.version} of {row.stream_id} "):
            mapper.to_event(*row[:3], with_other_bytes(row.state, chance))


@pytest.mark.parametrize("body", [b"", None, 7, "text"])
def test_so_is_one_that_has_no_bytes(body):
    with pytest.raises(DatabaseError, match=f"^Event 2 of {_RUN_ID} "):
        mapper.to_event(_RUN_ID, 2, "reins:Completed", body)


def test_an_event_of_another_shape_or_topic_is_read_or_refused_with_our_own_error(stored):
    chance, refused = Random(0), 0
    for _ in range(_TRIES):
        row = chance.choice(chance.choice([*stored.events.values()]))
        topic = chance.choice([*stored.events]) if chance.random() < 0.1 else row.topic
        try:
            mapper.to_event(*row[:2], topic, reshaped(row.state, chance))
        except DatabaseError:
            refused += 1
    assert refused > _TRIES / 2


def test_a_mangled_snapshot_is_passed_over(stored):
    chance, definition = Random(0), stored.definitions.__getitem__
    assert all(snapshots.restore(row, definition) for row in stored.snapshots)
    for _ in range(_TRIES):
        row = chance.choice(stored.snapshots)
        damaged = row._replace(state=with_other_bytes(row.state, chance))
        assert snapshots.restore(damaged, definition) is None
        if run := snapshots.restore(row._replace(state=reshaped(row.state, chance)), definition):
            assert type(run.created_on) is type(run.modified_on) is datetime


def test_a_mangled_command_is_reported_by_name(stored):
    chance = Random(0)
    assert all(map(read_command, stored.commands))
    for _ in range(_TRIES):
        body = chance.choice(stored.commands)
        with pytest.raises(DatabaseError, match=f" of {_RUN_ID} "):
            read_command(with_other_bytes(body, chance))
        with contextlib.suppress(DatabaseError):
            read_command(reshaped(body, chance))
