"""The real SDKs against a provider that keeps its own bill."""

import asyncio
import itertools
import socket
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx2
import pytest

from reins import BudgetExceededError, CallRefusedError
from support.provider import Reply
from support.waiting import eventually

from .sdks import NO_TLS, WAYS, Way, held, holds, one_database, workflow_of


def test_each_way_of_asking_is_charged_what_the_provider_bills(app, run, provider):
    provider.answer = lambda request: Reply(
        output_tokens=333, cache_read_tokens=0 if request.format == "embeddings" else 20
    )
    for way in WAYS:
        status = run(workflow_of(app, way.handler(way.sdk(provider)), name=str(way)))

        assert status.failure is None, way
        [charge], request = app.charges(run_id=status.id, kind="hold"), provider.requests[-1]
        assert (charge.cost_units, charge.estimated) == (request.cost, False), way
        assert charge.labels == {"model": way.model}
        assert charge.quantities == {
            "input_tokens": request.input_tokens,
            "output_tokens": request.output_tokens,
        }
        assert 0 < request.cost < held(app, status.id)[0]


@pytest.fixture
def ask(app, run, provider):
    """Run one step that asks in some way, and give its status."""
    names = (f"ask_{number}" for number in itertools.count())

    def ask(way, *replies, limit=1_000_000, max_attempts=1, fields=None, **sdk_options):
        provider.script[:] = replies
        handler = way.handler(way.sdk(provider, **sdk_options), **fields or {})
        return run(workflow_of(app, handler, limit, next(names), max_attempts))

    return ask


each_sdk = pytest.mark.parametrize(
    "way", [Way("chat", is_streamed=True), Way("messages", is_async=True)], ids=str
)


@one_database
@each_sdk
def test_each_of_the_sdks_own_attempts_is_a_hold(app, ask, provider, way):
    failures = [Reply(status=status) for status in (429, 503, 529, 500)]
    status = ask(way, *failures, max_retries=4)

    most, answered = held(app, status.id)[0], provider.requests[-1].cost
    assert holds(app, status.id) == [*[(0, False)] * 3, (most, True), (answered, False)]


@one_database
@pytest.mark.parametrize("fault", ["cut", "no_usage"])
def test_an_end_with_no_usage_is_charged_in_full_as_an_estimate(app, ask, fault):
    for way in WAYS:
        status = ask(way, Reply(fault=fault))

        assert holds(app, status.id) == [(*held(app, status.id), True)], way


@one_database
@pytest.mark.parametrize("fault", ["hang", "stall"])
@each_sdk
def test_a_request_that_times_out_is_charged_in_full(app, ask, way, fault):
    status = ask(way, Reply(fault=fault), timeout=httpx2.Timeout(30, read=0.05))

    assert holds(app, status.id) == [(*held(app, status.id), True)]


@one_database
@each_sdk
def test_a_request_that_never_left_costs_nothing(app, run, way):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = "http://{}:{}".format(*deaf.getsockname())
        sdk = way.sdk(SimpleNamespace(openai_url=address, anthropic_url=address))
        status = run(workflow_of(app, way.handler(sdk)))

    assert status.failure.error_type == "APIConnectionError"
    assert holds(app, status.id) == [(0, False)]


@each_sdk
def test_a_budgets_refusal_sends_nothing_and_stops_the_run_until_it_is_raised(
    app, ask, settle, provider, way
):
    status = ask(way, limit=100, max_attempts=3, max_retries=2)
    assert (status.failure.limit, provider.requests) == ("max_cost_units", [])

    app.raise_budget(status.id, max_cost_units=10_000)
    assert settle(status.id).budget["cost_units"] == provider.billed + 1


@one_database
@pytest.mark.parametrize("way", [Way("chat"), Way("messages")], ids=str)
def test_either_sdk_raises_a_refusal_as_it_is_so_that_a_handler_can_ask_for_less(
    app, run, provider, way
):
    sdk = way.sdk(provider, max_retries=2)

    def within_means():
        with pytest.raises(CallRefusedError, match="'unheard-of'"):
            way.create(sdk, model="unheard-of")
        with pytest.raises(BudgetExceededError) as refusal:
            way.create(sdk, max_tokens=9_000)
        way.create(sdk, max_tokens=10)
        return {"allowed": refusal.value.allowed}

    assert run(workflow_of(app, within_means, limit=1_000)).state == {"allowed": 1_000}
    assert len(provider.requests) == 1


@one_database
def test_a_refusal_is_not_retried_even_if_a_library_wraps_it(app, run, provider, calls):
    def wrapping():
        calls.append("called")
        try:
            Way("chat").create(Way("chat").sdk(provider), model="unheard-of")
        except CallRefusedError as error:
            raise RuntimeError("The model failed.") from error

    failure = run(workflow_of(app, wrapping, max_attempts=3)).failure

    assert (failure.error_type, calls, provider.requests) == ("CallRefusedError", ["called"], [])
    assert "Price(input=..., output=...)" in failure.message


def test_outside_a_handler_only_what_is_free_is_sent(provider):
    sdk = Way("chat").sdk(provider, unmetered=["/moderations"])
    sdk.models.list()
    sdk.moderations.create(input="Hello")
    with pytest.raises(CallRefusedError, match="outside a handler"):
        Way("chat").create(sdk)

    assert [request.path for request in provider.requests] == ["/v1/models", "/v1/moderations"]


@one_database
def test_the_chunk_with_the_usage_is_shown_only_to_a_caller_that_asked_for_it(ask):
    way = Way("chat", is_streamed=True)
    asked = ask(way, fields={"stream_options": {"include_usage": True}})

    assert ask(way).state["events"] == asked.state["events"] - 1


@one_database
@pytest.mark.parametrize("ending", ["closed", "dropped", "kept", "collected elsewhere"])
def test_an_abandoned_stream_is_charged_in_full(app, run, provider, ending):
    way, kept = Way("chat", is_streamed=True), []
    provider.script = [Reply(fault="stall")]

    def impatient():
        kept.append(way.create(way.sdk(provider)))
        next(kept[0])
        if ending == "closed":
            kept[0].close()
        elif ending == "dropped":
            kept.clear()
        elif ending == "collected elsewhere":
            with ThreadPoolExecutor() as elsewhere:
                elsewhere.submit(kept.clear)

    status = run(workflow_of(app, impatient))
    kept.clear()

    assert status.status == "completed"
    assert holds(app, status.id) == [(*held(app, status.id), True)]


@one_database
def test_a_stream_that_is_left_at_its_last_event_is_charged_as_reported(app, run, provider):
    way, kept = Way("responses", is_streamed=True, is_async=True), []

    async def until_completed():
        kept.append(await way.create(way.sdk(provider)))
        while (await anext(kept[0])).type != "response.completed":
            pass

    assert holds(app, run(workflow_of(app, until_completed)).id) == [(provider.billed, False)]


@one_database
def test_a_cancelled_call_is_charged_in_full_and_its_fellows_as_reported(app, run, provider):
    way = Way("chat", is_async=True)
    provider.script = [Reply(fault="hang")]

    async def race(ctx):
        sdk = way.sdk(provider)
        slow = asyncio.create_task(way.create(sdk))
        await asyncio.to_thread(eventually, lambda: provider.requests)
        await asyncio.gather(*(way.create(sdk) for _ in range(3)))
        slow.cancel()
        await asyncio.wait([slow])
        return {"spent": ctx.budget["cost_units"]}

    status = run(workflow_of(app, race))

    most, answered = held(app, status.id)[0], provider.requests[-1].cost
    assert sorted(holds(app, status.id)) == [*[(answered, False)] * 3, (most, True)]
    assert status.state["spent"] == 3 * answered + most


@one_database
def test_one_async_client_serves_worker_after_worker(app, run, provider):
    way = Way("chat", is_async=True)
    workflow = workflow_of(app, way.handler(way.sdk(provider)))

    assert [run(workflow).status for _ in range(3)] == ["completed"] * 3


@one_database
@pytest.mark.parametrize("route", ["proxy", "mounts"])
def test_a_request_is_metered_by_whichever_route_it_goes(app, ask, provider, route):
    routes = {"proxy": provider.anthropic_url, "mounts": {"all://": httpx2.HTTPTransport(NO_TLS)}}
    status = ask(Way("chat"), **{route: routes[route]})

    assert holds(app, status.id) == [(provider.billed, False)]
