"""What handlers really did, kept by the handlers themselves and owing nothing to the engine."""

import threading
from dataclasses import dataclass, field

import cbor2


@dataclass
class Account:
    limits: dict[str, int]
    spent: int = 0
    costs: dict[str, int] = field(default_factory=dict)
    """By `ctx.key`: the calls that are running, have succeeded, or have failed and are charged."""
    called: set[str] = field(default_factory=set)
    maybe_paid: set[str] = field(default_factory=set)
    """The keys that were called before a restart, and so may be part of what it began from."""
    visits: set[str] = field(default_factory=set)
    to_undo: dict[str, None] = field(default_factory=dict)
    undone: dict[str, None] = field(default_factory=dict)
    is_exact: bool = True
    """False once work may rightly have been charged that did not succeed."""

    @property
    def cost_units(self):
        return self.spent + sum(self.costs.values())

    def restart_from(self, cost_units):
        """A failed run is not charged for results that it refused, so its count can be lower."""
        self.spent, self.costs, self.is_exact = cost_units, {}, False
        self.maybe_paid |= self.called


class Ledger:
    def __init__(self):
        self.accounts = {}
        self.breaches = []
        """An assertion inside a handler would be only a failed attempt."""
        self.stopped = set()
        """The runs in which no step may start just now."""
        self._lock = threading.Lock()

    def account(self, run_id, limits):
        return self.accounts.setdefault(run_id, Account(dict(limits)))

    def start(self, account, ctx, state, cost_units, *, is_item, opens_visit):
        with self._lock:
            account.costs[ctx.key] = 0 if ctx.key in account.maybe_paid else cost_units
            account.called.add(ctx.key)
            if opens_visit:
                account.visits.add(ctx.key)
            if ctx.run_id in self.stopped:
                self.breaches.append(f"{ctx.step} started in a run that was stopped")
            self._require(
                account,
                ctx,
                max_cost_units=account.cost_units,
                max_transitions=max(len(account.visits), ctx.budget["transitions"] + 1),
                max_state_bytes=len(cbor2.dumps(dict(state))),
                max_for_each_items=len(state["items"]) if is_item else 0,
            )

    def spend(self, account, ctx, cost_units):
        with self._lock:
            account.spent += cost_units
            self._require(account, ctx, max_cost_units=account.cost_units)

    def fail(self, account, ctx):
        with self._lock:
            del account.costs[ctx.key]

    def _require(self, account, ctx, **needs):
        for limit, needed in needs.items():
            if needed > account.limits.get(limit, needed):
                self.breaches.append(f"{ctx.step} needed {needed}, over {limit} of {account}")
