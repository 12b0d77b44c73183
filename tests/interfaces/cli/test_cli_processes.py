"""What only a real process can show: signals, pipes, and the demo."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from reins import Reins
from support.waiting import eventually

REINS = [sys.executable, "-m", "reins.interfaces.cli"]
SHOP = """
import logging, pathlib, time
from reins import Reins

app = Reins("sqlite:///own.db")
app.set_shared_budget("set on import", 1)

@app.step
def slow(state):
    logging.info("packing\\x1b[2J")
    pathlib.Path("started").touch()
    while not pathlib.Path("released").exists():
        time.sleep(0.01)

app.register(app.workflow("order").then(slow))
"""


@pytest.fixture(autouse=True)
def _in_an_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@contextmanager
def started(*arguments, **variables):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*REINS, *arguments], env=os.environ | variables, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def order_in_flight(app, **options):
    run_id = app.workflow("order").then(app.step(lambda: None, name="slow")).dispatch(**options)
    eventually(Path("started").exists, timeout=60)
    return run_id


@pytest.mark.parametrize(("own", "at_work"), [(700, 20_000), (90_000, 90_000), (0, 0)])
def test_the_worker_command_raises_only_a_low_threshold_of_the_collector(own, at_work):
    Path("tuned.py").write_text(
        f"import gc, reins\ngc.set_threshold({own})\napp = reins.Reins()\n"
        "look = app.step(lambda: {'seen': gc.get_threshold()[0]}, name='look')\n"
    )
    with Reins() as app, started("worker", "tuned:app"):
        run_id = app.workflow("w").then(app.step(lambda: None, name="look")).dispatch()
        assert app.result(run_id, 60) == {"seen": at_work}


def test_a_worker_takes_db_over_the_apps_own_and_drains_on_sigterm(app, url):
    Path("shop.py").write_text(SHOP)
    options = ["--queue", "a", "--queue", "b", "--max-memory", "8GiB", "--lease-seconds", "20"]

    with started("worker", "shop:app", "--db", url, *options) as worker:
        run_id = order_in_flight(app, queue="b")
        assert "No live worker" in str(
            app.workflow_status(app.dispatch("order", queue="c")).pending
        )
        worker.terminate()
        Path("released").touch()
        out, log = worker.communicate(timeout=60)

    assert (worker.returncode, out) == (0, "")
    assert f"Run {run_id} completed" in log
    assert "packing\\x1b[2J" in log
    assert app.shared_budget("set on import").max_cost_units == 1
    assert not Path("own.db").exists()


def test_a_worker_keeps_the_apps_own_url_and_outwaits_no_stuck_handler():
    Path("shop.py").write_text(SHOP)
    variables = {"REINS_DATABASE_URL": "sqlite:///ignored.db"}

    with (
        Reins("sqlite:///own.db") as app,
        started("worker", "shop:app", "--grace-seconds", "0", **variables) as worker,
    ):
        order_in_flight(app)
        worker.terminate()
        assert worker.wait(timeout=60) == 0
    assert not Path("ignored.db").exists()


def test_sigterm_during_a_slow_import_exits_0():
    # One long sleep would not be woken by a signal that came in the instant before it began.
    endless = "import time\nprint('importing', flush=True)\nwhile True: time.sleep(0.01)"
    Path("shop.py").write_text(endless)

    with started("worker", "shop:app") as worker:
        assert worker.stdout.readline() == "importing\n"
        worker.terminate()
        assert worker.wait(timeout=60) == 0


@pytest.mark.parametrize("query", ["status", "export"])
def test_a_reader_that_leaves_early_causes_no_noise(local, query):
    run_id = local.dispatch("waits", {"text": "x" * 1_000_000})

    with started("workflow", query, run_id) as process:
        assert process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == ""


@pytest.mark.slow
def test_the_demo_shows_its_four_scenes_and_leaves_nothing(tmp_path):
    with started("demo", TMPDIR=str(tmp_path), REINS_DATABASE_URL="not a URL") as demo:
        out, err = demo.communicate(timeout=110)

    assert (demo.returncode, err) == (0, "")
    first, repeat, runaway, rescued = re.findall(r"Run ([0-9a-f-]{36}):? (\w+)", out)
    assert (first[1], runaway[1], rescued[1]) == ("completed", "failed", "completed")
    assert repeat[0] == first[0]
    assert "max_cost_units allows 40, and the next step needs 42" in out
    shares = re.findall(r"(\d+) files? measured by the worker \S+-(\d+)-\w+", out)
    assert sum(int(files) for files, _ in shares) == 50
    (_, killed), (_, heir) = shares
    assert f"Worker {killed} got SIGKILL" in out
    assert not any(psutil.pid_exists(int(pid)) for pid in (killed, heir))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_demo_leaves_nothing_either(tmp_path, number, request):
    # A suite that is run in the background ignores SIGINT, and the demo would inherit that.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))

    with started("demo", TMPDIR=str(tmp_path)) as demo:
        next(line for line in demo.stdout if line.startswith("1."))
        (worker,) = psutil.Process(demo.pid).children()
        demo.send_signal(number)
        _, err = demo.communicate(timeout=60)

    assert (demo.returncode, err) == (128 + number, "")
    assert not worker.is_running()
    assert list(tmp_path.iterdir()) == []
