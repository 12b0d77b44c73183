"""Importing a user's app from `MODULE:APP`."""

import importlib
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Annotated

import typer

from ...application.reins import Reins
from ...application.runtime import redirected_url
from ...domain.errors import ArgumentError


def _well_formed(target: str | None) -> str | None:
    if target is None:
        return None
    module, _, name = target.partition(":")
    if module.endswith(".py") or "/" in module:
        meant = f"{module.removesuffix('.py').strip('./').replace('/', '.')}:{name or 'app'}"
        raise typer.BadParameter(f"name the module and not its file, as in {meant}.")
    if not name.isidentifier() or not all(module.split(".")):
        raise typer.BadParameter(f"{target!r} must look like package.module:app.")
    return target


_TARGET = typer.Argument(
    metavar="MODULE:APP",
    callback=_well_formed,
    help="A module, found from the current directory, and the name of the app in it.",
)
Target = Annotated[str, _TARGET]
OptionalTarget = Annotated[str | None, _TARGET]


def load_app(target: str, url: str | None) -> Reins:
    """With a `url`, the app opens that database in place of its own, from its first line on."""
    module_name, _, name = target.partition(":")
    sys.path.insert(0, str(Path.cwd()))
    token = redirected_url.set(url)
    try:
        module = _import(module_name)
    finally:
        redirected_url.reset(token)
    if isinstance(app := getattr(module, name, None), Reins):
        return app
    apps = [key for key, value in vars(module).items() if isinstance(value, Reins)]
    advice = f" Did you mean {module_name}:{apps[0]}?" if apps else ""
    raise ArgumentError(f"The module {module_name!r} has no Reins app named {name!r}.{advice}")


def _import(name: str) -> ModuleType:
    try:
        return _import_with_django(name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise ArgumentError(f"There is no module {name!r} in {Path.cwd()}.") from None
        reason = error.msg if isinstance(error, SyntaxError) else " ".join(str(error).split())
        raise ArgumentError(
            f"Importing {name!r} failed{_place(error, name)}: {type(error).__name__}: {reason}"
        ) from error


def _import_with_django(name: str) -> ModuleType:
    """A module that imports Django's models needs what `manage.py` would have done first."""
    try:
        return importlib.import_module(name)
    except Exception as error:
        if type(error).__name__ != "AppRegistryNotReady":
            raise
    sys.modules["django"].setup()
    return importlib.import_module(name)


def _place(error: BaseException, module: str) -> str:
    """The innermost line that is the user's own, and not a library's."""
    if isinstance(error, SyntaxError) and error.filename:
        return f" at {error.filename}, line {error.lineno}"
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        file, package = frame.f_code.co_filename, frame.f_globals.get("__name__", "").split(".")[0]
        is_library = package in {"reins", *sys.stdlib_module_names} or "-packages" in file
        if package == module.partition(".")[0] or not is_library:
            place = f" at {file}, line {line}"
    return place
