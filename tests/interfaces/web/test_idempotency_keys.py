"""A quoted `Idempotency-Key` and a bare one are one key, also if it is stored with its quotes."""

import pytest

QUOTED, BARE = r'"a \"b\" \\ é"', r'a "b" \ é'


def post(client, path, key, **body):
    sent = client.post(f"/api/runs{path}", json=body, headers={"Idempotency-Key": key.encode()})
    assert sent.is_success, sent.text
    return sent


def dispatch(client, key):
    return post(client, "", key, workflow="w").json()["id"]


@pytest.fixture
def flow(app):
    return app.register(app.workflow("w").wait_for_decision("a").wait_for_decision("b"))


@pytest.mark.usefixtures("flow")
def test_either_spelling_dispatches_once_under_the_bare_key(app, client):
    assert dispatch(client, QUOTED) == dispatch(client, BARE) == app.find_run(BARE)
    assert dispatch(client, "k") == dispatch(client, '"k"') == app.find_run("k")
    assert dispatch(client, f'"{"k" * 255}"') == dispatch(client, "k" * 255)

    others = ['"k', '"k"k"', '""', r'"\k"', r'"\"k\""']
    assert [dispatch(client, key) for key in others] == [app.find_run(key) for key in others]


def test_a_dispatch_finds_a_key_that_is_stored_with_its_quotes(app, client, flow):
    quoted = app.dispatch(flow, idempotency_key=QUOTED)
    assert dispatch(client, QUOTED) == dispatch(client, BARE) == quoted

    bare = app.dispatch(flow, idempotency_key=BARE)
    assert (dispatch(client, QUOTED), dispatch(client, BARE)) == (quoted, bare)


@pytest.mark.parametrize("route", ["signal", "approve", "reject"])
def test_a_signal_or_decision_counts_once_however_its_key_is_spelt(app, client, flow, types, route):
    body = {"name": "note"} if route == "signal" else {}
    new, stored = flow.dispatch(), flow.dispatch()
    getattr(app, route)(stored, *body.values(), idempotency_key=QUOTED)

    for run_id in (new, stored):
        for key in (QUOTED, BARE):
            post(client, f"/{run_id}/{route}", key, **body)
        assert types(run_id).count("Signaled") == 1
