"""Settings for the tests with generated input. REINS_TEST_EXAMPLES makes them try more."""

import os

from hypothesis import HealthCheck, settings


def examples(count):
    return settings(
        max_examples=int(os.environ.get("REINS_TEST_EXAMPLES", count)),
        derandomize=True,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=[HealthCheck.too_slow],
    )
