"""Each key that a model puts into a state has the class that it was last given, for any reader."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any

import numpy as np
import pytest
from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainSerializer, PrivateAttr


class Approved(BaseModel):
    reason: str = ""


class Declined(BaseModel):
    reason: str = ""


class Review(BaseModel):
    turn: int = 0
    verdict: Approved | Declined


class Reviews(BaseModel):
    turn: int = 0
    verdicts: list[Approved | Declined]


class Case(BaseModel):
    review: Review


class Refusal(BaseModel):
    verdict: Declined


class Refusals(BaseModel):
    verdicts: list[Declined]


class Box:
    def __init__(self, held):
        self.held = held


@pytest.fixture
def reader(app):
    """A step that keeps the `repr` of its state, read as this class."""

    def reader(kind):
        def read(state):
            return {"seen": repr(state)}

        read.__annotations__["state"] = kind
        return app.step(read)

    return reader


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (Review(verdict=Declined()), Review(verdict=Approved())),
        (Reviews(verdicts=[Declined()]), Reviews(verdicts=[Approved(), Approved()])),
        (Case(review=Review(verdict=Declined())), Case(review=Review(verdict=Approved()))),
    ],
    ids=["field", "list", "nested"],
)
def test_a_class_replaces_another_with_the_same_data(app, run, reader, first, second):
    flow = app.workflow("w").then(app.step(lambda: second, name="again")).then(reader(type(first)))
    assert run(flow, first).state["seen"] == repr(second)


def test_a_signal_replaces_a_class_with_the_same_data(app, settle, reader):
    flow = app.workflow("w").wait_for_signal("review").then(reader(Review))
    run_id = flow.dispatch(Review(verdict=Declined()))
    app.signal(run_id, "review", Review(verdict=Approved()))
    assert settle(run_id).state["seen"] == repr(Review(verdict=Approved()))


def test_a_field_keeps_its_class_when_another_model_reads_it(app, run, reader):
    status = run(app.workflow("w").then(reader(Review)), Refusal(verdict=Declined()))
    assert status.state["seen"] == repr(Review(verdict=Declined()))


def test_the_items_of_a_models_list_keep_their_class(app, run):
    @app.step
    def read(item: Approved | Declined):
        return repr(item)

    flow = app.workflow("w").for_each("verdicts", read, "seen")
    assert run(flow, Refusals(verdicts=[Declined()])).state["seen"] == [repr(Declined())]


def test_a_validator_that_makes_a_fields_class_is_still_given_data(app, run, reader):
    class Parsed(BaseModel):
        verdict: Annotated[Approved | Declined, BeforeValidator(lambda data: Declined(**data))]

    status = run(app.workflow("w").then(reader(Parsed)), given := Parsed(verdict={}))
    assert status.state["seen"] == repr(given)


@pytest.mark.parametrize("is_masked", [False, True])
def test_a_value_with_no_equality_is_judged_by_its_contents(app, run, is_masked):
    class Held(BaseModel):
        model_config = ConfigDict(arbitrary_types_allowed=True)

        array: Annotated[np.ndarray, BeforeValidator(np.array), PlainSerializer(np.ndarray.tolist)]
        box: Annotated[
            Box, BeforeValidator(Box), PlainSerializer(lambda box: "*" if is_masked else box.held)
        ]
        _client: Box = PrivateAttr(default_factory=lambda: Box("unused"))

    @app.step
    def read(state: Held):
        return {"seen": [state.array.tolist(), state.box.held]}

    given = Held(array=[1, 2], box="a")
    given._client.held = "used"
    status = run(app.workflow("w").then(read), given)
    if is_masked:
        assert "box of Held was not stored" in status.failure.message
    else:
        assert status.state["seen"] == [[1, 2], "a"]


def test_a_large_state_can_be_copied_by_its_type(app, run):
    @dataclass
    class Request:
        context: Any

    @app.step
    def write(state, item):
        notes = asdict(Request(state))["context"]["notes"]
        notes.append(item)
        return notes

    state = {"items": [1, 2, 3], "notes": [], "text": "x" * 300_000}
    status = run(app.workflow("w").for_each("items", write, "out"), state)
    assert status.state["out"] == [[1], [2], [3]]
