"""The log as an application of the eventsourcing library, which its projections can follow."""

from typing import Any

from eventsourcing import persistence
from eventsourcing.application import Application
from eventsourcing.popo import POPOFactory
from eventsourcing.utils import Environment

from ...infrastructure.database.cipher import KEY_VARIABLE
from ...infrastructure.event_log.mapper import Mapper
from ...infrastructure.event_log.recorder import Recorder
from ..runtime import URL_VARIABLE, Runtime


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
        return Mapper()

    def construct_recorder(self) -> persistence.ApplicationRecorder:
        return Recorder(self._runtime.database)

    def close(self) -> None:
        super().close()
        self._runtime.database.close()
