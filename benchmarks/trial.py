"""One engine on one workload, with the fastest settings found for that pair."""

import json
from dataclasses import asdict, dataclass
from typing import Self


@dataclass(frozen=True)
class Trial:
    engine: str
    workload: str
    size: int
    url: str
    concurrency: int = 1
    poll_seconds: float = 0.01
    threads: int | None = None
    batch_size: int = 10

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls(**json.loads(text))


def tuned(engine: str, workload: str, size: int, url: str) -> Trial:
    busy, is_remote = workload.startswith("throughput"), workload.endswith("remote")
    concurrency, threads = 1, None
    poll_seconds = 0.001 if workload.startswith(("latency", "signal")) else 0.01
    match engine:
        case _ if workload == "many-workers":
            return Trial(engine, workload, size, url, batch_size=1)
        case _ if workload == "many-requests":
            return Trial(engine, workload, size, url, concurrency=8, batch_size=1)
        case _ if engine.startswith("reins"):
            concurrency = 128 if busy or workload.startswith(("fanout", "marathon")) else 8
        case "absurd" if busy:
            concurrency = 12 if is_remote else 4
        case "dbos" | "dbos-direct" if busy:
            concurrency, poll_seconds = 100, 0.1
            threads = 1 if url.startswith("sqlite") else 12 if is_remote else 3
        case "dbos" | "dbos-direct":
            concurrency = 8
        case "langgraph" if busy:
            concurrency = 8 if is_remote else 2
        case "temporal" | "temporal-local":
            concurrency = 100
    return Trial(engine, workload, size, url, concurrency, poll_seconds, threads)
