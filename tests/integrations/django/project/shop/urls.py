from django.db import connection, transaction
from django.http import JsonResponse
from django.urls import path

from .flows import app, fulfil
from .models import Order


@transaction.atomic
def place(request):
    order = Order.objects.create()
    key = request.GET.get("key", "the same in every test")
    run_id = app.dispatch(fulfil, {"order": order.pk}, key, connection=connection)
    transaction.set_rollback("declined" in request.GET)
    return JsonResponse({"run": run_id})


urlpatterns = [path("", place)]
