"""Having pydantic validate a value, so that whatever goes wrong is a `PayloadError`."""

import threading
from itertools import islice
from typing import Any, Literal

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import SchemaValidator

from ...domain.arguments import described
from ...domain.errors import DefinitionError, PayloadError

_MAX_PROBLEMS_SHOWN = 5
_MAX_KEYS_TRIED = 100

Path = tuple[object, ...]


def adapter_for(hint: Any, what: str) -> TypeAdapter[Any]:
    try:
        return TypeAdapter(hint)
    except PydanticUserError as error:
        raise DefinitionError(f"{what} cannot be validated as {hint!r}: {error.message}") from None


def validated(
    validator: TypeAdapter[Any] | SchemaValidator,
    value: object,
    misfit: str,
    path: Path = (),
    *,
    allows_extra: bool = False,
) -> Any:
    """`misfit` opens the message, and `path` is where the value stands in the whole."""
    try:
        extra: Literal["ignore"] | None = "ignore" if allows_extra else None
        return validator.validate_python(value, strict=False, by_name=True, extra=extra)
    except ValidationError as error:
        problems = [
            f"{shown_path((*path, *problem['loc']))}: {problem['msg']}"
            for problem in error.errors()[:_MAX_PROBLEMS_SHOWN]
        ]
        raise PayloadError(f"{misfit}: {'; '.join(problems)}.") from None
    except BaseException as error:
        is_main = threading.current_thread() is threading.main_thread()
        if isinstance(error, KeyboardInterrupt) and is_main:  # Ctrl-C reaches no other thread.
            raise
        problem = f"a validator raised {described(error)}"
        place = shown_path((*path, *_culprit(validator, value, type(error))))
        raise PayloadError(f"{misfit}: {place}: {problem}.") from error


def _culprit(validator: TypeAdapter[Any] | SchemaValidator, value: object, raised: type) -> Path:
    """Pydantic gives no place for such an error, so each key is tried alone."""

    def raises(data: dict[Any, Any]) -> bool:
        try:
            validator.validate_python(data, strict=False, by_name=True)
        except BaseException as error:  # noqa: BLE001 (it is the answer)
            return type(error) is raised
        return False

    if not isinstance(value, dict) or raises({}):
        return ()
    return next(((key,) for key in islice(value, _MAX_KEYS_TRIED) if raises({key: value[key]})), ())


def shown_path(path: Path) -> str:
    return ".".join(map(str, path)) or "it"
