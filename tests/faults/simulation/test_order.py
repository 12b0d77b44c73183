"""Making workers late or absent never changes the order in which a run sees things."""

from collections import Counter

import pytest

from reins.domain.scheduling import timeline
from reins.workers.engine.outside_news import OutsideNews

from .order import ORDER, simulate_order
from .planting import first_breach

_SEEDS = 20


def test_a_run_sees_things_in_one_order_whenever_workers_look(disk):
    counts = Counter()
    for seed in range(_SEEDS):
        outcome = simulate_order(seed, disk)
        assert outcome.error is None, f"python -m faults.simulation --order --first {seed} --trace"
        counts += outcome.counts
    assert counts["ending", "completed"] > _SEEDS / 2
    assert counts["event", "Paused"]


def a_timer_starts_when_a_worker_looks(patch):
    patch(timeline, "ending_as_of", lambda run, step_run, at: None)


def a_parent_does_not_let_its_children_catch_up(patch):
    patch(OutsideNews, "heard_until", lambda news: news.run.now)


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    "plant", [a_timer_starts_when_a_worker_looks, a_parent_does_not_let_its_children_catch_up]
)
def test_a_planted_bug_changes_the_order(disk, monkeypatch, plant):
    plant(monkeypatch.setattr)
    seed = first_breach(simulate_order, disk, plant, ORDER)

    monkeypatch.undo()
    assert simulate_order(seed, disk).error is None
