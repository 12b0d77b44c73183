"""The simulator has commits in flight, and catches a worker that does not await their verdicts."""

from reins.workers.engine.commit_pipeline import CommitPipeline

from .observer import DURABLE
from .seeds import simulate

_MOST_SEEDS = 100


def test_a_commit_in_flight_that_is_taken_for_done_is_caught(disk, monkeypatch):
    real = CommitPipeline._start

    def hasty(pipeline, decisions):
        real(pipeline, decisions)
        nothing = real(pipeline, [])
        nothing.verdicts.result().extend((decision, None) for decision in decisions)
        return nothing

    monkeypatch.setattr(CommitPipeline, "_start", hasty)
    errors = (simulate(seed, disk).error for seed in range(_MOST_SEEDS))
    assert any(getattr(error, "invariant", None) == DURABLE for error in errors)
