"""Which of the tasks that were lost with a worker this one can take on, in one round."""

from ..domain.cached import cached_property
from ..domain.suspicion import Suspicion
from .residents import Residents


class Suspects:
    def __init__(self, residents: Residents) -> None:
        self._residents = residents

    def has_room(self, suspicion: Suspicion) -> bool:
        return not suspicion or suspicion.may_join(self._company)

    def add(self, suspicion: Suspicion) -> None:
        self._company = max(self._company, suspicion)

    @cached_property
    def _company(self) -> Suspicion:
        """A handler that has timed out may never return, so it keeps nobody waiting."""
        return max(
            (
                attempt.ticket.suspicion
                for resident in self._residents.in_hand.values()
                for attempt in resident.attempts.values()
                if not attempt.is_cancelled
            ),
            default=Suspicion.NONE,
        )
