"""A trial's client. It has a fresh process, so that no engine inherits another's threads."""

import json
import subprocess
import sys
from contextlib import ExitStack

from . import engines
from .task import Metrics
from .trial import Trial
from .worker import worker_process
from .workloads import WORKLOADS, warm_up

TIMEOUT_SECONDS = 900


def measure_in_fresh_process(trial: Trial) -> Metrics:
    command = [sys.executable, "-m", __name__, trial.to_json()]
    is_long = WORKLOADS[trial.workload].only_when_named
    output = subprocess.check_output(command, timeout=None if is_long else TIMEOUT_SECONDS)
    return json.loads(output.splitlines()[-1])


def _measure(trial: Trial) -> Metrics:
    engine, workload = engines.load(trial), WORKLOADS[trial.workload]
    engine.install()
    engine.connect()
    with ExitStack() as stack:
        stack.callback(engine.close)
        if workload.needs_warm_worker:
            if engine.has_worker:
                stack.enter_context(worker_process(trial))
            warm_up(engine)
        return workload.measure(engine, trial.size)


if __name__ == "__main__":
    print(json.dumps(_measure(Trial.from_json(sys.argv[1]))))
