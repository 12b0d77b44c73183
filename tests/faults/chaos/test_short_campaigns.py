"""The short form of `make chaos`, in which each kind of fault strikes at least once."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

NEEDS = {
    "sqlite": [],
    "postgres": ["postgres_binaries"],
    "pgbouncer": ["postgres_binaries", "pgbouncer_program"],
}
"""`crowd` is left out, since it would starve other tests."""


def chaos(*options):
    return subprocess.run(
        [sys.executable, "-m", "faults.chaos", *options],
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])},
        capture_output=True,
        text=True,
        check=False,
    )


@pytest.mark.parametrize("stage", NEEDS)
def test_no_promise_is_broken_under_real_faults(request, stage):
    for fixture in NEEDS[stage]:
        request.getfixturevalue(fixture)
    done = chaos(f"--stage={stage}", "--faults=14", "--steps=1000")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "\n14 faults" in done.stdout


@pytest.mark.usefixtures("postgres_binaries")
def test_a_reader_that_passes_a_commit_under_way_is_caught():
    done = chaos("--stage=postgres", "--faults=0", "--steps=600", "--plant=reader_passes_gaps")
    assert "BROKEN: a reader sees exactly the log" in done.stdout, done.stdout + done.stderr


def test_a_correction_that_is_made_twice_is_caught():
    done = chaos("--stage=sqlite", "--faults=0", "--steps=600", "--plant=correction_is_repeated")
    assert "BROKEN: the books balance" in done.stdout, done.stdout + done.stderr


def test_a_warning_or_a_top_up_that_comes_twice_is_caught():
    done = chaos("--stage=sqlite", "--faults=0", "--steps=1000", "--plant=budgets_forget")
    assert "BROKEN: each warning comes once" in done.stdout, done.stdout + done.stderr
    assert "BROKEN: each top up counts once" in done.stdout, done.stdout
