"""Keys with the same CRC-32 are still two keys."""

import json
from zlib import crc32

import pytest

from reins.application.reins import runtime_of
from reins.infrastructure.statistics import counting
from support.sql import execute

from .menagerie import differences

ALIKE = ("plumless", "buckeroo")


@pytest.fixture
def flow(app):
    first, second = ALIKE
    assert crc32(first.encode()) == crc32(second.encode())
    flow = app.workflow("flow").max_state_bytes(1000)
    return flow.wait_for_signal("a", first).wait_for_signal("b", second).wait_for_signal("end")


def counted_size(app, url):
    counting.catch_up(runtime_of(app).store)
    return execute(url, "SELECT max(used) FROM reins_run_limits")[0][0]


def test_as_keys_of_a_dispatch_a_signal_and_the_state(app, url, flow):
    run_id, other_id = (app.dispatch(flow, idempotency_key=key) for key in ALIKE)
    for name, key in zip("ab", ALIKE, strict=True):
        app.signal(run_id, name, "x", idempotency_key=key)

    assert run_id != other_id
    assert counted_size(app, url) == 1 + 2 * (9 + 2)
    assert differences(app) == []


def test_a_trail_that_the_first_release_stored_is_sound_and_is_then_replaced(app, url, flow):
    app.signal(run_id := flow.dispatch(), "a", "x")
    counted_size(app, url)
    trail = json.loads(execute(url, "SELECT trail FROM reins_trails")[0][0])
    trail["entries"] = {crc32(ALIKE[0].encode()): trail.pop("sizes").popitem()[1]}
    execute(url, f"UPDATE reins_trails SET trail = '{json.dumps(trail)}'")
    assert differences(app) == []

    app.signal(run_id, "b", "x")

    assert counted_size(app, url) == 1 + 2 * (9 + 2)
    assert differences(app) == []
