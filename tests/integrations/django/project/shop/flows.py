import asyncio

from reins.integrations.django import make_app

from .models import Order

app = make_app()


@app.step(max_attempts=1)
def pay(state):
    Order.objects.filter(pk=state["order"]).update(status="paid")


@app.step(max_attempts=1)
async def pack(state):
    await Order.objects.filter(pk=state["order"], status="paid").aupdate(status="packed")


@app.step(max_attempts=1)
async def look(state):
    return {"status": (await asyncio.to_thread(Order.objects.get, pk=state["order"])).status}


fulfil = app.register(app.workflow("fulfil").then(pay).then(pack))
inspect = app.register(app.workflow("inspect").then(look))
