"""Run Reins beside its peers, interleaved, and print the medians and their ratios."""

import argparse
import os
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

from support.postgres_binaries import find_postgres_binaries
from support.postgres_server import throwaway_postgres

from .chart import draw
from .databases import durability_gaps
from .engines import WORKLOADS_BY_ENGINE, family
from .report import render
from .rounds import Plan, run_rounds
from .workloads import WORKLOADS


def parse_arguments() -> argparse.Namespace:
    families = list(dict.fromkeys(map(family, WORKLOADS_BY_ENGINE)))
    installed = [name for name in families if name != "temporal" or shutil.which("temporal")]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    usual = [name for name, workload in WORKLOADS.items() if not workload.only_when_named]
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=usual)
    parser.add_argument("--engines", nargs="+", choices=families, default=installed)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="multiplies each workload's size")
    parser.add_argument("--concurrency", type=int, help="handlers at once in the Reins worker")
    parser.add_argument("--url", help="a PostgreSQL server to use, instead of a throwaway one")
    parser.add_argument("--chart", type=Path, help="also draw the leads, as this PNG file")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or arguments.scale <= 0:
        parser.error("--rounds and --scale must be positive")
    if not set(arguments.engines) <= set(installed):
        parser.error("the temporal engine needs the `temporal` command on the PATH")
    return arguments


def start_postgres(stack: ExitStack, given_url: str | None) -> str:
    binaries = find_postgres_binaries()
    if binaries:
        os.environ["PATH"] += f"{os.pathsep}{binaries}"  # Absurd installs its schema with psql.
    if given_url:
        return given_url
    if not binaries:
        sys.exit("PostgreSQL's server programs were not found. Install them, or pass --url.")
    return stack.enter_context(throwaway_postgres(binaries, durable=True)).url


def main() -> None:
    arguments = parse_arguments()
    engines = [engine for engine in WORKLOADS_BY_ENGINE if family(engine) in arguments.engines]
    sizes = {
        name: max(1, round(workload.size * (arguments.scale if workload.is_scaled else 1)))
        for name, workload in WORKLOADS.items()
        if name in arguments.workloads
    }
    with ExitStack() as stack:
        url = start_postgres(stack, arguments.url)
        if gaps := durability_gaps(url):
            sys.exit(f"The server is not fully durable. Turn on: {', '.join(gaps)}.")
        plan = Plan(url, engines, sizes, arguments.rounds, arguments.concurrency)
        heats = run_rounds(plan)
    print(f"\n{render(plan, heats)}")
    if arguments.chart:
        draw(plan, heats, arguments.chart)
    if failed := {f"{engine} on {heat.workload}" for heat in heats for engine in heat.failed}:
        sys.exit(f"Failed, and left out of the table: {', '.join(sorted(failed))}.")


if __name__ == "__main__":
    main()
