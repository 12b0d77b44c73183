"""A value comes back equal and of its type, or a `PayloadError` names the field."""

import base64
import inspect
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import cbor2
import numpy as np
import pytest
from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    PlainSerializer,
    PrivateAttr,
    SecretStr,
    field_serializer,
    field_validator,
    model_validator,
)
from typing_extensions import TypedDict

from reins import PayloadError, Reins, Worker
from reins.application.conversion.annotations import Converter
from reins.domain.values import codec, notes


class Approved(BaseModel):
    reason: str = ""


class Declined(BaseModel):
    reason: str = ""


class Tool(BaseModel):
    name: str


class Search(Tool):
    depth: int


class Agent(BaseModel):
    tool: Tool


class Price(BaseModel):
    cents: int

    @field_validator("cents")
    @classmethod
    def from_dollars(cls, dollars):
        return dollars * 100


class Mood(Enum):
    GLAD = "glad"


class Corner(Enum):
    ORIGIN = (0, 0)


class Masked(BaseModel):
    token: str

    @field_serializer("token")
    def mask(self, token):
        return "hidden"


class Excluding(BaseModel):
    token: str = Field("", exclude=True)


class Private(BaseModel):
    _token: str = PrivateAttr("")

    def holding(self, token):
        self._token = token
        return self


class Locking(BaseModel):
    path: Annotated[Path, PlainSerializer(str)]
    _lock: object = PrivateAttr(default_factory=object)


@pytest.fixture
def returned(app, settle):
    """What a workflow gets of a handler's result, live and on replay, or why it fails."""

    def returned(value, hint):
        def give():
            return value

        give.__annotations__["return"], seen = hint, []
        handler = app.step(give)

        @app.workflow("flow").as_code
        async def flow(run, state):
            seen.append(await run.step(handler))
            await run.wait_for_signal("go")

        if failure := settle(run_id := flow.dispatch()).failure:
            return failure
        app.signal(run_id, "go")
        assert settle(run_id).status == "completed"
        return seen

    return returned


@pytest.mark.parametrize(
    ("value", "hint"),
    [
        (Declined(), Approved | Declined),
        (Agent(tool=Search(name="web", depth=2)), Agent),
        (Search(name="web", depth=2), BaseModel),
        (Price(cents=5), Price),
        (Mood.GLAD, Literal[Mood.GLAD]),
        (Counter("aab"), Counter[str]),
        (defaultdict(list, a=[1]), defaultdict[str, list[int]]),
        (Corner.ORIGIN, Corner),
    ],
    ids=["union", "subclass", "any model", "validator", "literal", "counter", "default", "enum"],
)
def test_a_result_is_what_was_returned(returned, value, hint):
    assert repr(returned(value, hint)) == repr([value] * 2)


class Turn(TypedDict):
    content: str | Iterable[str]


class Chat(NamedTuple):
    turns: list[Turn]


TURN = {"content": ["a"], "reasoning": "b"}


@pytest.mark.parametrize(
    ("value", "hint"),
    [
        (([TURN], Price(cents=5)), tuple[list[Turn], Price]),
        (Chat([TURN]), Chat),
        ([Price(cents=5)], Iterable[Price]),
        ([], Iterable[Price]),
    ],
    ids=["typed dict", "named tuple", "iterable", "empty"],
)
def test_plain_data_around_a_model_or_in_a_tuple_is_not_validated_away(value, hint):
    converter = Converter(hint, "It")
    assert repr(converter.decoded(codec.encode(value, "It"))) == repr(value)


@pytest.mark.parametrize(
    "value",
    [Masked(token="hunter2"), Excluding(token="hunter2"), Private().holding("hunter2")],
    ids=lambda value: type(value).__name__,
)
def test_a_field_that_was_kept_out_of_storage_is_named(returned, value):
    failure = returned(value, type(value))
    assert failure.error_type == "PayloadError"
    assert f"token of {type(value).__name__} was not stored" in failure.message


def test_a_model_that_refuses_its_own_fields_is_told_so(returned):
    class Tags(BaseModel):
        tags: Annotated[list[str], BeforeValidator(lambda text: text.split(","))]

    message = returned(Tags(tags="a,b"), Tags).message
    assert "tags: a validator raised AttributeError" in message
    assert "must accept its own fields" in message


def test_what_a_model_makes_again_is_not_missed(returned):
    live, replayed = returned(Locking(path=Path("/srv")), Locking)
    assert live.path == replayed.path == Path("/srv")


def test_what_a_model_hides_is_never_stored(app):
    given = {"masked": Masked(token="hunter2"), "excluded": Excluding(token="hunter2")}
    run_id = app.workflow("w").delay(60).dispatch(given)
    assert app.workflow_status(run_id).state == {"masked": {"token": "hidden"}, "excluded": {}}
    assert b"hunter2" not in b"".join(app.history(run_id)[0].encoded_state.values())


@pytest.mark.parametrize(
    ("value", "told"),
    [
        (np.float64(1), r"numpy\.float64.*\.item\(\)"),
        (np.True_, r"numpy\.bool.*\.item\(\)"),
        (np.zeros(2), r"numpy\.ndarray.*\.tolist\(\)"),
        (SecretStr("hunter2"), r"pydantic\.SecretStr.*get_secret_value\(\)"),
        (type("Markup", (str,), {})("a"), r"Markup.*with str\(\)"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_refusal_gives_the_real_type_and_the_way_out(offline, value, told):
    with pytest.raises(PayloadError, match=f"scores\\[0\\] is of the type .*{told}"):
        offline.workflow("w").delay(1).dispatch({"scores": [value]})


def test_data_is_validated_once_and_a_model_not_again(app, run):
    seen = []

    @app.step
    def typed(state: Price):
        seen.append(state.cents)
        return state

    untyped = app.step(lambda state: state | {"other": 1}, name="untyped")
    flow = app.workflow("w").then(typed).then(untyped).then(typed, name="again")
    assert run(flow, {"cents": 5}).state == run(flow, Price(cents=5)).state
    assert seen == [500] * 4


def test_a_model_still_derives_a_field_from_keys_that_have_changed(app, run):
    class Basket(BaseModel):
        prices: list[int]
        total: int = 0

        @model_validator(mode="after")
        def add_up(self):
            self.total = sum(self.prices)
            return self

    @app.step
    def read(state: Basket):
        return {"read": state.total}

    flow = app.workflow("w").then(app.step(lambda: {"prices": [1, 2]}, name="add")).then(read)
    assert run(flow, Basket(prices=[1])).state["read"] == 3


def test_a_state_becomes_another_member_of_a_union_when_it_gains_that_members_keys(app, run):
    class Published(BaseModel):
        reason: str
        url: str

    @app.step
    def publish(state: Approved | Declined | Published):
        seen.append(type(state))
        return {"url": "/1"}

    seen = []
    run(app.workflow("w").then(publish).then(publish, name="again"), Declined())
    assert seen == [Declined, Published]


def test_another_process_finds_the_classes_under_another_module_name(app, url, settle):
    @app.step
    def read(item: Approved | Declined | Agent | Price):
        return repr(item)

    given = [Declined(), Agent(tool=Search(name="web", depth=2)), Price(cents=5)]
    app.register(app.workflow("w").for_each("given", read, "seen"))
    Worker(app).run_until_idle()
    classes = map(inspect.getsource, (Declined, Tool, Search, Agent, Price))
    script = f"""import reins, sys
from pydantic import BaseModel, field_validator
{"".join(classes)}
given = [Declined(), Agent(tool=Search(name="web", depth=2)), Price(cents=5)]
print(reins.Reins(sys.argv[1]).dispatch("w", dict(given=given)))"""
    run_id = subprocess.check_output([sys.executable, "-c", script, url], text=True).strip()
    assert settle(run_id).state["seen"] == [*map(repr, given)]


def test_with_no_annotation_a_value_is_plain_data_of_the_same_size(app, run):
    given = {"verdict": Declined(), "pair": (1, Mood.GLAD), "agent": Agent(tool=Tool(name="a"))}
    plain = {"verdict": {"reason": ""}, "pair": [1, "glad"], "agent": {"tool": {"name": "a"}}}
    final = plain | {"out": [plain] * 2}

    @app.step
    def read(state: dict[str, Any]):
        assert repr(state) == repr(plain)
        return given

    flow = app.workflow("w").max_state_bytes(len(cbor2.dumps(final))).for_each("pair", read, "out")
    status = run(flow, given)
    assert repr(status.state) == repr(final)
    assert status.budget["public_state_bytes"] == len(cbor2.dumps(final))
    assert cbor2.loads(app.history(status.id)[0].encoded_state["pair"]) == plain["pair"]


def test_a_growing_list_of_models_is_stored_once_and_keeps_their_classes(app, run):
    verdicts, seen = [(Approved, Declined)[at % 2](reason="x" * 50) for at in range(6)], []

    @app.step
    def turn(state):
        grown = [*state["all"], verdicts[len(state["all"])]]
        return {"all": grown, "_next_step": "turn" if len(grown) < len(verdicts) else None}

    @app.step
    def read(item: Approved | Declined, index):
        seen.append((index, item))

    status = run(app.workflow("w").then(turn).for_each("all", read, "out"), {"all": verdicts[:1]})
    assert sorted(seen) == [*enumerate(verdicts)]
    assert not any("all" in getattr(event, "put", ()) for event in app.history(status.id))


def test_a_typed_state_shares_nothing_between_items_however_large(app):
    @dataclass
    class Loose:
        notes: Any

    @app.step
    def write(state: Loose, item):
        state.notes.append(item)
        return state.notes

    state = {"items": [1, 2, 3], "notes": [], "text": "x" * 300_000}
    run_id = app.workflow("w").for_each("items", write, "out").dispatch(state)
    Worker(app, concurrency=1).run_until_idle()
    assert app.result(run_id, 0)["out"] == [[1], [2], [3]]


def test_a_subclass_that_is_not_loaded_is_named_and_never_imported(app, run, tmp_path, monkeypatch):
    (tmp_path / "plugins.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)

    class Elsewhere(BaseModel):
        """As another process has the base, and a subclass of it."""

    base = type("Tool", (Elsewhere,), {"__annotations__": {"name": str}, "__module__": __name__})
    plugin = type("Plugin", (base,), {"__annotations__": {"key": int}, "__module__": "plugins"})

    @app.step
    def use(item: Tool):
        return item.name

    flow = app.workflow("w").for_each("tools", use, "out")
    message = run(flow, {"tools": [plugin(name="a", key=1)]}).failure.message
    assert "key is a field of the subclass Plugin" in message
    assert "plugins" not in sys.modules


def test_bytes_that_look_like_notes_are_data(app, run):
    lookalike = notes.noted(b"\x01", {notes.CLASS: "x" * 100})
    echo = app.step(lambda item: item, name="echo")
    status = run(app.workflow("w").for_each("all", echo, "out"), {"all": [lookalike]})
    assert status.state == {"all": [lookalike], "out": [lookalike]}
    assert status.budget["public_state_bytes"] == len(cbor2.dumps(status.state))


def test_bytes_that_look_like_notes_are_data_in_code_too(app, settle):
    lookalike = notes.noted(b"\x01", {notes.CLASS: "x" * 100})

    @app.step
    def echo(item, ctx):
        ctx.emit(item)
        ctx.emit(item)
        return item

    @app.workflow("w").as_code
    async def flow(run, state):
        return {"out": await run.for_each([lookalike] * 2, echo)}

    status = settle(flow.dispatch())
    assert status.state == {"out": [lookalike] * 2}
    assert [chunk.value for chunk in app.stream(status.id)] == [lookalike] * 4


@pytest.mark.parametrize("forged", [[1], {"a": {}}, {0: "text"}, {notes.CLASS: {}}])
def test_an_import_with_malformed_notes_is_refused(app, tmp_path, forged):
    document = app.export(app.workflow("w").delay(60).dispatch({"pair": (1, 2)}))
    first = cbor2.loads(base64.b64decode(document["events"][0]["cbor"]))
    first["state"]["pair"] = notes.noted(cbor2.dumps([1, 2]), forged)
    document["events"][0]["cbor"] = base64.b64encode(cbor2.dumps(first)).decode()
    with Reins(f"sqlite:///{tmp_path}/b.db") as other, pytest.raises(ValueError, match="notes"):
        other.import_run(document)
