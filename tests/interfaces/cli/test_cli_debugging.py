"""`reins workflow debug`."""

import importlib
import json
import sys
from pathlib import Path

import pytest

from reins import Worker

SHOP = """
import functools
from contextlib import asynccontextmanager
from decimal import Decimal

from reins import NonRetryableError, Reins, current_context

@asynccontextmanager
async def lifespan():
    yield "a client"

app = Reins(lifespan=lifespan)
calls = []
receipt = app.workflow("receipt").wait_for_signal("sent")

def noted(ctx, **given):
    assert current_context() is ctx
    facts = {"key": ctx.key, "attempt": ctx.attempt, "budget": ctx.budget, "deps": ctx.deps}
    calls.append(repr(given | facts | {"original_key": ctx.original_key}))
    return calls[-1]

def decorated(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)
    return wrapper

@app.step(backoff=[0])
def price(state, ctx):
    seen = noted(ctx, state=state)
    if ctx.attempt == 1:
        raise OSError("a passing fault")
    receipt.dispatch()
    return {"total": Decimal("9.90"), "seen": seen}

@app.step
@decorated
async def pack(item, state, ctx):
    print("packing", item)
    seen = noted(ctx, item=item, state=state)
    async with ctx.spend(up_to=5) as hold:
        hold.settle(2)
    return seen

@app.step
def refund(ctx):
    print(noted(ctx))

@app.step
def ship(state):
    address = state["address"]
    raise NonRetryableError(f"no such place: {address}")

steps = (
    app.workflow("steps")
    .max_cost_units(50)
    .then(price, compensate=refund)
    .for_each("items", pack, "packed", concurrency=1)
    .delay(0)
    .then(ship)
)

@app.workflow("code").max_cost_units(50).as_code
async def code(run, state):
    state |= await run.step(price, state)
    await run.for_each(state["items"], pack, state={"total": state["total"]}, concurrency=1)
    await run.step(ship, {"address": state["address"].upper()})
"""


@pytest.fixture
def shop(bare, tmp_path, monkeypatch):
    """The module, as a worker had it. The command imports a copy of its own."""
    Path("shop.py").write_text(SHOP)
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        patch.setattr(sys, "dont_write_bytecode", True)
        module = importlib.import_module("shop")
    del sys.modules["shop"]
    with module.app:
        yield module


def failed(shop, kind):
    run_id = getattr(shop, kind).dispatch({"items": ["pen", "ink"], "address": "Atlantis"})
    Worker(shop.app).run_until_idle()
    return run_id


def versions(shop, run_id, kind):
    return [event.version for event in shop.app.history(run_id) if event.type == kind]


@pytest.mark.parametrize("kind", ["steps", "code"])
def test_a_handler_gets_exactly_what_it_had_and_nothing_is_recorded(bare, shop, kind):
    run_id = failed(shop, kind)
    log = list(shop.app.events())
    priced, packed = versions(shop, run_id, "StepCompleted")[:2]
    first_item, _ = versions(shop, run_id, "ItemCompleted")

    def result(*options):
        return bare("workflow", "debug", run_id[-8:], "shop:app", "--json", *options).json

    assert result("--at", priced) == {"total": "9.90", "seen": shop.calls[1]}
    assert result("--at", first_item) == result("--at", packed, "--item", 0) == shop.calls[2]
    assert result("--at", packed) == shop.calls[3]
    assert list(shop.app.events()) == log


LAYERS = """
@app.middleware
{kind} outer(ctx):
    print("entering", ctx.step)
    try:
        yield
    except NonRetryableError as error:
        print("seen:", error)
        raise
    print("leaving", ctx.step)
"""


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_middleware_wraps_the_call_and_keeps_out_of_its_traceback(bare, shop, kind):
    run_id = failed(shop, "code")
    words, packed = (
        ("workflow", "debug", run_id, "shop:app"),
        versions(shop, run_id, "ItemCompleted"),
    )
    Path("shop.py").write_text(SHOP + LAYERS.format(kind=kind))

    of_async, of_sync = bare(*words, "--at", packed[0]), bare(*words)

    assert of_async.text.splitlines()[:3] == ["entering pack", "packing pen", "leaving pack"]
    assert of_sync.out == "entering ship\nseen: no such place: ATLANTIS\n"
    assert of_sync.err.count('  File "') == of_sync.err.count("shop.py") == 1


def test_a_compensation_can_be_called_again_too(bare, shop):
    run_id = failed(shop, "steps")

    assert shop.calls[-1] in bare("workflow", "debug", run_id, "shop:app").text


def test_a_failure_shows_the_users_traceback_and_a_fix_can_be_tried_from_a_file(bare, shop):
    Path("run.json").write_text(json.dumps(shop.app.export(failed(shop, "code"))))
    shop.app.close()
    Path("reins.db").unlink()

    outcome = bare("workflow", "debug", "run.json", "shop:app")
    Path("shop.py").write_text(SHOP.replace('raise NonRetryableError(f"no', 'return (f"one'))
    fixed = bare("workflow", "debug", "run.json", "shop:app")

    assert outcome.code == 1
    assert 'argument 1 = {"address": "ATLANTIS"}' in outcome.err
    assert outcome.err.count('  File "') == outcome.err.count("shop.py") == 1
    assert outcome.err.endswith("failed: NonRetryableError: no such place: ATLANTIS\n")
    assert fixed.json == "one such place: ATLANTIS"
    assert not Path("reins.db").exists()


def test_pdb_stops_in_the_body_of_a_decorated_coroutine(bare, shop):
    run_id = failed(shop, "steps")
    at = versions(shop, run_id, "ItemCompleted")[1]
    words = ("workflow", "debug", run_id, "shop:app", "--at", at, "--pdb")

    continued = bare(*words, stdin=b"p item * 2\ncontinue\n").text
    abandoned = bare(*words, stdin=b"quit\ny\n").text

    assert "pack()" in continued
    assert continued.index("'inkink'") < continued.index("packing ink")
    assert "packing ink" not in abandoned


def test_pdb_stops_again_where_the_handler_raised(bare, shop):
    words = ("workflow", "debug", failed(shop, "code"), "shop:app", "--pdb")

    outcome = bare(*words, stdin=b"continue\np address[::-1]\nquit\n")

    assert (outcome.code, "'SITNALTA'" in outcome.out) == (1, True)


def test_what_cannot_be_called_is_explained(bare, shop):
    steps, code = failed(shop, "steps"), failed(shop, "code")
    _, packed, delayed = versions(shop, steps, "StepCompleted")
    Path("bare.py").write_text("from reins import Reins\napp = Reins()")
    Path("other.py").write_text(SHOP.replace("run.step(price, state)", "run.step(refund)"))

    for words, cause in [
        ((steps, "shop:app", "--at", delayed), "is a delay, so it has no handler"),
        ((steps, "shop:app", "--at", packed, "--item", 2), "no item 2"),
        ((steps, "shop:app", "--at", 999), "no event 999"),
        ((steps, "bare:app", "--at", 1), "'price'"),
        ((code, "shop:app", "--at", 1), "asked for no step"),
        ((code, "other:app"), "does not fit"),
    ]:
        assert cause in bare("workflow", "debug", *words).reason()
