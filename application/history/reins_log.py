"""The log as an application of the eventsourcing library, which its projections can follow."""

from typing import Any

from eventsourcing import persistence
from eventsourcing.application import Application
from eventsourcing.popo import POPOFactory
from eventsourcing.utils import Environment

from ...domain.events.base import WithDeltas
from ...domain.run.aggregate import RunEvent
from ...infrastructure.database.keys import KEY_VARIABLE
from ...infrastructure.event_log.mapper import Mapper
from ...infrastructure.event_log.recorder import Recorder
from ...infrastructure.event_log.whole_events import WholeEvents
from ..runtime import URL_VARIABLE, Runtime


class _WholeMapper(Mapper):
    def __init__(self, whole: WholeEvents) -> None:
        self._whole = whole

    def to_domain_event(self, stored_event: persistence.StoredEvent) -> Any:
        event = super().to_domain_event(stored_event)
        if not isinstance(event, RunEvent):
            return event
        whole = self._whole.unless_purged(event)
        # A subscription cannot pass over an event, so one of a purged run comes without its values.
        return event.whole() if whole is None and isinstance(event, WithDeltas) else whole


class ReinsLog(Application[str]):
    """Give this class to a `ProjectionRunner`, or an instance to an `ApplicationSubscription`.

    It only reads. Of `env` and the environment it heeds `REINS_DATABASE_URL` and
    `REINS_ENCRYPTION_KEY`, and none of the library's settings, which are yours.
    """

    def construct_factory(self, env: Environment) -> persistence.InfrastructureFactory[Any]:
        settings = dict(env)  # The library's lookup would also try each name with a prefix.
        key = settings.get(KEY_VARIABLE) or None
        self._runtime = Runtime(settings.get(URL_VARIABLE) or None, encryption_key=key)
        return POPOFactory(Environment())

    def construct_mapper(self) -> persistence.Mapper[str]:
        return _WholeMapper(WholeEvents(self._runtime.store.runs))

    def construct_recorder(self) -> persistence.ApplicationRecorder:
        return Recorder(self._runtime.database)

    def close(self) -> None:
        super().close()
        self._runtime.database.close()
