"""Run workers and clients under real faults, and check that no promise was broken."""

import argparse
import os
import random
import sys
import time
from collections import Counter

from support.pgbouncer import NO_PGBOUNCER, find_pgbouncer
from support.postgres_binaries import find_postgres_binaries

from . import shared_budgets, stages
from .campaign import Campaign
from .planted_bugs import BUGS

SHARES = {"sqlite": 3, "postgres": 3, "crowd": 1, "pgbouncer": 3}
"""Each client of `crowd` sends every job, so its steps cost several times as much."""
MOST_BREACHES_SHOWN = 20


def main() -> int:
    parser = argparse.ArgumentParser("python -m faults.chaos", description=__doc__)
    parser.add_argument("--faults", type=int, default=1000, help="in all stages together")
    parser.add_argument("--steps", type=int, default=100_000, help="at least so many")
    parser.add_argument("--seed", type=int, help="fixes the draw of faults, but not their timing")
    parser.add_argument("--stage", action="append", choices=SHARES, help="the default is all")
    parser.add_argument("--plant", choices=BUGS, help="a bug, to see that it is caught")
    options = parser.parse_args()
    seed = random.randrange(10**6) if options.seed is None else options.seed
    names = [name for name in options.stage or SHARES if _is_possible(name)]
    whole = sum(SHARES[name] for name in names)
    print(f"Seed {seed}", flush=True)

    began, faults, figures, breaches = time.monotonic(), Counter(), Counter(), 0
    for name in names:
        fault_count, step_count = (
            -(-count * SHARES[name] // whole) for count in (options.faults, options.steps)
        )
        with getattr(stages, name)() as stage:
            outcome = Campaign(stage, fault_count, step_count, seed, options.plant).run()
        print(f"{name}: {_listed(outcome.figures)}\n  {_listed(outcome.faults)}", flush=True)
        for breach in outcome.breaches[:MOST_BREACHES_SHOWN]:
            print(f"  BROKEN: {breach}", flush=True)
        faults += outcome.faults
        figures += outcome.figures
        breaches += len(outcome.breaches)
    seconds = time.monotonic() - began
    print(f"{faults.total():,} faults, {_listed(figures)}, {seconds:.0f} s: {breaches} breaches")
    return 1 if breaches or not names else 0


def _is_possible(stage: str) -> bool:
    if stage != "sqlite" and not find_postgres_binaries():
        reason = "PostgreSQL's server programs were not found"
    elif stage == "pgbouncer" and not find_pgbouncer():
        reason = NO_PGBOUNCER
    else:
        return True
    if os.environ.get("REINS_TEST_REQUIRE_POSTGRES"):
        sys.exit(f"{reason}, and this run allows no skip.")
    print(f"{stage}: SKIPPED. {reason}.")
    return False


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


if __name__ == "__main__":
    with shared_budgets.own_time_zones():
        sys.exit(main())
