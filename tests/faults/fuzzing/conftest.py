import os
import resource
import signal
import time
import traceback
from collections import Counter
from contextlib import contextmanager
from itertools import count, takewhile
from random import Random

import psutil
import pytest

from reins import Reins

from .corpus import Corpus

LONG_RUN_SECONDS = float(os.environ.get("REINS_TEST_FUZZ_SECONDS", "0"))
SPARE_BYTES = 512 * 2**20
MOST_CPU_SECONDS_A_CASE = 10


class TooSlow(BaseException):
    pass


@contextmanager
def capped():
    def interrupt(*_):
        raise TooSlow

    limits = resource.getrlimit(resource.RLIMIT_DATA)
    handler = signal.signal(signal.SIGPROF, interrupt)
    most = psutil.Process().memory_info().data + SPARE_BYTES
    resource.setrlimit(resource.RLIMIT_DATA, (most, limits[1]))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_DATA, limits)


def outcome(read, given, refusals):
    signal.setitimer(signal.ITIMER_PROF, MOST_CPU_SECONDS_A_CASE)
    try:
        read(given)
    except refusals as refusal:
        if not str(refusal):
            raise AssertionError("The refusal does not say why.") from refusal
        return "refused"
    return "read"


@pytest.fixture
def fuzz(request):
    """Give `read` what `make` draws from each seed. It returns, or raises one of `refusals`."""

    def fuzz(cases, make, read, refusals):
        outcomes, faults, end = Counter(), {}, time.process_time() + LONG_RUN_SECONDS
        with capped():
            for seed in takewhile(lambda seed: seed < cases or time.process_time() < end, count()):
                given = make(Random(seed))
                try:
                    outcomes[outcome(read, given, refusals)] += 1
                except (Exception, TooSlow) as error:  # noqa: BLE001 (the test fails below)
                    traceback.clear_frames(error.__traceback__)  # They may hold all the memory.
                    outcomes["faults"] += 1
                    places = traceback.format_tb(error.__traceback__)[-2:]
                    story = f"Seed {seed}: {given!r:.700}\n{''.join(places)}{error!r:.400}"
                    faults.setdefault((type(error), places[-1]), story)
        print(f"\n{request.node.name}: {outcomes.total():,} cases, {dict(outcomes)}")
        if faults:
            pytest.fail("\n\n".join(faults.values()), pytrace=False)
        assert outcomes.keys() == {"read", "refused"}, "The cases do not try both outcomes."

    return fuzz


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    with Reins(url := f"sqlite:///{tmp_path_factory.mktemp('corpus') / 'reins.db'}") as app:
        yield Corpus(app, url)
