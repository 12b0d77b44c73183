"""A hundred seeds. `make simulate` runs as many as are asked for."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from .faults import RATES
from .seeds import simulate

_SEEDS = 100


@pytest.mark.timeout(300)
def test_no_fault_breaks_an_invariant(disk):
    counts = Counter()
    for seed in range(_SEEDS):
        outcome = simulate(seed, disk)
        if outcome.error:
            outcome.error.add_note(
                f"PYTHONPATH=tests python -m faults.simulation --first {seed} --trace"
            )
            raise outcome.error
        counts += outcome.counts
    assert {name for group, name in counts if group == "fault"} == RATES.keys()
    assert counts["event", "Completed"] > _SEEDS / 2


def test_a_seed_plays_the_same_in_another_process_and_after_other_seeds(disk):
    traces = {seed: [] for seed in range(7, 13)}
    for seed in reversed(traces):
        simulate(seed, disk, traces[seed].append)
    expected = [line for trace in traces.values() for line in trace]

    command = [sys.executable, "-m", "faults.simulation", "--first=7", "--seeds=6", "--trace"]
    environment = {"PYTHONHASHSEED": "1", "PYTHONPATH": str(Path(__file__).parents[2])}
    printed = subprocess.check_output(command, env=os.environ | environment, text=True)

    assert len(expected) > 100
    assert printed.splitlines()[: len(expected)] == expected
