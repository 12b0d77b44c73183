"""Finding attempts that wait for room in a budget which only they themselves could free.

Once a budget's figures stand still, each waiting attempt announces what it has set aside, as a
permit that lapses unless it is renewed. When these add up to all that is in flight, no wait can
end. So a slow holder is waited for however long it takes, and a deadlock lasts a few seconds.
"""

import random
from dataclasses import dataclass, field

from ...domain.budgets import meters
from ...domain.budgets.meters import Amounts
from ...domain.commands.spending import KeptOut
from ...domain.run.aggregate import Run
from ...domain.run.meter_readings import MeterReadings
from ...infrastructure.database.writes import Write

_PERMIT_SECONDS = 1.0
_PATIENCE_SECONDS = 2 * _PERMIT_SECONDS  # By then, no permit is left of a wait that has ended.
_SPREAD_SECONDS = 2.0


@dataclass(slots=True)
class Stall:
    """One attempt's wait, for as long as the budget's figures stay the same."""

    amounts: Amounts
    since: float
    announced_until: float = 0.0
    luck: float = field(default_factory=random.random)

    def announce(self, run: Run, kept_out: KeptOut, write: Write) -> None:
        now = run.now.timestamp()
        if kept_out.own and now >= max(self.since + _PERMIT_SECONDS, self.announced_until):
            self.announced_until = now + _PERMIT_SECONDS
            row = {"expires_at": self.announced_until, "count": kept_out.own}
            for budget in (meters.OWN_COST, *run.progress.origin.cost_meters()):
                write.rows["permits"].append(row | {"meter": meters.stalled(budget, run.id)})

    def is_deadlock(
        self, run: Run, kept_out: KeptOut, readings: MeterReadings, *, has_spent: bool
    ) -> bool:
        """Those with nothing to lose give way first. Of the others, one at a time is enough."""
        delay = _PERMIT_SECONDS + self.luck * _SPREAD_SECONDS if has_spent else 0
        if run.now.timestamp() < self.since + _PATIENCE_SECONDS + delay:
            return False
        stalled = readings[meters.stalled(kept_out.gate.meter, run.id)].amounts.held
        return stalled >= self.amounts.reserved + self.amounts.held
