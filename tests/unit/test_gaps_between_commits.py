"""Where there is one writer at a time, small commits get as much time as a large one took."""

from types import SimpleNamespace

import pytest

from reins.infrastructure.commit import gaps


@pytest.mark.parametrize(("others_commit_for", "pause"), [(0, 0.1), (0.2, 0.25), (60, 0.4)])
def test_the_pause_lasts_while_others_commit(monkeypatch, others_commit_for, pause):
    clock = SimpleNamespace(now=-0.4, monotonic=lambda: clock.now)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(gaps, "time", clock)
    gap = gaps.Gap(SimpleNamespace(fetch=lambda _: min(clock.now, others_commit_for)))

    with gap.earned():
        clock.sleep(0.4)
    gap.wait()

    assert clock.now == pytest.approx(pause)
