"""One trace holds a dispatch, its attempts and its children, whichever processes made them."""

import json
from collections import Counter

import pytest

from reins.testing import Sandbox
from support.processes import Deployment

SOURCE = """
    import asyncio, sys
    from reins import RetryLater, Worker

    def start_tracing(sampler=None):
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

        exporter = ConsoleSpanExporter(
            out=(folder / f"{os.getpid()}.spans").open("w"),
            formatter=lambda span: span.to_json(indent=None) + "\\n",
        )
        trace.set_tracer_provider(provider := TracerProvider(sampler))
        provider.add_span_processor(SimpleSpanProcessor(exporter))

    def span(name):
        from opentelemetry import trace

        return trace.get_tracer("user").start_as_current_span(name)

    @app.step(backoff=[0])
    def plan(ctx):
        if ctx.attempt == 1:
            raise ConnectionError("no route")
        with span("in a thread"):
            return {"tasks": [1, 2]}

    @app.step
    async def ask(item, ctx):
        with span("on the loop"):
            # The worker's next write is then refused, and it makes the children a second time.
            await app.aio.signal(ctx.run_id, "noise")

    async def unwrapped():
        with span("behind a decorator"):
            await asyncio.sleep(0)

    hidden = app.step(name="hidden")(lambda: unwrapped())
    plain = app.step(name="plain")(lambda: None)
    single = app.register(app.workflow("single").then(plain))

    @app.workflow("child").as_code
    async def child(run, state):
        await run.step(hidden)

    parent = app.workflow("parent").version("v1").then(plan)
    parent = parent.for_each("tasks", ask, "answers", concurrency=1)
    parent = parent.start_workflows("tasks", child).wait_for_workflows()
"""
WORK = "Worker(app).run_until_idle()"


@pytest.fixture
def deployment(url, tmp_path):
    with Deployment(tmp_path, url, SOURCE) as deployment:
        yield deployment


@pytest.fixture
def local(sqlite_url, tmp_path):
    """For what no store has a part in."""
    with Deployment(tmp_path, sqlite_url, SOURCE) as deployment:
        yield deployment


def spans_of(deployment):
    """Each has its `path` of names from its trace's root, and its `pid`."""
    spans = {}
    for file in deployment.folder.glob("*.spans"):
        for span in map(json.loads, file.read_text().splitlines()):
            spans[span["context"]["span_id"]] = span | {"pid": int(file.stem)}

    def path(span):
        if span["parent_id"] is None:
            return span["name"]
        parent = spans[span["parent_id"]]
        assert parent["context"]["trace_id"] == span["context"]["trace_id"]
        return f"{path(parent)} > {span['name']}"

    ordered = sorted(spans.values(), key=lambda span: span["start_time"])
    return [span | {"path": path(span)} for span in ordered]


def paths(spans):
    return Counter(span["path"] for span in spans)


def named(spans, name):
    return [span for span in spans if span["name"] == name]


def test_a_dispatch_its_attempts_and_its_children_are_one_trace_across_processes(deployment):
    client = deployment.script("start_tracing()\nwith span('request'): print(parent.dispatch())")
    run_id = client.finish().strip()
    worker = deployment.script(f"start_tracing()\nwith span('main'): {WORK}")
    worker.finish()

    spans, top = spans_of(deployment), "request > dispatch parent"
    assert paths(spans) == {
        "main": 1,
        "request": 1,
        top: 1,
        f"{top} > run parent": 1,
        f"{top} > step plan": 2,
        f"{top} > step plan > in a thread": 1,
        f"{top} > step ask": 2,
        f"{top} > step ask > on the loop": 2,
        f"{top} > dispatch child": 2,
        f"{top} > dispatch child > run child": 2,
        f"{top} > dispatch child > step hidden": 2,
        f"{top} > dispatch child > step hidden > behind a decorator": 2,
    }
    [dispatch], [whole] = named(spans, "dispatch parent"), named(spans, "run parent")
    assert (dispatch["pid"], whole["pid"]) == (client.pid, worker.pid)
    assert dispatch["attributes"]["reins.run_id"] == whole["attributes"]["reins.run_id"] == run_id
    assert (whole["attributes"]["reins.status"], whole["attributes"]["reins.cost_units"]) == (
        "completed",
        3,
    )
    failed, retried = named(spans, "step plan")
    assert failed["status"] == {"status_code": "ERROR", "description": "ConnectionError: no route"}
    assert "in plan" in failed["events"][0]["attributes"]["exception.stacktrace"]
    assert retried["attributes"]["reins.attempt"] == 2
    assert {span["attributes"]["reins.index"] for span in named(spans, "step ask")} == {0, 1}
    children = {run.id for run in deployment.app.list_workflows(parent_id=run_id)}
    assert {s["attributes"]["reins.run_id"] for s in named(spans, "dispatch child")} == children
    status = deployment.app.workflow_status(run_id)
    assert status.definition_hash == deployment.module.parent.definition_hash


EVERY_WAY = """
    start_tracing()
    from reins.application.reins import runtime_of
    url = runtime_of(app).url
    if url.startswith("sqlite"):
        import sqlite3
        connection = sqlite3.connect(url.removeprefix("sqlite:///"))
    else:
        import psycopg
        connection = psycopg.connect(url)

    for name in ("first", "second"):
        with span(name):
            single.dispatch()
    with span("with a deadline"):
        single.must_complete_within(3600).dispatch()
    with span("many"):
        app.dispatch_many(single, [{}, {}])
    with span("async"):
        asyncio.run(app.aio.dispatch("single"))
    with span("transaction"), connection:
        single.dispatch(connection=connection)
"""


def test_every_way_to_dispatch_passes_on_its_own_callers_trace(deployment):
    deployment.script(EVERY_WAY).finish()
    deployment.script(f"start_tracing()\n{WORK}").finish()

    callers = ("first", "second", "with a deadline", "many", "many", "async", "transaction")
    expected = Counter(f"{caller} > dispatch single > step plain" for caller in callers)
    assert paths(named(spans_of(deployment), "step plain")) == expected


def test_a_worker_that_does_not_trace_hands_the_trace_on_to_children(local):
    starter = 'app.workflow("starter").run_workflow(single.on_queue("other"), "result")'
    local.script(f"start_tracing()\n{starter}.dispatch()").finish()
    local.script("Worker(app, queues=['default']).run_until_idle()").finish()
    local.script(f"start_tracing()\n{WORK}").finish()

    assert paths(named(spans_of(local), "step plain")) == {"dispatch starter > step plain": 1}


def test_each_tick_of_a_schedule_begins_a_trace(local):
    local.script(f"""
        from reins.testing import Sandbox
        start_tracing()
        with Sandbox(app, {local.url!r}) as sandbox, span("main"):
            app.schedule("daily", single, cron="0 0 * * *")
            for _ in range(2):
                sandbox.jump(86_400)
                sandbox.run_until_idle()
    """).finish()

    spans = spans_of(local)
    assert paths(named(spans, "step plain")) == {"dispatch single > step plain": 2}
    ticks = named(spans, "dispatch single")
    assert [tick["attributes"]["reins.schedule"] for tick in ticks] == ["daily"] * 2


def test_spans_tell_how_attempts_and_runs_ended(local):
    local.script("""
        start_tracing()
        refusals = [RetryLater(0)]

        @app.step
        def later():
            if refusals:
                raise refusals.pop()

        @app.step(timeout=0.01, max_attempts=1)
        async def slow():
            await asyncio.Event().wait()

        @app.step
        def lavish(ctx):
            with ctx.spend(up_to=100): ...

        app.workflow("late").then(later, compensate=plain).then(slow).dispatch()
        app.workflow("dear").max_cost_units(5).then(lavish).dispatch()
        Worker(app).run_until_idle()
    """).finish()

    told = Counter(
        (span["name"], *map(span["attributes"].get, ("reins.outcome", "error.type", "reins.limit")))
        for span in spans_of(local)
        if not span["name"].startswith("dispatch")
    )
    assert told.keys() == {
        ("step later", "deferred", None, None),
        ("step later", "completed", None, None),
        ("step slow", "cancelled", None, None),
        ("undo later", "completed", None, None),
        ("run late", None, "step_failed", None),
        ("step lavish", "failed", "BudgetExceededError", None),
        ("run dear", None, "budget_exceeded", "max_cost_units"),
    }


def test_a_dispatch_that_is_not_sampled_has_no_sampled_steps(local):
    sampler = "from opentelemetry.sdk.trace.sampling import ALWAYS_OFF"
    local.script(f"{sampler}\nstart_tracing(ALWAYS_OFF)\nsingle.dispatch()").finish()
    untraced = local.module.single.dispatch()
    local.script(f"start_tracing()\n{WORK}").finish()

    spans = spans_of(local)
    assert paths(spans) == {"step plain": 1, "run single": 1}
    assert {span["attributes"]["reins.run_id"] for span in spans} == {untraced}


def test_a_sampler_that_raises_harms_no_run(local):
    run_id = local.module.parent.dispatch()
    output = local.script("""
        import logging
        from opentelemetry.sdk.trace.sampling import ALWAYS_ON, ParentBased

        class Broken(ParentBased):
            def should_sample(self, context, trace_id, name, *args, **kwargs):
                assert name.split()[0] not in ("dispatch", "step", "run")
                return super().should_sample(context, trace_id, name, *args, **kwargs)

        logging.basicConfig()
        start_tracing(Broken(ALWAYS_ON))
        Worker(app, concurrency=1).run_until_idle()
    """).finish()

    assert local.app.workflow_status(run_id).status == "completed"
    assert "A span was lost" in output


def test_without_a_provider_nothing_is_imported_or_stored(local):
    local.script("""
        single.dispatch()
        Worker(app).run_until_idle()
        assert not [name for name in sys.modules if name.startswith("opentelemetry")]

        with span("with the API alone"):
            parent.dispatch()
            Worker(app).run_until_idle()
    """).finish()

    dispatches = [local.app.history(run.id)[0] for run in local.app.list_workflows()]
    assert [event.trace_context for event in dispatches] == [None] * 4


def test_a_run_keeps_its_trace_through_an_export(local):
    run_id = local.script("start_tracing()\nprint(single.dispatch())").finish().strip()
    document, [span] = local.app.export(run_id), spans_of(local)
    with Sandbox(local.app):
        local.app.import_run(json.loads(json.dumps(document)))
        traceparent = local.app.history(run_id)[0].trace_context["traceparent"]
    assert traceparent.split("-")[1:3] == [
        span["context"][key].removeprefix("0x") for key in ("trace_id", "span_id")
    ]
