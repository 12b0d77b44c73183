"""Workloads for Reins alone. Each module here has a list `STUDIES`, and is found by itself."""

from importlib import import_module
from pkgutil import iter_modules

from ..study import Study


def all_studies() -> list[Study]:
    modules = [import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__)]
    return [study for module in modules for study in module.STUDIES]
