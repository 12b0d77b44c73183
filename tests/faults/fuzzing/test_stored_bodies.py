"""Bodies that a disk has damaged, and bodies of a wrong shape whose checksum is right."""

import sqlite3
from contextlib import closing
from types import SimpleNamespace

import cbor2
import pytest
from formats import kept
from formats.first_app import KEY, VALUES

from reins import DatabaseError, PayloadError, Reins, ReinsError
from reins.application.history import exports
from reins.application.reins import runtime_of
from reins.application.streams import cursor
from reins.domain.events.base import deltas_of
from reins.domain.events.whole_values import WholeValues
from reins.domain.values import cbor, codec
from reins.infrastructure.chunks import reading
from reins.infrastructure.database.sealed_columns import SEALED_COLUMNS
from reins.infrastructure.event_log import bodies, mapper, snapshots
from reins.infrastructure.inbox import inbox_commands, mailbox
from reins.infrastructure.maintenance import verifying

from .corpus import Corpus
from .mutations import ODD_CBOR, garbled, reshaped

COLUMNS = [*((each.table, each.name, each.key) for each in SEALED_COLUMNS)]
COLUMNS += [("reins_charges", "body", ("run_id", "quarter", "part"))]
EVENTS = """
    SELECT originator_id, originator_version, topic, state FROM reins_events
    WHERE originator_id IN (SELECT id FROM reins_runs) ORDER BY 1, 2
"""


def repacked(chance, body):
    return bodies.pack(reshaped(chance, bodies.unpack(body), ODD_CBOR))


def post_a_letter(corpus):
    with corpus.connection() as connection:
        corpus.app.signal(corpus.open, "go", VALUES, connection=connection)
        return connection.execute("SELECT letter FROM reins_inbox").fetchone()[0]


def test_values(fuzz):
    sound = codec.encode(VALUES, "The value")

    def make(chance):
        if chance.random() < 0.5:
            return garbled(chance, sound)
        return cbor2.dumps(reshaped(chance, cbor2.loads(sound), ODD_CBOR))

    fuzz(500, make, codec.decode, PayloadError)


@pytest.mark.parametrize("key", [None, KEY], ids=["plain", "encrypted"])
def test_damage_changes_no_answer_unnoticed(fuzz, sqlite_url, tmp_path, key):
    with Reins(sqlite_url, encryption_key=key) as app:
        corpus = Corpus(app, sqlite_url)
        post_a_letter(corpus)
    questions = [
        *(lambda app, run_id=run_id: app.workflow_status(run_id).state for run_id in corpus.runs),
        lambda app: app.export(corpus.receipt.run_id),
        lambda app: [*app.stream(corpus.ended), *app.stream(corpus.receipt)],
        lambda app: app.wait_for_reply(corpus.receipt, 0),
        lambda app: [*app.charges(), *app.usage(by=["tenant", "label:model"])],
    ]

    def ask(damage=None):
        with corpus.connection() as source, closing(sqlite3.connect(tmp_path / "copy.db")) as copy:
            source.backup(copy)
            with copy:
                assert not damage or copy.execute(*damage).rowcount
        with Reins(f"sqlite:///{tmp_path / 'copy.db'}", encryption_key=key) as app:
            yield verifying.verify(runtime_of(app).store)
            for question in questions:
                try:
                    yield question(app)
                except ReinsError as error:
                    yield error

    findings, *sound = ask()
    assert not findings
    assert not any(isinstance(answer, Exception) for answer in sound)
    with corpus.connection() as connection:
        cells = [
            (f"UPDATE {table} SET {column} = ? WHERE {column} = ?", [*connection.execute(select)])
            for table, column, _ in COLUMNS
            for select in [f"SELECT {column} FROM {table} WHERE {column} IS NOT NULL"]
        ]
    assert all(rows for _, rows in cells), cells

    def make(chance):
        update, rows = chance.choice(cells)
        (body,) = chance.choice(rows)
        return update, (garbled(chance, body), body)

    def read(damage):
        _, *answers = ask(damage)
        errors = [answer for answer in answers if isinstance(answer, Exception)]
        assert all(
            answer in errors or answer == right
            for answer, right in zip(answers, sound, strict=True)
        )
        if errors:
            raise errors[0]

    fuzz(12, make, read, DatabaseError)


def test_events_and_their_deltas(fuzz, corpus, sqlite_url):
    kept.FIRST.restore(sqlite_url)
    histories, definitions = {}, {}
    with Reins(sqlite_url) as first_release:
        for app, url in (first_release, sqlite_url), (corpus.app, corpus.url):
            for run in app.list_workflows():
                definitions[run.definition_hash] = runtime_of(app).store.definition(
                    run.definition_hash
                )
            with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
                for row in connection.execute(EVENTS):
                    histories.setdefault(row[0], []).append(row)
    rows = [row for history in histories.values() for row in history]
    with_deltas = [row for row in rows if deltas_of(mapper.to_event(*row))]
    assert {row[2] for row in with_deltas} == {"reins:StepCompleted", "reins:ItemCompleted"}

    def make(chance):
        run_id, version, topic, body = chance.choice(chance.choice((rows, with_deltas)))
        topic = chance.choice(rows)[2] if chance.random() < 0.05 else topic
        return run_id, version, topic, repacked(chance, body)

    def read(row):
        history, values = histories[row[0]], WholeValues(definitions.__getitem__)
        for each in (*history[: row[1] - 1], row, *history[row[1] :]):
            exports.event_record(values.of(mapper.to_event(*each)))

    fuzz(150, make, read, (DatabaseError, PayloadError))


class PassedOver(Exception):
    pass


def test_snapshots(fuzz, corpus):
    store = runtime_of(corpus.app).store
    rows = [snapshots.take(store.runs.replay(run_id, 4)) for run_id in corpus.runs]
    definitions = {
        run.definition_hash: store.definition(run.definition_hash)
        for run in corpus.app.list_workflows()
    }

    def make(chance):
        row = chance.choice(rows)
        return row._replace(state=repacked(chance, row.state))

    def read(row):
        if not snapshots.restore(row, definitions.__getitem__):
            raise PassedOver(row.stream_id)

    fuzz(200, make, read, PassedOver)


def test_chunks_checkpoints_and_waiting_signals(fuzz, corpus):
    def chunk(body):
        piece = reading.Piece(2, 1, 1, 0, 1, "write", body)
        assert len([*cursor._chunks("a run", [(piece, "a key")], 0)]) == 2

    def checkpoint(body):
        database = SimpleNamespace(is_old=bool, fetch=lambda *_, **__: [(body,)])
        reading.checkpoint(database, "a run", 1, 0)

    def letter(body):
        inbox_commands.oldest(SimpleNamespace(fetch=lambda *_, **__: [("a run", 1, body)]), [])

    samples = [(letter, post_a_letter(corpus))]
    with corpus.connection() as connection:
        for reader, select in (
            (chunk, "SELECT body FROM reins_chunks"),
            (checkpoint, "SELECT checkpoint FROM reins_emitters WHERE checkpoint IS NOT NULL"),
            (lambda body: mailbox.unpacked("a session", body), "SELECT body FROM reins_mailbox"),
        ):
            samples.append((reader, connection.execute(select).fetchone()[0]))

    def make(chance):
        reader, body = chance.choice(samples)
        return reader, repacked(chance, body)

    fuzz(300, make, lambda given: given[0](given[1]), DatabaseError)


def test_a_tail_always_extends_to_the_very_bytes_that_it_was_cut_from(fuzz):
    def make(chance):
        kind = chance.choice((list, dict.fromkeys, lambda n: "é" * len(n), lambda n: bytes(len(n))))
        lengths = (chance.choice((0, 1, 23, 24, 255, 256)) + chance.randint(0, 1) for _ in "12")
        return [cbor2.dumps(kind(range(length))) for length in lengths]

    def read(given):
        old, new = given
        if (tail := cbor.tail(old, new)) is None:
            raise PassedOver("It has not grown.")
        assert cbor.extended(old, tail) == new

    fuzz(300, make, read, PassedOver)


@pytest.mark.parametrize("body", [b"", None, 7, "text"])
def test_an_event_that_has_no_bytes_is_reported_by_name(body):
    with pytest.raises(DatabaseError, match=r"^Event 2 of a run "):
        mapper.to_event("a run", 2, "reins:Completed", body)
