"""PYTHONPATH=tests python -m faults.simulation --seeds N [--first S] [--trace] [OPTION]"""

import argparse
import gc
import hashlib
import sys
import time
import traceback
from collections import Counter

from .disk import temporary_disk
from .order import simulate_order
from .seeds import simulate
from .sessions import simulate_sessions


def main():
    parser = argparse.ArgumentParser(prog="python -m faults.simulation")
    parser.add_argument("--seeds", type=int, default=1, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the seed to start from")
    parser.add_argument("--trace", action="store_true", help="print every event, and tracebacks")
    parser.add_argument("--order", action="store_true", help="compare prompt and absent workers")
    parser.add_argument("--sessions", action="store_true", help="race signals with ends of runs")
    given = parser.parse_args()

    play = simulate_order if given.order else simulate_sessions if given.sessions else simulate
    counts, digest, failed = Counter(), hashlib.sha256(), []
    with temporary_disk() as disk:
        gc.freeze()  # Or collections go through every module again and again.
        began = time.process_time()
        for seed in range(given.first, given.first + given.seeds):
            outcome = play(seed, disk, print if given.trace else None)
            counts += outcome.counts
            digest.update(outcome.digest.encode())
            if error := outcome.error:
                failed.append(seed)
                print(f"Seed {seed} failed. {type(error).__name__}: {error}", flush=True)
            if error and given.trace:
                traceback.print_exception(error, file=sys.stdout)
    for (group, name), count in sorted(counts.items()):
        print(f"{group:6} {name:24} {count:12,}")
    print(f"The logs' digest is {digest.hexdigest()[:16]}.")
    print(
        f"{given.seeds:,} seeds, {len(failed)} failed, {time.process_time() - began:.1f} s of CPU."
    )
    if failed:
        print(f"See one again by adding: --seeds 1 --first {failed[0]} --trace")
    return bool(failed)


sys.exit(main())
