"""A person sees what each open gate is about, and cannot answer one that they have not seen."""

import asyncio
from decimal import Decimal

import pytest

from reins import ArgumentError, OpenDecision, RunFailedError, RunStateError


@pytest.fixture
def refunds(app, sandbox):
    @app.workflow("refunds").as_code
    async def refunds(run, state):
        legal = asyncio.create_task(run.wait_for_decision("legal"))
        first = await run.wait_for_decision("refund", about={"amount": Decimal("5.00")})
        second = await run.wait_for_decision("refund", about={"amount": Decimal(5000)})
        return {"outcomes": [each["outcome"] for each in (first, second, await legal)]}

    run_id = refunds.dispatch()
    sandbox.run_until_idle()
    return run_id


def test_the_status_lists_the_open_gates_oldest_first(app, sandbox, refunds):
    read = app.workflow_status(refunds)
    assert read.decisions == [
        OpenDecision("refund", {"amount": Decimal("5.00")}),
        OpenDecision("legal"),
    ]

    app.approve(refunds, step="legal")
    assert app.workflow_status(refunds).decisions == read.decisions[:1]
    assert app.replay(refunds, at=read.event_version).decisions == read.decisions
    assert app.workflow_status(app.fork(refunds)).decisions == read.decisions[:1]

    document = app.export(refunds)
    app.cancel(refunds)
    sandbox.run_until_idle()
    assert app.workflow_status(refunds).decisions == []
    app.purge(refunds)
    assert app.workflow_status(app.import_run(document)).decisions == read.decisions[:1]


def test_an_answer_to_an_older_status_reaches_only_the_gates_in_it(app, sandbox, refunds):
    read = app.workflow_status(refunds).event_version
    app.approve(refunds, step="refund", if_version=read, idempotency_key="click")
    sandbox.run_until_idle()

    app.approve(refunds, step="refund", if_version=read, idempotency_key="click")
    with pytest.raises(RunStateError, match=r"'refund' .* opened after the status"):
        app.approve(refunds, step="refund", if_version=read)
    asyncio.run(app.aio.approve(refunds, step="legal", if_version=read))
    app.reject(refunds, if_version=app.workflow_status(refunds).event_version)

    assert sandbox.result(refunds) == {"outcomes": ["approved", "rejected", "approved"]}


def test_a_builders_gate_is_about_nothing_and_is_guarded_too(app):
    flow = app.workflow("twice").wait_for_decision(name="a").wait_for_decision(name="b")
    run_id = flow.dispatch({"about": "a key of the state"})
    read = app.workflow_status(run_id)
    assert read.decisions == [OpenDecision("a")]

    app.approve(run_id, if_version=read.event_version)
    with pytest.raises(RunStateError, match="opened after"):
        app.approve(run_id, if_version=read.event_version)


@pytest.mark.parametrize("version", [-1, "3", True, 1000])
def test_a_version_that_no_status_had_is_refused(app, refunds, version):
    with pytest.raises(ArgumentError):
        app.approve(refunds, if_version=version)


def test_what_cannot_be_stored_fails_the_run_by_its_name(app, sandbox):
    @app.workflow("odd").as_code
    async def odd(run, state):
        await run.wait_for_decision(about=object())

    with pytest.raises(RunFailedError, match="`about`"):
        sandbox.result(odd.dispatch())
