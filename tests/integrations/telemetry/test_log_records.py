"""A record about a run, or from its code, carries the run's id."""

import asyncio
import logging

import pytest

from reins import NonRetryableError, Reins, RunIdFilter, Worker
from reins.testing import Sandbox
from support.processes import Deployment
from support.waiting import eventually

logger = logging.getLogger("user")


@pytest.fixture
def app():
    with Reins() as app, Sandbox(app):
        yield app


@pytest.fixture
def logged(caplog):
    """Gives the run id and the message of each of the user's records so far."""
    caplog.set_level(logging.INFO)
    caplog.handler.addFilter(added := RunIdFilter())
    yield lambda: [(r.run_id, r.getMessage()) for r in caplog.records if r.name == "user"]
    caplog.handler.removeFilter(added)


def test_a_workers_records_carry_the_run_id_with_no_filter(app, caplog):
    caplog.set_level(logging.INFO)

    @app.step
    def check(state):
        if state:
            raise NonRetryableError("first\nsecond")

    flow = app.workflow("flow").then(check)
    good, bad = flow.dispatch(), flow.dispatch({"bad": True})
    dear = flow.then(check).max_cost_units(1).dispatch()
    Worker(app).run_until_idle()

    told = {(r.run_id, r.levelname, r.message.split(" ", 2)[2]) for r in caplog.records}
    assert told == {
        (good, "INFO", "completed"),
        (bad, "WARNING", r"failed attempt 1 of 'check': 'NonRetryableError: first\nsecond'"),
        (bad, "WARNING", r"failed at 'check': 'NonRetryableError: first\nsecond'"),
        (dear, "WARNING", "stopped at 'check_2': max_cost_units allows 1, and it needs 2"),
    }


def test_handlers_records_carry_their_own_runs_id(app, logged):
    @app.step
    def in_a_thread(ctx):
        logger.info(ctx.run_id)

    @app.step
    async def on_the_loop(ctx):
        await asyncio.sleep(0)
        logger.info(ctx.run_id)
        await asyncio.to_thread(logger.info, ctx.run_id)

    @app.step
    def hidden(ctx):
        return on_the_loop(ctx)

    flow = app.workflow("flow").then(in_a_thread).then(on_the_loop).then(hidden)
    run_ids = app.dispatch_many(flow, [{}] * 6)
    Worker(app).run_until_idle()

    assert sorted(logged()) == sorted((run_id, run_id) for run_id in run_ids * 5)


def test_a_record_outside_any_run_can_be_formatted_and_one_with_an_id_keeps_it(app, logged):
    app.workflow("flow").then(app.step(name="step")(lambda: None)).dispatch()
    Worker(app).run_until_idle()
    logger.info("outside")
    logger.info("given", extra={"run_id": "mine"})
    assert logged() == [("-", "outside"), ("mine", "given")]


def test_a_function_logs_each_line_once_however_often_it_is_replayed(app, logged):
    @app.workflow("flow").as_code
    async def flow(run, state):
        try:
            for turn in range(3):
                logger.info("turn %d", turn)
                await run.wait_for_signal("go")
        finally:
            logger.info("left")

    run_id = flow.dispatch()
    for _ in range(3):
        Worker(app).run_until_idle()
        app.signal(run_id, "go")
    Worker(app).run_until_idle()

    assert logged() == [(run_id, line) for line in ("turn 0", "turn 1", "turn 2", "left")]


CONFIGURED = """
    import logging.config

    logging.config.dictConfig({
        "version": 1,
        "disable_existing_loggers": False,
        "filters": {"run": {"()": "reins.RunIdFilter"}},
        "formatters": {"run": {"format": "[%(run_id)s] %(name)s: %(message)s"}},
        "handlers": {
            "all": {"class": "logging.StreamHandler", "filters": ["run"], "formatter": "run"},
        },
        "root": {"level": "INFO", "handlers": ["all"]},
    })

    @app.step
    def greet():
        logging.getLogger("user").info("hello")

    flow = app.workflow("flow").then(greet)
"""


def test_the_worker_command_keeps_an_apps_own_logging(sqlite_url, tmp_path):
    with Deployment(tmp_path, sqlite_url, "") as deployment:
        (tmp_path / "configured.py").write_text(f"from deployed import app\nif True:{CONFIGURED}")
        run_id = deployment.script("import configured; print(configured.flow.dispatch())").finish()
        worker = deployment.start("-m", "reins.interfaces.cli", "worker", "configured:app")
        eventually(lambda: "completed" in worker.output, timeout=60)

    lines, run_id = worker.output.splitlines(), run_id.strip()
    assert lines[0].startswith("[-] reins: Working for configured:app")
    assert lines[1:] == [f"[{run_id}] user: hello", f"[{run_id}] reins: Run {run_id} completed"]
