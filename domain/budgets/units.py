"""What a cost unit stands for. Costs are always stored and compared as whole units."""

import re
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, Context, Decimal, InvalidOperation

from .. import arguments
from ..arguments import MAX_COUNT, shown
from ..errors import ArgumentError
from ..failure import Failure

USD = "usd"
COST_LIMITS = ("max_cost_units", "max_tree_cost_units", "shared_budget")
UNITS_PER_DOLLAR = 1_000_000

_EXACT = Context(prec=40, rounding=ROUND_CEILING)  # The caller's own context may be less precise.
_MOST_DOLLARS = _EXACT.divide(MAX_COUNT, UNITS_PER_DOLLAR)
_ONE_UNIT = Decimal("0.000001")
_IN_DOLLARS = re.compile(r"\$(.*)|(.*)usd", re.IGNORECASE | re.DOTALL)
_GROUPED = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_WORD = re.compile(r"[^\W\d_][\w -]{0,31}")
_REFUSAL = re.compile(
    r"(cost_units|the shared budget (?:'.{1,600}?'|\".{1,600}?\")) "
    r"allows (\d{1,20}), and it needs (\d{1,20})\b"
)


def usd(dollars: str | int | float | Decimal) -> int:
    """So many dollars as cost units. A unit is a millionth of a dollar, and this rounds up."""
    amount = _decimal(dollars)
    if not amount.is_finite():
        raise ArgumentError(f"An amount of dollars must be finite, not {shown(dollars)}.")
    if amount < 0:
        raise ArgumentError(f"An amount of dollars cannot be negative, as {shown(dollars)} is.")
    if amount > _MOST_DOLLARS:
        raise ArgumentError(f"An amount must be at most ${_MOST_DOLLARS:,}, not {shown(dollars)}.")
    return int(_EXACT.multiply(_EXACT.quantize(amount, _ONE_UNIT), UNITS_PER_DOLLAR))


def _decimal(dollars: object) -> Decimal:
    if isinstance(dollars, float):
        return Decimal(repr(float(dollars)))  # As it was written: 0.07 is stored as a little more.
    if isinstance(dollars, int | Decimal) and not isinstance(dollars, bool):
        return Decimal(dollars)
    problem = f"An amount of dollars must be a number, such as 2 or '0.25', not {shown(dollars)}."
    if not isinstance(dollars, str):
        raise ArgumentError(problem)
    marked = _IN_DOLLARS.fullmatch(text := dollars.strip())
    try:
        number = (marked[1] or marked[2] or "").strip() if marked else text
        return Decimal(_ungrouped(number), _EXACT)
    except InvalidOperation:
        raise ArgumentError(problem) from None


def _ungrouped(number: str) -> str:
    """Only a comma between thousands goes, or '0,25' would be 25."""
    return number.replace(",", "") if _GROUPED.fullmatch(number) else number


@dataclass(frozen=True, slots=True)
class CostUnit:
    """How people read and type costs. With no name, they are plain numbers."""

    name: str | None = None

    @classmethod
    def named(cls, given: object) -> "CostUnit":
        if given is None:
            return cls()
        if not _WORD.fullmatch(name := arguments.name(given, "The cost unit")):
            raise ArgumentError(
                "The cost unit must be 'usd', or a word of up to 32 characters such as 'tokens', "
                f"not {shown(given)}."
            )
        return cls(USD if name.lower() == USD else name)

    @property
    def is_usd(self) -> bool:
        return self.name == USD

    def of(self, limit: str) -> "CostUnit":
        """The unit of a limit's figures, most of which count something other than cost."""
        return self if limit in COST_LIMITS else CostUnit()

    def shown(self, cost_units: int) -> str:
        """Exact, so a cost is never shown as nothing or as equal to a limit that it passes."""
        if not self.is_usd:
            return f"{cost_units:,} {self.name}" if self.name else str(cost_units)
        dollars, rest = divmod(abs(cost_units), UNITS_PER_DOLLAR)
        return f"{'-' * (cost_units < 0)}${dollars:,}.{f'{rest:06}'.rstrip('0'):0<2}"

    def parsed(self, text: str, what: str) -> int:
        """A bare number is whole units under any name, so that no script changes its meaning."""
        if _IN_DOLLARS.fullmatch(text.strip()) and self.name in (USD, None):
            return usd(text)
        try:
            return int(_ungrouped(text.strip().removesuffix(self.name or "").strip()))
        except ValueError:
            dollars = ", or dollars such as 2.50usd" * (self.name in (USD, None))
            units = "cost units" if self.is_usd else self.name or "cost units"
            raise ArgumentError(
                f"{what} must be a whole number of {units}{dollars}, not {shown(text)}."
            ) from None

    def reworded(self, message: str) -> str:
        """Stored messages give a refusal in whole units, since the unit may be set at any time."""

        def figures(found: re.Match[str]) -> str:
            allowed, needed = self.shown(int(found[2])), self.shown(int(found[3]))
            return f"{found[1]} allows {allowed}, and it needs {needed}"

        return _REFUSAL.sub(figures, message) if self.name else message

    def told(self, failure: Failure) -> Failure:
        return replace(failure, message=self.reworded(failure.message))


def tells_of_cost(failure: Failure) -> bool:
    """A parent's failure quotes its child's, so the message decides and not the limit."""
    return bool(_REFUSAL.search(failure.message))
