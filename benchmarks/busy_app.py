"""An app whose handler only computes, for `reins worker --processes`."""

import os

from reins import Reins

TERMS = 500_000

app = Reins()


@app.step
def compute(state):
    return {"sum": sum(number * number for number in range(TERMS)), "pid": os.getpid()}


busy = app.workflow("busy").then(compute)
