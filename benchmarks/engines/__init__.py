"""The engines, and the workloads that each can take part in."""

from importlib import import_module

from ..trial import Trial
from .base import Engine

_RUNS = {"throughput", "throughput-remote", "chain", "latency", "signal"}
_SERVED = _RUNS | {"fanout", "dispatch", "idle"}
_FLEETS = {"many-dispatches", "many-requests", "many-workers"}
_SIZED = ("chain", "fanout", "long-code", "talk", "crowd", "marathon")
_GROWTH = {*_SIZED, *(f"{name}-10x" for name in _SIZED), "one-core", "all-cores"}

# A name's second half marks another way to use the same engine.
WORKLOADS_BY_ENGINE = {
    "reins": _SERVED | _GROWTH | _FLEETS | {"throughput-sqlite", "latency-inline", "stream"},
    "reins-bulk": {"dispatch"},
    "reins-code": {"throughput"},
    "reins-shared": {"throughput"},
    "absurd": _SERVED | _FLEETS,
    "dbos": _SERVED | _FLEETS | {"throughput-sqlite", "stream"},
    "dbos-direct": _RUNS - {"latency"} | {"throughput-sqlite", "latency-inline"},
    "langgraph": _SERVED - {"dispatch", "latency"},
    "temporal": _SERVED - {"throughput-remote"},
    "temporal-local": (_RUNS | {"fanout"}) - {"throughput-remote"},
}


def family(engine: str) -> str:
    return engine.partition("-")[0]


def load(trial: Trial) -> Engine:
    # Imported one at a time, so that a worker's memory holds no other engine.
    return import_module(f".{family(trial.engine)}", __name__).ENGINE(trial)
