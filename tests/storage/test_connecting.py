import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from reins import ArgumentError, DatabaseError, DatabaseUnavailableError, Reins, ReinsError, Worker
from support.ports import free_port
from support.processes import Deployment
from support.sql import execute
from support.waiting import eventually


def dispatch(app, **options):
    return app.workflow("w").wait_for_signal("go").dispatch(**options)


def test_the_url_is_the_argument_or_the_variable_or_the_default(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    apps = {"reins.db": Reins()}
    monkeypatch.setenv("REINS_DATABASE_URL", "sqlite:///variable.db")
    apps["variable.db"] = Reins()
    apps["a b#ü.db"] = Reins("sqlite:///a b#ü.db")
    apps["absolute.db"] = Reins(f"sqlite:///{tmp_path}/absolute.db")
    monkeypatch.chdir("/")
    for name, app in apps.items():
        assert not (tmp_path / name).exists()
        with app:
            dispatch(app)
        assert (tmp_path / name).exists()


def test_any_spelling_of_a_postgresql_url_will_do(postgres_url):
    parts = urlsplit(postgres_url)
    spellings = [
        postgres_url,
        "postgres:" + postgres_url.partition(":")[2],
        parts._replace(
            path="", query=f"{parts.query}&dbname={parts.path[1:]}".lstrip("&")
        ).geturl(),
        parts._replace(query=f"{parts.query}&application_name=a%20b".lstrip("&")).geturl(),
    ]
    run_ids = set()
    for url in spellings:
        with Reins(url) as app:
            run_ids.add(dispatch(app, idempotency_key="k"))
    assert len(run_ids) == 1


@pytest.mark.parametrize("url", ["", "reins.db", "mysql://h/d", "sqlite:///", "sqlite:///:memory:"])
def test_a_url_that_names_no_durable_database_is_refused(url):
    with pytest.raises(ArgumentError, match=r"sqlite:///\w+\.db"):
        Reins(url)


def test_keys_are_kept_in_their_table_and_every_table_is_prefixed(app, url):
    run_id = dispatch(app, idempotency_key="k")
    keys = "SELECT idempotency_key, CAST(run_id AS text) FROM reins_workflow_dispatch_keys"
    assert execute(url, keys) == [("k", run_id)]
    tables = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
    if url.startswith("sqlite"):
        tables = "SELECT tbl_name FROM sqlite_master WHERE tbl_name != 'sqlite_sequence'"
    assert {name[:6] for (name,) in execute(url, tables)} == {"reins_"}


def test_one_app_serves_many_threads_and_can_be_used_after_closing(app, noop, calls):
    flow = app.workflow("w").then(noop).wait_for_signal("go")

    def round_trip(n):
        app.signal(run_id := flow.dispatch({"n": n}), "go")
        return app.result(run_id, 60)["n"]

    with Worker(app), ThreadPoolExecutor(16) as pool:
        assert list(pool.map(round_trip, range(64))) == list(range(64))
    app.close()
    assert len(list(app.list_workflows(status="completed"))) == len(calls) == 64


def test_both_sides_of_a_fork_can_use_the_app(tmp_path, url):
    forking = """
        from reins import Worker

        def use(side):
            with Worker(app):
                for n in range(6):
                    assert app.result(flow.dispatch({"side": side}), 60)["ran"]

        flow = app.workflow("w").then(app.step(lambda: {"ran": True}, name="step"))
        use("before")
        child = os.fork()
        use("child" if child == 0 else "parent")
        if child:
            assert os.waitpid(child, 0)[1] == 0
            use("after")
        app.close()
    """
    with Deployment(tmp_path, url, "") as deployment:
        deployment.script(forking).finish()
        assert len(list(deployment.app.list_workflows(status="completed"))) == 24


def test_a_child_is_not_hung_by_the_locks_that_other_threads_held_at_the_fork(tmp_path, url):
    forking = """
        import signal, threading, pydantic
        from unittest.mock import patch
        from reins.infrastructure.projections.footprint import Footprint
        from reins.application.reins import runtime_of

        held, released = threading.Semaphore(0), threading.Event()

        def stop_here(*_):
            held.release()
            released.wait()
            raise SystemExit

        class Slow:
            __get_pydantic_core_schema__ = staticmethod(stop_here)

        class Late(pydantic.BaseModel, defer_build=True):
            field: Slow

        def stop_in(action, *arguments):
            threading.Thread(target=action, args=arguments).start()
            held.acquire()

        def hold_the_registry():
            with runtime_of(app).registry._lock:
                stop_here()

        flow = app.workflow("w").wait_for_signal("go")
        run_id = flow.dispatch()
        with patch.object(Footprint, "of", stop_here):
            stop_in(app.signal, run_id, "go")
        stop_in(Late.model_rebuild)
        stop_in(hold_the_registry)
        if (child := os.fork()) == 0:
            signal.alarm(30)
            app.signal(flow.version("2").dispatch(), "go")
            os._exit(0)
        released.set()
        assert os.waitpid(child, 0)[1] == 0
    """
    with Deployment(tmp_path, url, "") as deployment:
        deployment.script(forking).finish()
        assert len(list(deployment.app.list_workflows(status="completed"))) == 1


@pytest.mark.parametrize("outage", ["stop", "crash"])
def test_an_app_and_its_worker_outlive_a_database_restart(own_postgres, outage):
    def listeners():
        listening = "SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'LISTEN%'"
        return execute(own_postgres.url, listening)[0][0]

    calls = []
    with Reins(own_postgres.url) as app:

        @app.step
        def pull_the_plug():
            calls.append("once")
            getattr(own_postgres, outage)()
            own_postgres.start()

        with Worker(app):
            eventually(listeners)
            assert app.result(app.workflow("w").then(pull_the_plug).dispatch({"a": 1}), 60)
            own_postgres.restart()
            eventually(listeners, message="the idle worker to listen for wake-ups again")
            assert app.result(app.workflow("w").delay(0.01).dispatch({"a": 2}), 60)
    assert calls == ["once"]


def test_a_newer_format_is_refused_untouched(app, url):
    run_id = dispatch(app)
    app.close()
    execute(url, "UPDATE reins_format SET version = 999")
    events = execute(url, "SELECT * FROM reins_events")
    with Reins(url) as older:
        for use in dispatch, lambda app: app.history(run_id), lambda app: Worker(app).run():
            with pytest.raises(DatabaseError, match=r"format 999.*Upgrade"):
                use(older)
    assert execute(url, "SELECT version FROM reins_format") == [(999,)]
    assert execute(url, "SELECT * FROM reins_events") == events


def test_a_file_that_is_not_a_database_is_named_and_left_alone(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("Not a database.\n" * 100)
    for path in notes, tmp_path, Path(tmp_path, "missing", "reins.db"):
        with Reins(f"sqlite:///{path}") as app, pytest.raises(DatabaseError, match=str(path)):
            dispatch(app)
    assert notes.read_text() == "Not a database.\n" * 100
    assert list(tmp_path.iterdir()) == [notes]


def test_an_unreachable_database_is_named_by_every_use():
    place = f"127.0.0.1:{free_port()}/orders"
    with Reins(f"postgresql://{place}") as app:
        for use in dispatch, lambda app: app.find_run("k"), lambda app: Worker(app).run():
            with pytest.raises(DatabaseUnavailableError, match=place):
                use(app)


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://user:{secret}@127.0.0.1:{port}/db",
        "postgresql://127.0.0.1:{port}/db?password={secret}",
        "postgresql://user:{secret}%zz@127.0.0.1:{port}/db",
        "postgresql://user:{secret}@127.0.0.1:{port}/db?unknown=1",
        "postgresql://user:a@{secret}@127.0.0.1:{port}/db",
        "postgresql+psycopg://user:{secret}@127.0.0.1:{port}/db",
    ],
)
def test_a_password_is_never_shown(template, caplog):
    secret, shown = "hunter2", []
    with pytest.raises(ReinsError) as raised:  # noqa: PT012 (some URLs are refused before use)
        app = Reins(template.format(secret=secret, port=free_port()))
        shown.append(repr(app))
        dispatch(app)
    assert secret not in "".join([*shown, *traceback.format_exception(raised.value), caplog.text])
