"""Planting a bug, and finding a seed that shows it."""

import json
import warnings
from pathlib import Path

import pytest

from reins.infrastructure.sqlite.database import SQLiteDatabase

_SEEDS_FILE = Path(__file__).with_name("telling_seeds.json")
_MOST_SEEDS = 1000


def first_breach(simulate, disk, plant, invariant):
    """The first seed that shows it. The one that showed the bug last time is tried first."""
    known = json.loads(_SEEDS_FILE.read_text()).get(plant.__name__, 0)
    for seed in (known, *range(_MOST_SEEDS)):
        outcome = simulate(seed, disk)
        if getattr(outcome.error, "invariant", None) == invariant:
            if seed != known:
                entry = f'"{plant.__name__}": {seed}'
                warnings.warn(
                    f"To save the search, put {entry} in {_SEEDS_FILE.name}", stacklevel=2
                )
            return seed
    return pytest.fail(f"No seed showed that not {invariant}.")


def alter_batches(patch, section, alter):
    real = SQLiteDatabase.commit

    def commit(database, batch, now):
        batch.rows[section] = alter(batch.rows[section])
        return real(database, batch, now)

    patch(SQLiteDatabase, "commit", commit)
