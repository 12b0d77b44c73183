import pytest

from reins import ArgumentError, IdempotencyConflictError
from support.processes import Deployment


@pytest.fixture
def flow(app):
    return app.workflow("w").wait_for_signal("go")


def test_a_used_key_returns_the_original_whatever_else_differs(app, flow):
    original = flow.idempotency_key("k").dispatch({"n": 1})
    app.signal(original, "go")
    before = app.export(original)
    other = app.workflow("other").max_state_bytes(1).delay(1)
    repeats = {
        flow.idempotency_key("k").dispatch({"n": 1}),
        flow.dispatch({"n": 2}, idempotency_key="k", tags={"a": "b"}),
        other.idempotency_key("k").dispatch({"too": "big"}),
        app.dispatch("w", idempotency_key="k"),
        app.find_run("k"),
    }
    assert repeats == {original}
    assert app.export(original) == before
    assert len(list(app.list_workflows())) == 1


def test_keys_are_compared_exactly(app, flow):
    keys = ["k", "K", "k ", " k", "é", "e\u0301", "1", "01", "1.0", "%", "'", "{,}", "NULL", "\\"]
    keys += ["😀" * 255, "😀" * 254]
    run_ids = [flow.dispatch(idempotency_key=key) for key in keys]
    assert len(set(run_ids)) == len(keys)
    assert [app.find_run(key) for key in keys] == run_ids
    assert [row.idempotency_key for row in app.list_workflows()] == keys[::-1]
    assert [app.find_run(key) for key in ("_", "", "k" * 256, "a\0b", "\ud800")] == [None] * 5


def test_a_key_that_cannot_be_compared_is_refused(app, flow):
    for key in "", "k" * 256, "a\0b", 7:
        with pytest.raises(ArgumentError, match="idempotency key"):
            flow.dispatch(idempotency_key=key)
    assert list(app.list_workflows()) == []


def test_a_strict_key_accepts_only_the_same_name_and_input(app, flow):
    strict = flow.idempotency_key("k", strict=True)
    original = strict.dispatch({"a": 1, "b": {"x": {1, 2}, "y": (3,)}})
    same = {"b": {"y": [3], "x": {2, 1}}, "a": 1}
    assert strict.version("2").dispatch(same) == original
    for changed in {"a": 2}, {"a": True}, {"a": 1.0}, {"c": None}:
        with pytest.raises(IdempotencyConflictError, match=original):
            strict.dispatch(same | changed)
    with pytest.raises(IdempotencyConflictError, match="the workflow 'w'"):
        app.dispatch(app.workflow("other").delay(1), same, idempotency_key="k", strict=True)


def test_one_key_from_32_callers_on_an_empty_database_makes_one_run(tmp_path, url):
    race = """
        from concurrent.futures import ThreadPoolExecutor

        def dispatch(n):
            with Reins(URL) as own:
                wait_at("start")
                return own.workflow(f"w{n % 2}").delay(60).dispatch({"n": n}, idempotency_key="k")

        with ThreadPoolExecutor(8) as pool:
            run_ids = pool.map(dispatch, range(8))
            note("ready")
            print(*run_ids)
    """
    with Deployment(tmp_path, url, f"URL = {url!r}") as deployment:
        racers = [deployment.script(race) for _ in range(4)]
        deployment.noted("ready", times=4)
        deployment.open("start")
        run_ids = [run_id for racer in racers for run_id in racer.finish().split()]
        assert run_ids == [row.id for row in deployment.app.list_workflows()] * 32
