"""The engines, and the workloads that each can take part in."""

from importlib import import_module

from ..trial import Trial
from .base import Engine

_RUNS = {"throughput", "chain", "latency", "signal"}
_SERVED = _RUNS | {"fanout", "dispatch", "idle"}

# A name's second half marks another way to use the same engine, which is faster on some workloads.
WORKLOADS_BY_ENGINE = {
    "reins": _SERVED | {"throughput-sqlite"},
    "absurd": _SERVED,
    "dbos": _SERVED | {"throughput-sqlite"},
    "dbos-direct": _RUNS | {"throughput-sqlite"},
    "langgraph": _SERVED - {"dispatch"},
    "temporal": _SERVED,
    "temporal-local": _RUNS | {"fanout"},
}


def family(engine: str) -> str:
    return engine.partition("-")[0]


def load(trial: Trial) -> Engine:
    # Imported one at a time, so that a worker's memory holds no other engine.
    return import_module(f".{family(trial.engine)}", __name__).ENGINE(trial)
