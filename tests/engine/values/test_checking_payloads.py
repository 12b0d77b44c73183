"""A payload is judged alike with and without its model, and a bad one harms only its sender."""

import json
import sys
from collections.abc import Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, Flag
from typing import Annotated, Literal, NamedTuple
from uuid import UUID

import pytest
from integrations.transactions.clients import Client
from pydantic import (
    AliasChoices,
    AwareDatetime,
    BaseModel,
    Field,
    HttpUrl,
    IPvAnyAddress,
    create_model,
    field_validator,
    model_validator,
)
from pydantic.json_schema import GenerateJsonSchema

from reins import PayloadError, Reins, Worker


class Line(BaseModel, extra="forbid"):
    unit_price: int = Field(alias="price", gt=0)
    note: str = Field("", validation_alias=AliasChoices("n", "remark"))


class Gift(Line):
    card: str


class Node(BaseModel):
    children: list["Node"]


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


class Point(NamedTuple):
    x: int
    y: int = 0


NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
FIELDS = [
    (datetime, [NOON, "2026-01-01T12:00", 1767268800, date(2026, 1, 1)], ["soon", None]),
    (AwareDatetime, [NOON], [datetime(2026, 1, 1)]),
    (Annotated[date, Field(gt=date(2020, 1, 1))], ["2026-01-01"], ["2026-13-01", "2019-01-01"]),
    (time, [time(1), "01:00"], ["noon"]),
    (timedelta, [timedelta(hours=1), 60, "PT1M"], ["long"]),
    (UUID, [UUID(int=1), str(UUID(int=1))], ["1"]),
    (
        Annotated[Decimal, Field(gt=0, decimal_places=2)],
        [Decimal("1E+3"), 1.5],
        ["a", "-1", "0.001"],
    ),
    (int | None, [5, "5", 5.0, None], [5.5, "five"]),
    (float, [float("inf"), Decimal("1.5")], ["many"]),
    (bool, [True, "true", 0], [2]),
    (Annotated[bytes, Field(max_length=3)], [b"abc"], [b"abcd"]),
    (Annotated[str, Field(pattern=r"^\p{L}+$")], ["é"], ["1", 1]),
    (HttpUrl, ["https://example.com"], ["nowhere", "ftp://example.com"]),
    (Enum("Size", {"LARGE": "L"}), ["L"], ["M"]),
    (Flag("Access", ["READ", "WRITE"]), [1, 3], ["all"]),
    (Annotated[set[Literal["a", "b"]], Field(min_length=2)], [["a", "b"]], [["a", "a"]]),
    (Annotated[timedelta, Field(gt=timedelta(0))], [1], [-1]),
    (Annotated[time, Field(ge=time(9))], ["09:00"], ["08:00"]),
    (IPvAnyAddress, ["::1"], ["here"]),
    (set[int], [{1}, [1, 1]], [["a"]]),
    (tuple[int, str], [(1, "a")], [(1,), (1, "a", 2)]),
    (Point, [Point(1), [1]], [[]]),
    (dict[int, date], [{1: "2026-01-01"}], [{"a": "2026-01-01"}, {1: "today"}]),
    (Line, [Line(price=1), {"price": 1, "remark": "a"}], [{"unit_price": 0}, {"price": 1, "x": 1}]),
    (Line, [Gift(price=1, card="a")], [{"price": 1, "card": "a"}]),
    (Node, [{"children": [{"children": []}]}], [{"children": [{}]}]),
    (Annotated[Cat | Dog, Field(discriminator="kind")], [Dog(kind="dog")], [{"kind": "cow"}]),
]


def test_a_sender_without_the_model_judges_a_payload_as_the_model_does(app, url):
    fields = {f"at{at}": (hint, None) for at, (hint, _, _) in enumerate(FIELDS)}
    flow = app.workflow("w").wait_for_signal("first")
    run_id = flow.wait_for_signal("go", "payload", model=create_model("M", **fields)).dispatch()
    with Reins(url) as without_the_class:
        for sender in app, without_the_class:
            for name, (_, valid, invalid) in zip(fields, FIELDS, strict=True):
                for value in valid:
                    sender.signal(run_id, "go", {name: value})
                for value in invalid:
                    with pytest.raises(PayloadError, match=name):
                        sender.signal(run_id, "go", {name: value})


def test_a_decimal_field_hashes_alike_whether_or_not_pydantic_gives_it_a_pattern(
    offline, monkeypatch
):
    def hash_with(described):
        monkeypatch.setattr(GenerateJsonSchema, "decimal_schema", lambda *_: json.loads(described))
        model = create_model("Payment", amount=(Decimal, ...))
        return offline.workflow("w").wait_for_signal("paid", model=model).definition_hash

    bare = '{"anyOf": [{"type": "number"}, {"type": "string"}]}'
    assert hash_with(bare) == hash_with(bare.replace('"string"', '"string", "pattern": "^1$"'))


class Unprintable(Exception):
    def __str__(self):
        raise TypeError


FAULTS = {
    "KeyError": lambda: {}["plan"],
    "SystemExit": sys.exit,
    "Unprintable": lambda: (_ for _ in ()).throw(Unprintable()),
    "LookupError": lambda: (_ for _ in ()).throw(LookupError("\udc80")),
}


class Choice(BaseModel):
    plan: str

    @field_validator("plan")
    @classmethod
    def known(cls, plan):
        return FAULTS[plan]() if plan in FAULTS else plan


def test_a_validator_that_raises_anything_refuses_only_that_signal(app, url):
    flow = app.workflow("w").wait_for_signal("choose", model=Choice)
    run_ids, bystander = {fault: flow.dispatch() for fault in FAULTS}, flow.dispatch()
    with Reins(url) as without_the_class, Client(without_the_class, url) as client:
        for fault, run_id in run_ids.items():
            with pytest.raises(PayloadError, match=f"plan: a validator raised .*{fault}"):
                app.signal(run_id, "choose", {"plan": fault})
            client.signal(run_id, "choose", {"plan": fault})
        client.signal(bystander, "choose", {"plan": "free"})
        client.commit()

    Worker(app).run_until_idle()

    assert app.result(bystander, 0) == {"plan": "free"}
    for fault, run_id in run_ids.items():
        refusal = app.history(run_id)[-1]
        assert (refusal.type, fault in refusal.reason) == ("SignalRefused", True)
        app.signal(run_id, "choose", {"plan": "free"})
    assert {row.status for row in app.list_workflows()} == {"completed"}


def test_a_result_that_raises_while_it_is_stored_fails_only_its_run(app, run):
    class Remote(Mapping):
        __getitem__ = __iter__ = __len__ = lambda *_: {}["gone"]

    @app.workflow("flow").as_code
    async def flow(run, state):
        return {"remote": Remote()}

    assert "it raised KeyError: 'gone'" in run(flow).failure.message


def test_a_keyboard_interrupt_that_a_validator_raises_does_not_end_the_worker(app, url):
    class Impatient(BaseModel):
        @model_validator(mode="after")
        def interrupt(self):
            raise KeyboardInterrupt

    run_id = app.workflow("w").wait_for_signal("go", model=Impatient).dispatch()
    with Reins(url) as without_the_class, Client(without_the_class, url) as client:
        client.signal(run_id, "go", {})
        client.commit()
    with pytest.raises(KeyboardInterrupt):  # On the main thread, it could be Ctrl-C.
        app.workflow_status(run_id)

    Worker(app).run_until_idle()
    assert "a validator raised KeyboardInterrupt" in app.history(run_id)[-1].reason
