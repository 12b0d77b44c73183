"""The order saga's tests, on the real engine. Run them with: pytest examples"""

from datetime import timedelta
from unittest.mock import Mock

import order_saga
import pytest
from order_saga import Shop, app, order_placed, payment_authorised, refund, ship

from reins import PayloadError
from reins.testing import Sandbox, make_context

ORDER = {"number": "1001", "product": "kettle", "cents": 2500, "country": "FR"}
PAYMENT = {"id": "payment-1", "cents": 2500}


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def sandbox(shop):
    with Sandbox(app, lifespan=shop.connect) as sandbox:
        yield sandbox


def test_a_paid_order_ships_once_however_often_its_webhooks_come(sandbox, shop):
    run_id = order_placed(ORDER)
    for _ in range(3):
        assert order_placed(ORDER) == run_id
        assert payment_authorised("1001", PAYMENT)
        sandbox.run_until_idle()

    assert sandbox.result(run_id)["parcel"] == "parcel-1001"
    assert [*shop.captures.values()] == [2500]
    assert (len(shop.parcels), shop.refunds) == (1, {})


def test_a_payment_that_overtakes_its_order_is_asked_for_again(sandbox):
    assert not payment_authorised("1001", PAYMENT)


def test_an_unpaid_order_holds_its_stock_for_a_day(sandbox, shop):
    run_id = order_placed(ORDER)

    sandbox.advance(timedelta(hours=23))
    assert [*shop.reservations.values()] == ["kettle"]

    sandbox.advance(timedelta(hours=1))
    assert app.workflow_status(run_id).failure.kind == "signal_timeout"
    assert shop.reservations == {}


def test_a_late_payment_is_not_taken(sandbox, shop):
    order_placed(ORDER)
    sandbox.advance(timedelta(days=2))

    assert payment_authorised("1001", PAYMENT)
    sandbox.run_until_idle()
    assert shop.captures == {}


def test_a_malformed_payment_is_refused_and_the_order_waits_on(sandbox):
    run_id = order_placed(ORDER)
    sandbox.run_until_idle()

    with pytest.raises(PayloadError, match="cents"):
        payment_authorised("1001", {"id": "payment-1", "cents": "plenty"})
    assert app.workflow_status(run_id).status == "waiting_for_signal"


def test_too_small_a_payment_is_neither_taken_nor_refunded(sandbox, shop):
    run_id = order_placed(ORDER)
    payment_authorised("1001", PAYMENT | {"cents": 100})
    sandbox.run_until_idle()

    assert app.workflow_status(run_id).failure.step == "capture_payment"
    assert shop == Shop()


def test_an_order_that_cannot_ship_is_refunded_after_five_attempts(sandbox, shop):
    sandbox.replace(ship, carrier := Mock(side_effect=ConnectionError("The carrier is down.")))
    run_id = order_placed(ORDER)
    payment_authorised("1001", PAYMENT)
    sandbox.advance(timedelta(hours=3))

    assert app.workflow_status(run_id).failure.error_type == "ConnectionError"
    assert carrier.call_count == 5
    assert ([*shop.refunds.values()], shop.reservations) == ([2500], {})


def test_cancelling_releases_the_stock(sandbox, shop):
    run_id = order_placed(ORDER)
    sandbox.run_until_idle()
    assert shop.reservations

    app.cancel(run_id, "The customer changed their mind.")
    sandbox.run_until_idle()
    assert (app.workflow_status(run_id).status, shop.reservations) == ("cancelled", {})


def test_a_repeated_refund_gives_back_once(shop):
    shop.captures["capture"] = 2500
    for attempt in 1, 2:
        refund(make_context(attempt=attempt, original_key="capture", deps=shop))

    assert shop.refunds == {"capture": 2500}


def test_the_script_shows_each_ending(capsys):
    order_saga.main()

    shipped, unpaid, undeliverable, totals = capsys.readouterr().out.splitlines()
    assert shipped == "Order 1 completed: parcel-1"
    assert "timed out" in unpaid
    assert "Antarctica" in undeliverable
    assert totals == "Captured 5000, refunded 2500, reserved ['kettle']"
