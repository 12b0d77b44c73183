"""The `reins` logger, for threads that a worker cannot lose."""

import logging
import traceback
import warnings
from collections.abc import MutableMapping
from contextlib import suppress
from typing import Any


class _Logger(logging.LoggerAdapter[logging.Logger]):
    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, Any]:
        return msg, kwargs

    def log(self, level: int, msg: object, *args: object, **options: Any) -> None:
        """Filters and handlers are the user's code, and `logging` lets what they raise through."""
        try:
            self.logger.log(level, msg, *args, stacklevel=2, **options)
        except Exception:  # noqa: BLE001 (it goes where `logging` reports its own errors)
            with suppress(Exception):
                traceback.print_exc()


logger = _Logger(logging.getLogger("reins"))
logger.logger.addHandler(logging.NullHandler())


def warn_of_mistake(message: str, *args: object) -> None:
    """For a call that most likely does not do what was meant. It is seen without logging, too."""
    logger.warning(message, *args)
    handlers = (*logger.logger.handlers, *logging.root.handlers)
    if all(isinstance(handler, logging.NullHandler) for handler in handlers):
        warnings.warn(message % args, stacklevel=2)
