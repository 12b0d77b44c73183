"""What handlers did and what callers were told, as they themselves noted it."""

import re
from collections import Counter
from dataclasses import dataclass, field

_RECEIPT = re.compile(rb"<call (\d+)>")


@dataclass
class Call:
    run_id: str
    key: str
    token: int
    """The version of the event that opened the attempt."""
    cost_units: int
    is_undoing: bool = False
    has_stepped_back: bool = False
    """It asked to be called later, or was stopped at a hold, and so did none of its own work."""
    spent: int = 0
    is_recorded: bool = False


@dataclass
class Spend:
    """A hold. Its number is its label."""

    amount: int
    has_overrun: bool = False
    invoiced: int | None = None
    """What callers correct it to."""
    is_corrected: bool = False
    is_granted: bool = False


@dataclass
class Command:
    """A dispatch or a signal. Its number travels with it, in the state or the payload."""

    kind: str
    key: str | None
    run_id: str | None = None
    answer: str = "none"
    """Or "accepted", or "refused", which includes a transaction that was rolled back."""


@dataclass
class Ledger:
    calls: list[Call] = field(default_factory=list)
    spends: list[Spend] = field(default_factory=list)
    commands: list[Command] = field(default_factory=list)
    overruns: Counter[str] = field(default_factory=Counter)
    """By run: what handlers spent beyond their holds, which no budget could have stopped."""
    cancelled: set[str] = field(default_factory=set)

    def note_call(self, call):
        """Returns the receipt that goes into its result."""
        self.calls.append(call)
        return f"<call {len(self.calls) - 1}>"

    def note_spend(self, spend):
        """Returns the hold's labels."""
        self.spends.append(spend)
        return {"spend": str(len(self.spends) - 1)}

    def note_command(self, command):
        self.commands.append(command)
        return len(self.commands) - 1

    def calls_in(self, data):
        """The calls whose receipts are in these bytes."""
        return [self.calls[int(number)] for number in _RECEIPT.findall(data)]
