"""Changing the key loses nothing, wherever it is stopped, and the old key then opens nothing."""

import base64
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from itertools import pairwise

import psycopg
import pytest
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from reins import ArgumentError, DatabaseError, Reins, Worker
from reins.application.reins import runtime_of
from reins.infrastructure.database import cipher
from reins.infrastructure.database.keys import Key
from reins.infrastructure.database.sealed_columns import SEALED_COLUMNS
from reins.infrastructure.maintenance import rekeying
from reins.infrastructure.statistics import counting
from reins.testing import Sandbox
from support.processes import Deployment
from support.sql import execute
from support.waiting import eventually

from .menagerie import differences, populate, raw, tables

OLD, NEW, THIRD = (base64.b64encode(bytes([n]) * 32).decode() for n in (1, 2, 3))
SEALED = {(column.table, column.name) for column in SEALED_COLUMNS}


@pytest.fixture(autouse=True)
def _hurried(monkeypatch):
    monkeypatch.setattr(cipher, "TRUSTED_SECONDS", 0.01)
    monkeypatch.setattr(rekeying, "_PAUSE_SECONDS", 0.005)
    monkeypatch.setattr(rekeying, "_ROWS_PER_PAGE", 7)
    monkeypatch.setattr(rekeying, "_BYTES_PER_PAGE", 10_000)


@pytest.fixture
def rekey(command, monkeypatch):
    def rekey(*keys):
        with monkeypatch.context() as patch:
            patch.setenv("REINS_ENCRYPTION_KEY", ",".join(keys))
            return command("rekey")

    return rekey


def columns(url):
    """The table, the name and the type of each."""
    if url.startswith("sqlite"):
        query = "SELECT t.name, c.name, c.type FROM sqlite_master t, pragma_table_info(t.name) c"
        return execute(url, f"{query} WHERE t.type = 'table'")
    query = "SELECT table_name, column_name, data_type FROM information_schema.columns"
    names = tables(url)
    return [row for row in execute(url, query) if row[0] in names]


def opens(key, value):
    pieces = [value] if isinstance(value, bytes) else []
    for text in value.split(",") if isinstance(value, str) else ():
        with suppress(ValueError):
            pieces.append(base64.b64decode(text))
    for piece in pieces:
        with suppress(InvalidTag, ValueError):
            AESGCM(base64.b64decode(key)).decrypt(piece[1:13], piece[29:] + piece[13:29], None)
            return True
    return False


def opened_by(key, url):
    """Every stored value that the key opens, with its table and column, whatever its type."""
    names = {}
    for table, name, _ in columns(url):
        names.setdefault(table, []).append(name)
    with connection_to(url) as connection:
        return {
            (table, name, value)
            for table, named in names.items()
            for row in connection.execute(f"SELECT {', '.join(named)} FROM {table}")
            for name, value in zip(named, row, strict=True)
            if opens(key, value)
        }


def connection_to(url):
    if url.startswith("sqlite"):
        return closing(sqlite3.connect(url.removeprefix("sqlite:///")))
    return closing(psycopg.connect(url))


def waiting_run(app, **options):
    return app.workflow("flow").wait_for_signal("go").dispatch({"name": "a"}, **options)


def test_every_column_of_bytes_is_rekeyed_or_known_to_be_plain(app, url):
    app.find_run("This makes the tables.")
    of_bytes = {row[:2] for row in columns(url) if row[2].lower() in ("blob", "bytea")}
    assert of_bytes == SEALED | {("reins_charges", "body")}


@pytest.mark.parametrize("before", [OLD, None], ids=["from another key", "from none"])
def test_afterwards_the_new_key_opens_everything_and_the_old_key_nothing(url, rekey, before):
    with Reins(url, encryption_key=before) as app, Sandbox(app, url) as sandbox:
        runs = populate(app, sandbox)
        app.step(lambda ctx: ctx.checkpoint("half") or 1 / 0, name="halt", backoff=[86400])
        app.workflow("halts").then("halt").dispatch()
        busy = app.session(app.workflow("busy").delay(86400), "a key")
        app.signal(busy, "unread", "a letter")
        sandbox.run_until_idle()
        known = {run_id: app.history(run_id) for run_id in vars(runs).values()}
        usage, chunks = app.usage(by=["label:model"]), [*app.stream(runs.done)]
        with connection_to(url) as connection:
            posted = waiting_run(app, connection=connection)
            connection.commit()
    earlier, everywhere = opened_by(OLD, url), SEALED | {("reins_format", "key_check")}
    assert {found[:2] for found in earlier} == (everywhere if before else set())

    code, out, err = rekey(NEW, OLD)

    assert (code, err, "Only the first key is needed" in out) == (0, "", True)
    assert opened_by(OLD, url) == set()
    assert {found[:2] for found in opened_by(NEW, url)} == everywhere
    files = raw(url)
    assert not [value for *_, value in earlier if isinstance(value, bytes) and value[:29] in files]
    assert "Rewrote 0 rows" in rekey(NEW)[1]
    with Reins(url, encryption_key=NEW) as app:
        assert {run_id: app.history(run_id) for run_id in known} == known
        assert (app.usage(by=["label:model"]), [*app.stream(runs.done)]) == (usage, chunks)
        assert app.workflow_status(posted).state == {"name": "a"}
        assert differences(app) == []
    with Reins(url, encryption_key=OLD) as app, pytest.raises(DatabaseError, match="replaced it"):
        app.history(posted)


def test_it_can_be_stopped_before_any_statement_and_run_again(url, monkeypatch):
    class Killed(BaseException):
        pass

    def statements_left(count, use):
        def limited(action):
            if next(left, None) is None:
                raise Killed
            return use(action)

        left = iter(range(count))
        return limited

    with Reins(url, encryption_key=OLD) as app:
        run_ids = [waiting_run(app) for _ in range(9)]
    with Reins(url, encryption_key=[NEW, OLD]) as app:
        database = runtime_of(app).database
        for count in range(100):
            with monkeypatch.context() as patch, suppress(Killed):
                patch.setattr(database, "_use", statements_left(count, database._use))
                rekeying.Rekeying(database, lambda done: None).run(lambda: None)
                break
            assert all(app.history(run_id)[0].state == {"name": "a"} for run_id in run_ids)
            if not database.cipher.record().has(database.cipher.keys[1]):
                assert opened_by(OLD, url) == set()
    assert 10 < count < 99
    assert opened_by(OLD, url) == set()


BUSY = """
    @app.step
    def turn(state, ctx):
        ctx.emit(state["n"])
        ctx.checkpoint(state["n"])
        time.sleep(0.02)
        return {"n": state["n"] + 1, "done": (folder / "end.open").exists()}

    flow = app.workflow("turns").then(turn).repeat_until("turn", "done", max_iterations=5000)
"""


def test_a_real_kill_beside_a_worker_that_has_the_old_key_first(url, tmp_path, monkeypatch):
    monkeypatch.setenv("REINS_ENCRYPTION_KEY", f"{OLD}, {NEW}")
    with Deployment(tmp_path, url, BUSY) as deployment:
        run_ids = deployment.app.dispatch_many(deployment.module.flow, [{"n": 0}] * 2)
        worker = deployment.script(
            "from reins import Worker\nfrom reins.infrastructure.database import cipher\n"
            "cipher.TRUSTED_SECONDS = 0.1\nWorker(app).run()",
            REINS_ENCRYPTION_KEY=f"{OLD},{NEW}",
        )
        eventually(lambda: deployment.app.workflow_status(run_ids[0]).state["n"] > 3, 60)
        script = """
            from reins.infrastructure.database import cipher
            from reins.infrastructure.maintenance import rekeying
            from reins.interfaces.cli import main, terminal
            import contextlib
            cipher.TRUSTED_SECONDS, rekeying._ROWS_PER_PAGE = 0.1, 5
            show = lambda *_: note("rewrote") or wait_at("never")
            terminal.progress_bar = lambda label: contextlib.nullcontext(show)
            main(["--db", os.environ["URL"], "rekey"])
        """
        doomed = deployment.script(script, REINS_ENCRYPTION_KEY=f"{NEW},{OLD}", URL=url)
        deployment.noted("rewrote")
        doomed.kill()
        with Reins(url, encryption_key=[NEW, OLD]) as app:
            assert rekeying.Rekeying(runtime_of(app).database, id).run(list).rewritten.total()
        deployment.open("end")
        with Reins(url, encryption_key=NEW) as app:
            for run_id in run_ids:
                turns = app.result(run_id, timeout=30)["n"]
                assert [chunk.value for chunk in app.stream(run_id)] == [*range(turns)]
            assert differences(app) == []
        assert (worker.is_alive, worker.output) == (True, "")
    assert opened_by(OLD, url) == set()


def test_a_command_in_a_transaction_that_was_already_open_is_waited_for(postgres_url):
    is_waiting = threading.Event()
    with (
        Reins(postgres_url, encryption_key=OLD) as early,
        Reins(postgres_url, encryption_key=[NEW, OLD]) as app,
        ThreadPoolExecutor() as pool,
        connection_to(postgres_url) as connection,
    ):
        run_id = waiting_run(early, connection=connection)
        done = pool.submit(rekeying.Rekeying(runtime_of(app).database, id).run, is_waiting.set)
        assert is_waiting.wait(15)
        connection.commit()
        assert done.result().rewritten["reins_inbox"] == 1
    with Reins(postgres_url, encryption_key=NEW) as app:
        assert app.workflow_status(run_id).state == {"name": "a"}


def test_a_write_that_stands_still_through_a_whole_rekey_is_sealed_again(url, monkeypatch):
    keys = [base64.b64encode(bytes([n]) * 32).decode() for n in range(10)]
    seal, turns = Key.seal, pairwise(keys)

    def stand_still_at_the_next_body():
        old, new = next(turns)

        def seal_late(key, body):
            monkeypatch.setattr(Key, "seal", seal)
            with Reins(url, encryption_key=[new, old]) as other:
                rekeying.Rekeying(runtime_of(other).database, id).run(list)
            return seal(key, body)

        monkeypatch.setattr(Key, "seal", seal_late)
        return old

    @contextmanager
    def overtaken():
        old = stand_still_at_the_next_body()
        yield
        assert (Key.seal, opened_by(old, url)) == (seal, set())

    with Reins(url, encryption_key=keys) as app:

        @app.step
        async def talk(ctx):
            with overtaken():
                ctx.emit("word")
                await ctx.flush()

        app.step(lambda: {"old": stand_still_at_the_next_body()}, name="quiet")
        session = app.session(app.workflow("busy").delay(86400), "key")
        busy = app.signal(session, "first").run_id
        quiet = app.workflow("quiet").then("quiet")
        app.register(quiet)
        with overtaken():
            run_id = quiet.dispatch()
        Worker(app).run_until_idle()
        assert (Key.seal, opened_by(app.result(run_id)["old"], url)) == (seal, set())
        talked = app.workflow("talks").then(talk, max_attempts=1).dispatch()
        Worker(app).run_until_idle()
        assert (app.result(talked), [each.value for each in app.stream(talked)]) == ({}, ["word"])
        with overtaken():
            app.signal(session, "second")
        with overtaken():
            app.pause(busy)
        counting.catch_up(runtime_of(app).store)
        with overtaken():
            app.purge(run_id)
        with connection_to(url) as connection:
            if url.startswith("sqlite"):  # In a transaction it has the lock, and `rekey` waits.
                connection.isolation_level = None
            with overtaken():
                posted = waiting_run(app, connection=connection)
                connection.commit()
        assert app.workflow_status(posted).state == {"name": "a"}
        assert differences(app) == []


def test_a_body_that_changes_after_it_was_read_is_not_overwritten(url, monkeypatch):
    with Reins(url, encryption_key=OLD) as app:
        waiting_run(app)
    with Reins(url, encryption_key=[NEW, OLD]) as app:
        database, events = runtime_of(app).database, SEALED_COLUMNS[2]
        (position, body), (other, _), *_ = execute(
            url, "SELECT notification_id, state FROM reins_events"
        )
        stale = [((position,), body, b"fresh"), ((other,), b"as it once was", b"stale")]
        assert database.replace_bodies(events, stale) == 1
    assert (b"fresh" in raw(url), b"stale" in raw(url)) == (True, False)


@pytest.mark.parametrize("in_a_transaction", [False, True])
def test_once_the_new_key_has_written_a_process_needs_both(url, in_a_transaction):
    with Reins(url, encryption_key=OLD) as app:
        first = waiting_run(app)
    with Reins(url, encryption_key=[NEW, OLD]) as app:
        assert app.workflow_status(first).state == {"name": "a"}
        assert opened_by(NEW, url) == set()  # Reading locks nobody out.
        with connection_to(url) as connection:
            second = waiting_run(app, connection=connection if in_a_transaction else None)
            connection.commit()
        assert {table for table, *_ in opened_by(NEW, url)} > {"reins_format"}
    for keys in (OLD, NEW, [THIRD, OLD]):
        refused = pytest.raises(DatabaseError, match=r"2 keys, and needs another.*reins rekey")
        with Reins(url, encryption_key=keys) as app, refused:
            app.workflow_status(first)
    with Reins(url, encryption_key=(OLD, NEW)) as app:
        assert app.workflow_status(second).state == {"name": "a"}


def test_a_worker_with_only_the_old_key_finishes_its_handlers_and_ends(url):
    is_running, may_end = threading.Event(), threading.Event()
    with (
        Reins(url, encryption_key=OLD) as behind,
        Reins(url, encryption_key=[NEW, OLD]) as ahead,
        ThreadPoolExecutor() as pool,
    ):
        for app in (behind, ahead):
            app.step(lambda: is_running.set() or (may_end.wait(15) and None), name="work")
        first = behind.workflow("w").then("work", max_attempts=1).dispatch()
        worker = pool.submit(Worker(behind, lease_seconds=1).run)
        assert is_running.wait(15)
        second = ahead.workflow("w").then("work", max_attempts=1).dispatch()
        eventually(lambda: runtime_of(behind).database.cipher.refusal)
        may_end.set()
        with pytest.raises(DatabaseError, match="needs another key"):
            worker.result(15)
        with pytest.raises(DatabaseError, match="needs another key"):
            behind.workflow_status(second)
        assert ahead.workflow_status(first).status == "completed"
        with Worker(ahead):
            assert ahead.result(second, timeout=15) == {}


def test_a_process_with_only_a_retired_key_writes_nothing_more(url, rekey):
    with Reins(url, encryption_key=OLD) as behind:
        waiting_run(behind)
        assert rekey(NEW, OLD)[0] == 0
        with pytest.raises(DatabaseError, match="another key"):
            waiting_run(behind)
    assert opened_by(OLD, url) == set()


def test_it_can_go_back_and_gives_way_to_another_rotation(url, rekey):
    with Reins(url, encryption_key=OLD) as app:
        run_ids = [waiting_run(app) for _ in range(9)]
    with Reins(url, encryption_key=[NEW, OLD]) as app:
        overtaken = rekeying.Rekeying(runtime_of(app).database, lambda _: rekey(OLD, NEW))
        with pytest.raises(DatabaseError, match="Another process has begun to use another key"):
            overtaken.run(list)
    assert opened_by(NEW, url) == set()
    with Reins(url, encryption_key=OLD) as app:
        assert all(map(app.history, run_ids))


def test_wrong_keys_change_nothing_and_a_damaged_row_is_left_as_it_is(url, rekey):
    with Reins(url, encryption_key=OLD) as app:
        run_id = waiting_run(app)
    before = opened_by(OLD, url)
    for keys, cause in [
        ((), "No key was given"),
        ((NEW,), "another key than this one"),
        ((NEW, THIRD), "another key than these"),
        ((NEW, "hunter2"), "Encryption key 2 of 2 must be"),
    ]:
        code, out, err = rekey(*keys)
        assert (code != 0, out, cause in err, "hunter2" in err) == (True, "", True, False)
    assert opened_by(OLD, url) == before

    damage = "x'00ff'" if url.startswith("sqlite") else "'\\x00ff'"
    execute(url, f"UPDATE reins_events SET state = {damage} WHERE originator_id = '{run_id}'")
    code, _, err = rekey(NEW, OLD)
    assert (code, "No key opens 1 row of reins_events" in err) == (0, True)


@pytest.mark.parametrize("keys", [[], [OLD, None], f"{OLD},", {OLD, NEW}, [OLD, ""]])
def test_a_malformed_list_of_keys_is_refused_at_once(keys):
    with pytest.raises(ArgumentError, match="16, 24 or 32 bytes in base64") as error:
        Reins("sqlite:///unused.db", encryption_key=keys)
    assert OLD not in str(error.value)
