"""What can be stored, and how the state is measured."""

from decimal import Decimal
from functools import partial, reduce
from uuid import UUID

import pytest

from reins.domain.errors import PayloadError
from reins.domain.values import codec, ids, sizes
from reins.domain.values.state import State, Update

from .vocabulary import START, after, dispatched, step


def stored(value):
    return codec.decode(codec.encode(value, "The value"))


@pytest.mark.parametrize(
    "value",
    [True, 2**80, 1.0, b"\0", Decimal("1.10"), UUID(int=1), START, {1, 2}, {1: [None]}],
    ids=repr,
)
def test_a_value_comes_back_equal_and_of_its_own_type(value):
    assert repr(stored(value)) == repr(value)


def test_a_refusal_gives_the_path_to_what_cannot_be_stored():
    with pytest.raises(PayloadError, match=r"rows\[1\]\.cell is of the type object"):
        stored({"rows": [0, {"cell": object()}]})


def test_a_value_that_contains_itself_is_refused():
    (cycle := []).append(cycle)
    with pytest.raises(PayloadError, match="a cycle"):
        stored(cycle)


def test_a_value_may_be_nested_to_the_limit_and_no_deeper():
    deepest = reduce(lambda inner, _: [inner], range(sizes.MAX_DEPTH), 0)
    assert stored(deepest) == deepest
    with pytest.raises(PayloadError, match="nested deeper"):
        stored([deepest])


def test_shared_parts_count_each_time_without_being_walked_again():
    with pytest.raises(PayloadError, match="larger than the limit"):
        stored(reduce(lambda inner, _: [inner, inner], range(60), 0))


def messages(last):
    return [{"role": "user", "parts": [{"text": "é", "n": n}, 1.5, None]} for n in range(20)] + [
        last
    ]


@pytest.mark.parametrize("last", ["plain", (1, 2), {3}, START, True], ids=repr)
def test_a_long_list_is_stored_as_its_members_would_be(last):
    assert repr(stored(messages(last))) == repr([*map(stored, messages(last))])


@pytest.mark.parametrize(
    ("last", "reason"),
    [
        ({"text": "\ud800"}, r"\[20\]\.text is not valid Unicode"),
        ({"\ud800": 1}, r"\[20\] has a key that is not valid Unicode"),
        ({(1, 2): 1}, "has a tuple as a key"),
        ([{"k" * 2**20: 0}] * 2**15, "larger than the limit"),
        ([1 << 2**23] * 2**15, "larger than the limit"),
        (reduce(lambda inner, _: [inner] * 20, range(60), 0), "larger than the limit"),
    ],
    ids=range(6),
)
def test_a_long_list_is_refused_for_the_same_reasons(last, reason):
    with pytest.raises(PayloadError, match=reason):
        stored(messages(last))


def test_a_long_list_counts_towards_the_depth_wherever_it_is_reached():
    deepest = messages(reduce(lambda inner, _: [inner], range(sizes.MAX_DEPTH - 2), 0))
    assert stored([deepest]) == [deepest]
    for too_deep in ([[deepest]], [deepest, [deepest]]):
        with pytest.raises(PayloadError, match="nested deeper"):
            stored(too_deep)


def test_values_are_the_same_in_any_order_of_keys_but_not_across_types():
    encode = partial(codec.encode, what="The value")
    assert codec.is_same(encode({"a": 1, "b": 2}), encode({"b": 2, "a": 1}))
    assert not codec.is_same(encode(1), encode(1.0))


def test_the_size_of_a_state_is_known_exactly_before_it_changes():
    state = State().changed(Update.of_data({"a": 1, "b": "text"}, "It").put, {}, ())
    update = Update.of_result({"a": "x" * 300, "c": None, "_drop": ["b"]}, "It")
    changed = state.changed(update.put, {}, update.drop)
    assert state.size_after(update) == changed.size == len(changed.encoded())


def test_an_event_holds_only_the_tail_of_a_list_that_grew():
    run = dispatched(step("a"), state={"log": ["x" * 40], "same": 1})
    completed, _ = run.complete("a", {"log": ["x" * 40, "new"], "same": 1})
    assert (completed.put, codec.decode(completed.extend["log"])) == ({}, ["new"])
    assert run.state["log"] == ["x" * 40, "new"]


def test_run_ids_sort_by_the_microsecond_of_their_dispatch():
    assert ids.new_run_id(START, 2**62 - 1) < ids.new_run_id(after(1e-6), 0)
