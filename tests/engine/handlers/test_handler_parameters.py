# Annotations are text here, as in most typed code, so Reins has to find what they name.
from __future__ import annotations

import asyncio
import functools
import inspect
import threading
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING

import pytest
from pydantic import BaseModel, Field

from reins import Context, PayloadError, Reins, Worker

if TYPE_CHECKING:
    from collections.abc import Mapping


class Size(Enum):
    LARGE = "L"


class Line(BaseModel):
    size: Size
    unit_price: int = Field(alias="unitPrice")


class Order(BaseModel):
    lines: list[Line]


@dataclass
class Point:
    x: int
    y: int = 0


def test_a_handler_stays_the_function_that_it_was(offline):
    def add(state: dict, extra: int = 1) -> dict:
        return {"n": state["n"] + extra}

    assert offline.step(add) is add
    again = offline.step(name="again", cost_units=2)(add)
    assert again({"n": 1}) == {"n": 2}
    assert inspect.signature(again) == inspect.signature(add)


def test_parameters_are_supplied_by_name_in_any_order(app, run):
    @app.step
    def describe(ctx: Context, index, *, item, state, unrelated="kept"):
        return [
            state["x"],
            item,
            index,
            unrelated,
            ctx.run_id,
            ctx.step,
            ctx.attempt,
            ctx.cancelled,
        ]

    flow = app.workflow("w").for_each("items", describe, "out", name="named")
    status = run(flow, {"x": 1, "items": ["a"]})
    assert status.state["out"] == [[1, "a", 0, "kept", status.id, "named", 1, False]]


def test_the_context_shows_the_budget_as_the_status_does(app, run, noop):
    seen = []
    look = app.step(lambda ctx: seen.extend([ctx.budget, status_of(ctx)]), name="look")

    def status_of(ctx):
        return app.workflow_status(ctx.run_id).budget

    run(app.workflow("w").max_cost_units(9).then(noop, cost_units=4).then(look))
    assert seen[0] == seen[1]
    assert (seen[0]["max_cost_units"], seen[0]["cost_units"]) == (9, 4)


def test_models_and_dataclasses_arrive_validated_and_are_stored_as_dicts(app, run):
    @app.step
    def order() -> Order:
        return Order(lines=[Line(size=Size.LARGE, unitPrice=3)])

    @app.step
    def price(state: Order, item: Line) -> Point:
        assert state.lines == [item]
        assert item.size is Size.LARGE
        return Point(item.unit_price)

    @app.step
    def move(state: Point) -> Point:
        return Point(state.x + 1, 5)

    flow = app.workflow("w").then(order).for_each("lines", price, "points").then(move)
    assert run(flow, Point("1")).state == {
        "x": 2,
        "y": 5,
        "lines": [{"size": "L", "unit_price": 3}],
        "points": [{"x": 3, "y": 0}],
    }


def test_a_model_defined_inside_a_function_is_found(app, run):
    class Local(BaseModel):
        n: int

    @app.step
    def read(state: Local, item: Local | None):
        return state.n + item.n

    status = run(app.workflow("w").for_each("items", read, "out"), {"n": 1, "items": [{"n": "2"}]})
    assert status.state["out"] == [3]


def test_an_annotation_that_only_type_checkers_see_leaves_plain_data(app, run):
    @app.step
    def read(state: Mapping[str, int]):
        return {"kind": type(state).__name__}

    assert run(app.workflow("w").then(read)).state == {"kind": "dict"}


def test_any_kind_of_callable_can_be_a_handler(app, run):
    class Mover:
        async def __call__(self, state: Point):
            return {"x": state.x + 1}

        def method(self, state: Point):
            return {"x": state.x + 10}

    def add(amount, state: Point):
        return {"x": state.x + amount}

    async def later(state: Point):
        return {"x": state.x + 1000}

    @functools.wraps(later)
    def wrapped(**given):
        return later(**given)

    flow = app.workflow("w")
    for at, each in enumerate([Mover(), Mover().method, functools.partial(add, 100), wrapped]):
        flow = flow.then(app.step(each, name=f"handler{at}", max_attempts=1))
    assert run(flow, {"x": 0}).state == {"x": 1111}


def test_runs_go_on_after_a_model_moves_and_fail_clearly_if_it_no_longer_fits(app, url, types):
    class Renamed(BaseModel):
        x: int
        y: str

    def read(state: Renamed):
        return {"read": state.y}

    flow = app.workflow("w").wait_for_signal("go").then(app.step(lambda: None, name="read"))
    fits, misfits = flow.dispatch(Point(1, "a")), flow.dispatch(Point(1, 2))
    with Reins(url) as deployed:
        deployed.step(read)
        for run_id in fits, misfits:
            deployed.signal(run_id, "go")
        Worker(deployed).run_until_idle()
    assert app.result(fits, 0)["read"] == "a"
    assert "does not fit Renamed: y:" in app.workflow_status(misfits).failure.message
    assert types(misfits).count("AttemptStarted") == 1


def test_changing_what_a_handler_was_given_never_changes_the_run(app, run):
    @app.step(backoff=[0])
    def vandal(state, ctx, item=None):
        seen = repr([state["items"], item])
        state["items"][0].append("changed")
        (item or []).append("changed")
        assert ctx.attempt == 2
        return item and seen

    flow = app.workflow("w").then(vandal).for_each("items", vandal, "out")
    status = run(flow, {"items": [[1], [2]]})
    assert status.state == {"items": [[1], [2]], "out": ["[[[1], [2]], [1]]", "[[[1], [2]], [2]]"]}


def test_changing_a_value_after_handing_it_over_never_changes_the_run(app):
    state = {"list": [1]}
    run_id = app.workflow("w").wait_for_signal("go").dispatch(state)
    state["list"].append(2)
    app.workflow_status(run_id).state["list"].append(3)
    assert app.workflow_status(run_id).state == {"list": [1]}


def test_an_initial_state_cannot_steer_and_must_be_a_mapping(app, noop):
    for state in {"_next_step": "noop"}, {"_drop": []}, {"_x": 1}, {1: 1}, [1], "text":
        with pytest.raises(PayloadError, match="The initial state"):
            app.workflow("w").then(noop).dispatch(state)
    assert list(app.list_workflows()) == []


def test_eight_sync_handlers_run_at_once_by_default(app, run):
    barrier = threading.Barrier(8, timeout=30)
    meet = app.step(barrier.wait, name="meet", max_attempts=1)
    status = run(app.workflow("w").for_each("items", meet, "out"), {"items": [0] * 8})
    assert sorted(status.state["out"]) == list(range(8))


def test_no_more_handlers_run_at_once_than_the_concurrency(app):
    running, counts = set(), []

    @app.step
    async def count(ctx):
        running.add(ctx.key)
        counts.append(len(running))
        await asyncio.sleep(0.01)
        running.remove(ctx.key)

    for _ in range(3):
        app.workflow("w").for_each("items", count, "out").dispatch({"items": [0] * 5})
    Worker(app, concurrency=3).run_until_idle()
    assert (len(counts), max(counts)) == (15, 3)
