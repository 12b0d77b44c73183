import re
from collections import namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, IntEnum, StrEnum
from uuid import UUID
from zoneinfo import ZoneInfo

import cbor2
import pytest
from pydantic import BaseModel

from reins import PayloadError, Reins, Worker
from support.sql import execute

PARIS = ZoneInfo("Europe/Paris")
SCALARS = [
    *(None, True, False, 0, 1, -(2**64) - 1, 10**400),
    *(1.0, -0.0, 0.1, 5e-324, float("inf"), float("nan")),
    *("", "a\0b", "é😀\r\n\ufeff", b"", b"\0\xff"),
    *map(Decimal, ["1.10", "-0.00", "1E+999", "NaN", "-Infinity"]),
    *(UUID(int=7), date.min, date.max, timedelta.min, timedelta.max, timedelta(microseconds=-1)),
    *(time(1, 2, 3, 4), time(1, fold=1), time(1, tzinfo=UTC), time(1, tzinfo=PARIS)),
    *(datetime.min, datetime.max, datetime(2026, 1, 1, tzinfo=UTC)),
    datetime(2026, 1, 1, tzinfo=timezone(-timedelta(hours=3, seconds=5))),
    *(datetime(2026, 10, 25, 2, 30, tzinfo=PARIS, fold=fold) for fold in (0, 1)),
    datetime(2026, 3, 29, 2, 30, tzinfo=PARIS),
]
KEPT = [*SCALARS, [], {}, set(), {"z": 1, "a": {"_b": [2]}}]
KEPT += [{each: 1} for each in SCALARS] + [{each} for each in SCALARS]


class Inner(BaseModel):
    at: datetime
    amount: Decimal


@dataclass
class Outer:
    inner: list[Inner]


def test_values_come_back_equal_and_of_the_same_type_by_every_road(app, url):
    echo = app.step(lambda item: item, name="echo")
    copy = app.step(lambda state: {"result": state["input"]}, name="copy")
    child = app.workflow("child").wait_for_signal("go", "payload")
    flow = app.workflow("w").then(copy).for_each("input", echo, "outputs")
    flow = flow.start_workflows("whole", child).wait_for_workflows()
    run_id = flow.dispatch({"input": KEPT, "whole": [KEPT]})
    Worker(app).run_until_idle()
    app.signal(app.workflow_status(run_id).state["started_workflow_ids"][0], "go", KEPT)
    Worker(app).run_until_idle()
    with Reins(url) as restarted:
        state = restarted.result(run_id, 0)
    (child_state,) = state["workflow_results"]
    for found in state["input"], state["result"], state["outputs"], *child_state.values():
        assert repr(found) == repr(KEPT)


def test_a_snapshot_changes_no_value(app, url):
    flow = app.workflow("w").wait_for_signal("a").wait_for_signal("b").wait_for_signal("c", "c")
    run_id = flow.dispatch({"kept": KEPT, "ballast": "y" * 40_000})
    app.signal(run_id, "c", KEPT)
    app.signal(run_id, "a", {"ballast": "x" * 200_000})
    assert execute(url, "SELECT count(*) FROM reins_stream_snapshots") == [(1,)]
    with Reins(url) as restarted:
        assert repr(restarted.workflow_status(run_id)) == repr(restarted.replay(run_id))
        restarted.signal(run_id, "b")
        state = restarted.result(run_id, 0)
    assert repr(state["kept"]) == repr(state["c"]) == repr(KEPT)


def test_tuples_enums_and_models_become_plain_data(app):
    colour, rank = Enum("Colour", {"RED": (1, "r")}), IntEnum("Rank", "ONE")
    word, moment = StrEnum("Word", "HI"), datetime(2026, 1, 1, tzinfo=PARIS)
    given = [(1, (2,)), namedtuple("Pair", "a b")(1, 2), colour.RED, {word.HI: {rank.ONE}}]
    given.append(Outer([Inner(at=moment, amount=Decimal("1.50"))]))
    plain = [[1, [2]], [1, 2], [1, "r"], {"hi": {1}}]
    plain.append({"inner": [{"at": moment, "amount": Decimal("1.50")}]})
    run_id = app.workflow("w").delay(60).dispatch({"value": given})
    assert repr(app.workflow_status(run_id).state["value"]) == repr(plain)


def test_a_change_of_type_alone_is_a_change(app, run):
    retype = app.step(lambda: {"a": True, "b": [1.0], "c": {"y": 2, "x": 1}}, name="retype")
    status = run(app.workflow("w").then(retype), {"a": 1, "b": [1], "c": {"x": 1, "y": 2}})
    assert repr(status.state) == repr(retype())


def cycle():
    loop = []
    loop.append(loop)
    return loop


@pytest.mark.parametrize(
    ("value", "told"),
    [
        (object(), "client is of the type object"),
        (1j, "complex"),
        (frozenset(), "frozenset"),
        (bytearray(), "bytearray"),
        (re.compile("a"), "Pattern"),
        (cbor2.CBORTag(1, 1), "CBORTag"),
        (Outer, "client is of the type type"),
        (iter([]), "iterator"),
        ({(1, 2): 3}, "client has a tuple as a key"),
        ({(1, 2)}, "client has a tuple as a member"),
        (cycle(), "client[0] contains itself"),
        ("\udc80", "client is not valid Unicode"),
        ({"\udc80": 1}, "has a key that is not valid Unicode"),
        (Outer([{"a b": print}]), "client.inner[0]['a b']"),
    ],
    ids=lambda each: each if isinstance(each, str) and each.isascii() else "",
)
def test_any_other_value_is_refused_with_its_path(offline, value, told):
    with pytest.raises(PayloadError) as refusal:
        offline.workflow("w").delay(1).dispatch({"results": [0, 0, 0, {"client": value}]})
    assert "results[3].client" in str(refusal.value)
    assert told in str(refusal.value)


def test_an_unstorable_output_fails_the_run_with_its_path(app, run):
    connect = app.step(lambda item: {"client": item or object()}, name="connect")
    status = run(app.workflow("w").for_each("items", connect, "results"), {"items": [1, 1, 1, 0]})
    assert "results[3].client" in status.failure.message
