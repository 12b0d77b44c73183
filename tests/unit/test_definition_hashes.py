"""What a definition's hash covers, and what it leaves out."""

import hashlib
from datetime import timedelta

import cbor2

from reins import Reins


def test_the_hash_is_the_sha_256_of_the_canonical_form_without_defaults(offline):
    flow = offline.workflow("w").max_transitions(2).then(offline.step(lambda: None, name="a"))
    steps = [{"kind": "then", "name": "a", "call": {"handler": "a"}}]
    form = {"name": "w", "limits": {"max_transitions": 2}, "steps": steps}
    assert flow.definition_hash == hashlib.sha256(cbor2.dumps(form, canonical=True)).hexdigest()


def test_the_hash_ignores_order_spelling_keys_and_bodies(offline):
    offline.step(lambda: 1, name="a", cost_units=2, timeout=60)
    first = offline.workflow("w").version("1").max_transitions(2).max_cost_units(3).then("a")

    other = Reins("sqlite:///other.db")
    other.step(lambda state: 2, name="a", max_attempts=7)
    options = {"timeout": timedelta(minutes=1), "max_attempts": 3, "cost_units": 2, "name": "a"}
    second = other.workflow("w").max_cost_units(9).then("a", **options).idempotency_key("k")
    second = second.max_cost_units(3).max_transitions(2).version("1")
    assert first.definition_hash == second.definition_hash


def test_the_hash_covers_all_that_changes_what_a_run_does(offline):
    for name in "ab":
        offline.step(lambda: None, name=name)
    start = offline.workflow("w")
    base = start.then("a")
    variants = [
        base,
        offline.workflow("x").then("a"),
        base.version("1"),
        base.max_transitions(5),
        base.max_transitions(6),
        base.max_cost_units(5),
        start.then("b", name="a"),
        start.then("a", name="b"),
        start.then("a", cost_units=0),
        start.then("a", max_attempts=1),
        start.then("a", backoff=[1]),
        start.then("a", timeout=1),
        base.then("b"),
        start.then("b").then("a"),
        start.start_workflows("items", base),
        start.start_workflows("items", base.version("1")),
        start.start_workflows("items", "w"),
    ]
    assert len({variant.definition_hash for variant in variants}) == len(variants)
