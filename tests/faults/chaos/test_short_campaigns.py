"""The short form of `make chaos`, in which each kind of fault strikes at least once."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

NEEDS = {
    "sqlite": [],
    "postgres": ["postgres_binaries"],
    "pgbouncer": ["postgres_binaries", "pgbouncer_program"],
}
# A stage that has a server crashes it.
STAGES = [pytest.param(stage, marks=[pytest.mark.slow] if NEEDS[stage] else []) for stage in NEEDS]


@pytest.mark.timeout(300)
@pytest.mark.parametrize("stage", STAGES)
def test_no_promise_is_broken_under_real_faults(request, stage):
    for fixture in NEEDS[stage]:
        request.getfixturevalue(fixture)
    done = subprocess.run(
        [sys.executable, "-m", "faults.chaos", f"--stage={stage}", "--faults=14", "--steps=1000"],
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "\n14 faults" in done.stdout
