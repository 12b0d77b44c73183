"""A test for pytest-django, which has made its database before anything imports the app."""

from shop.models import Order

from reins import Worker


def test_an_order_is_packed(transactional_db, client):
    Order.objects.create(status="earlier")
    client.post("/")
    from shop.flows import app

    Worker(app).run_until_idle()
    assert [order.status for order in Order.objects.order_by("pk")] == ["earlier", "packed"]
