import asyncio
import threading

import pytest

from reins import DefinitionError, NonRetryableError, Reins


@pytest.fixture
def fan_out(app, calls):
    """A `for_each` whose items say what they do: fail, hang, or anything else to succeed."""

    @app.step(cost_units=2)
    async def work(item):
        calls.append(item)
        if item == "fail":
            raise NonRetryableError("no good")
        if item == "hang":
            try:
                await asyncio.Event().wait()
            finally:
                calls.append("cancelled")
        return item.upper()

    def dispatch(*items, max_cost_units=100, **options):
        workflow = app.workflow("w").max_cost_units(max_cost_units)
        return workflow.for_each("items", work, "out", **options).dispatch({"items": items})

    return dispatch


def test_first_success_cancels_the_rest_and_charges_those_that_had_started(fan_out, settled, calls):
    status = settled(fan_out("hang", "fail", "a", "b", mode="first_success", concurrency=2))

    assert (status.status, status.state["out"]) == ("completed", ["A"])
    assert calls == ["hang", "fail", "a", "cancelled"]
    assert (status.budget["cost_units"], status.budget["transitions"]) == (6, 1)


def test_first_success_starts_only_as_many_items_as_can_be_paid_for(fan_out, settled, calls):
    status = settled(fan_out("fail", "a", "b", "c", mode="first_success", max_cost_units=4))

    assert (status.state["out"], status.budget["cost_units"]) == (["A"], 4)
    assert calls == ["fail", "a"]


def test_a_quorum_ends_as_soon_as_it_is_reached(fan_out, settled):
    status = settled(fan_out("b", "hang", "a", mode="quorum", quorum=2))

    assert (status.state["out"], status.budget["cost_units"]) == (["B", "A"], 6)


def test_each_mode_fails_as_soon_as_success_is_out_of_reach(fan_out, settled):
    for run_id in (
        fan_out("hang", "fail"),
        fan_out("fail", "fail", mode="first_success"),
        fan_out("hang", "fail", "fail", mode="quorum", quorum=2),
    ):
        status = settled(run_id)
        assert (status.status, status.failure.kind) == ("failed", "step_failed")
        assert status.failure.message.startswith("no good (item ")
        assert "out" not in status.state


def test_a_quorum_that_cannot_be_reached_or_paid_for_starts_nothing(fan_out, settled, calls):
    too_few = settled(fan_out("a", mode="quorum", quorum=2))
    too_dear = settled(fan_out("a", "b", "c", mode="quorum", quorum=2, max_cost_units=3))

    assert "quorum of 2, out of only 1" in too_few.failure.message
    assert (too_dear.failure.limit, too_dear.failure.needed, calls) == ("max_cost_units", 4, [])


def test_best_effort_lists_successes_and_failures_in_item_order(fan_out, settled):
    status = settled(fan_out("fail", "b", "fail", "a", mode="best_effort", failures_key="errors"))

    assert (status.state["out"], status.budget["cost_units"]) == (["B", "A"], 8)
    assert status.state["errors"] == [
        {"index": index, "error_type": "NonRetryableError", "message": "no good"}
        for index in (0, 2)
    ]


def test_best_effort_needs_no_success_but_must_afford_every_item(fan_out, settled, calls):
    assert settled(fan_out("a", "b", mode="best_effort", max_cost_units=3)).failure.needed == 4
    assert calls == []
    assert settled(fan_out("fail", mode="best_effort")).state["out"] == []


def test_no_items_give_an_empty_list(fan_out, settled):
    for mode in ("all", "first_success", "best_effort"):
        status = settled(fan_out(mode=mode, failures_key="errors"))
        assert status.state == {"items": [], "out": [], "errors": []}


def test_concurrency_is_reached_and_never_passed(app, settled):
    trio, running, most = threading.Barrier(3, timeout=15), set(), []

    @app.step(max_attempts=1)
    def work(item):
        running.add(item)
        trio.wait()
        most.append(len(running))
        running.remove(item)
        return item

    workflow = app.workflow("w").for_each("items", work, "out", concurrency=3)

    assert settled(workflow.dispatch({"items": [*range(9)]})).state["out"] == [*range(9)]
    assert max(most) == 3


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"mode": "any"}, "mode must be one of"),
        ({"mode": "quorum"}, "go together"),
        ({"quorum": 2}, "go together"),
        ({"mode": "quorum", "quorum": 0}, "at least 1"),
        ({"concurrency": 0}, "at least 1"),
        ({"failures_key": "out"}, "must differ"),
    ],
)
def test_a_wrong_mode_is_refused_when_it_is_built(sqlite_url, options, complaint):
    app = Reins(sqlite_url)
    work = app.step(lambda item: item, name="work")

    with pytest.raises(DefinitionError, match=rf"for_each\(\).*{complaint}"):
        app.workflow("w").for_each("items", work, "out", **options)
