"""A template makes a shared budget of each name that begins with its prefix."""

from .. import arguments
from ..errors import ArgumentError
from . import meters

KIND = "template"


def prefix_of(pattern: object) -> str:
    text = arguments.name(pattern, "The template's pattern")
    if text.find("*") != len(text) - 1:
        raise ArgumentError(
            f"A template's pattern is a prefix and then one '*', as in 'user:*', not {text!r}."
        )
    return text[:-1]


def meter(prefix: str) -> str:
    """A template's settings are kept as a meter on which nothing draws."""
    return meters.meter(KIND, meters.meter(meters.SHARED, prefix))


def pattern_of(template_meter: str) -> str:
    return f"{template_meter.removeprefix(meter(''))}*"
