"""One of the project's own tests, for `manage.py test`."""

from django.test import TransactionTestCase
from shop.flows import app
from shop.models import Order

from reins import Worker


class Fulfilment(TransactionTestCase):
    def test_an_order_is_packed(self):
        with Worker(app):
            app.result(self.client.post("/").json()["run"], timeout=15)
        assert Order.objects.get().status == "packed"

    @classmethod
    def tearDownClass(cls):
        super().tearDownClass()
        assert app.find_run("The app is still connected when the database is dropped.") is None
