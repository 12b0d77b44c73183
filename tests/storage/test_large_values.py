import copy
import json
import pickle
import tracemalloc
from typing import Any

import cbor2
import pydantic_core
import pytest
from pydantic import BaseModel, TypeAdapter

from reins import PayloadError, Reins, Worker
from support.sql import execute

MIB = 2**20


@pytest.fixture
def url(sqlite_url):
    """These rules are judged before anything reaches a store, so one will do."""
    return sqlite_url


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value


def doubled(times):
    value = ["x"]
    for _ in range(times):
        value = [value, value]
    return value


def test_nesting_may_reach_100_levels_counting_the_state(app, run):
    flow = app.workflow("w").then(app.step(lambda state: {"b": state["a"]}, name="copy"))
    assert run(flow, {"a": nested(99)}).state["b"] == nested(99)
    for depth in 100, 200_000:
        with pytest.raises(PayloadError, match="limit of 100"):
            flow.dispatch({"a": nested(depth)})


def test_a_value_shared_between_levels_cannot_hide_its_depth_or_size(offline):
    flow, shallow = offline.workflow("w").delay(1), nested(98)
    with pytest.raises(PayloadError, match="limit of 100"):
        flow.dispatch({"a": shallow, "b": [[shallow]]})
    with pytest.raises(PayloadError, match="16 MiB"):
        flow.dispatch({"a": doubled(90)})


def test_an_input_a_signal_and_a_result_may_each_reach_16_mib(app, run, types):
    fits = {"a": bytes(16 * MIB - 8)}
    too_big = {"a": fits["a"] + b"!"}
    assert len(cbor2.dumps(fits)) == 16 * MIB
    flow = app.workflow("w").wait_for_signal("go")
    with pytest.raises(PayloadError, match="16 MiB"):
        flow.dispatch(too_big)
    run_id = flow.dispatch(fits)
    with pytest.raises(PayloadError, match="16 MiB"):
        app.signal(run_id, "go", too_big)
    assert types(run_id) == ["Dispatched"]

    big = app.step(lambda: too_big, name="big", backoff=[0])
    for flow in app.workflow("w").then(big), app.workflow("w").for_each("items", big, "out"):
        status = run(flow, {"items": [1]})
        assert "16 MiB" in status.failure.message
        assert types(status.id).count("AttemptStarted") == 1


def test_a_state_may_not_pass_64_mib(app):
    big = app.step(lambda: bytes(13 * MIB), name="big")
    run_id = app.workflow("w").for_each("items", big, "out").dispatch({"items": [0] * 5})
    Worker(app).run_until_idle()
    failure = app.workflow_status(run_id).failure
    assert (failure.error_type, "64 MiB" in failure.message) == ("PayloadError", True)


def test_a_for_each_may_not_pass_100_000_items(app, run, noop, calls):
    flow = app.workflow("w").for_each("items", noop, "out")
    assert app.workflow_status(flow.dispatch({"items": [0] * 100_001})).failure.message == (
        "100,001 items are more than the limit of 100,000."
    )
    assert app.workflow_status(flow.dispatch({"items": [0] * 100_000})).status == "running"


class LogReader(BaseModel):
    notes: Any
    text: str


USES = {
    "index": lambda state: {key: state[key] for key in state},
    "get": lambda state: {key: state.get(key) for key in state},
    "setdefault": lambda state: {key: state.setdefault(key) for key in state},
    "pop": lambda state: {key: state.pop(key) for key in list(state)},
    "popitem": lambda state: dict([state.popitem() for _ in list(state)][::-1]),
    "items": lambda state: dict(state.items()),
    "values": lambda state: dict(zip(state, state.values(), strict=True)),
    "unpack": lambda state: {**state},
    "dict": dict,
    "or": lambda state: state | {},
    "ror": lambda state: {} | state,
    "method": lambda state: state.copy(),
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "pickle": lambda state: pickle.loads(pickle.dumps(state)),
    "json": lambda state: json.loads(json.dumps(state)),
    "cbor": lambda state: cbor2.loads(cbor2.dumps(state)),
    "to_json": lambda state: json.loads(pydantic_core.to_json(state)),
    "adapter": lambda state: TypeAdapter(dict[str, Any]).validate_python(state),
    "model": lambda state: {"uses": state["uses"], **dict(LogReader.model_validate(state))},
}


def test_each_item_has_a_whole_dict_of_its_own_however_large_the_state(app):
    given = {"uses": [*USES, "index"], "notes": [["a"]], "text": "x" * 300_000}

    @app.step(max_attempts=1)
    def use(state, item):
        assert isinstance(state, dict)
        assert (state, repr(state)) == (given, repr(given))
        result = USES[item](state)
        assert result == given
        result["notes"][0].append(item)
        return item

    run_id = app.workflow("w").for_each("uses", use, "done").dispatch(given)
    Worker(app, concurrency=1).run_until_idle()
    assert app.result(run_id, 0) == given | {"done": given["uses"]}


def test_a_large_state_is_not_copied_for_each_item(app):
    kept = []
    keep = app.step(lambda state: kept.append((state, state["text"])), name="keep")
    state = {"items": [0] * 100, "text": "x" * MIB, "rows": [bytes(MIB)]}
    run_id = app.workflow("w").for_each("items", keep, "out").dispatch(state)
    tracemalloc.start()
    try:
        Worker(app).run_until_idle()
        in_use, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(app.result(run_id, 0)["out"]) == len(kept) == 100
    assert in_use < 30 * MIB


@pytest.mark.parametrize("store", ["sqlite_url", "postgres_url"])
def test_storage_about_doubles_when_the_turns_of_a_growing_list_double(request, store):
    def stored_bytes():
        tables = "reins_events", "reins_stream_snapshots"
        return sum(execute(url, f"SELECT sum(length(state)) FROM {t}")[0][0] or 0 for t in tables)

    def turn(state):
        messages = [*state["messages"], {"role": "user", "text": "x" * 1000}]
        again = {"_next_step": "turn"} if len(messages) < state["turns"] else {}
        return state | {"messages": messages} | again

    url, totals = request.getfixturevalue(store), []
    with Reins(url) as app:
        flow = app.workflow("chat").then(app.step(turn))
        for turns in 100, 200:
            run_id = flow.dispatch({"messages": [], "turns": turns})
            Worker(app).run_until_idle()
            assert len(app.replay(run_id).state["messages"]) == turns
            totals.append(stored_bytes())
    assert 1.5 < (totals[1] - totals[0]) / totals[0] < 2.5
