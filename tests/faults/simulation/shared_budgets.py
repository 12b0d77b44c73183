"""Stacked budgets, with top-ups, warnings and a midnight, held against a model after each commit.

The model takes one thing from the meters: which period a commit was counted in.
"""

from collections import Counter

from reins.application.reins import runtime_of

from .scheduler import Breach

BUDGETS = "no budget is passed"
ALL_OR_NONE = "a draw is on all of a stack's budgets or on none"
WARNED = "a warning comes exactly once for each period and limit"
TOPPED_UP = "a top-up counts once, for its period, and its budget's runs go on"

SHARED_BUDGET = "tenant"
NAMES = (SHARED_BUDGET, "user:1", "user:2")
STACKS = (SHARED_BUDGET, "user:1", [SHARED_BUDGET, "user:1"], ["user:2"], [*reversed(NAMES)])

_PATTERN = "user:*"
_METER = """
SELECT ceiling, spent, reserved + held, period_ends_at FROM reins_meters WHERE name = ?
"""


def set_up(world):
    chance, app = world.chance, world.app
    for set_to, name in (
        (app.set_shared_budget, SHARED_BUDGET),
        (app.set_budget_template, _PATTERN),
    ):
        per, warn_at = chance.choice((None, None, "day")), chance.choice((None, 0.25, 0.5))
        set_to(name, chance.randint(4, 25), per=per, warn_at=warn_at)


def raise_a_limit(app, name, by):
    budget = app.shared_budget(name)
    limit = budget.max_cost_units - budget.topped_up + by
    set_to = app.set_budget_template if budget.template else app.set_shared_budget
    set_to(budget.template or name, limit, per=budget.per, warn_at=budget.warn_at)


def top_up(world, app, name):
    if name in world.observer.runs:  # A tree stopped the run, and takes no top-up.
        return
    chance = world.chance
    key = chance.choice((None, "first", "second"))
    reason = str(len(world.observer.budgets.sold))
    world.observer.budgets.sold.append(sale := [name, key or reason, False])
    app.top_up(name, chance.randint(1, 6), reason, key)
    sale[-1] = True


class Model:
    def __init__(self, world):
        self.sold = []
        """Each top-up that was asked for: its budget, what identifies it, and if it returned."""
        self._world = world
        self._settings = {}
        self._highest = Counter()
        self._totals = Counter()
        self._limits = {}
        self._spent, self._topped_up = Counter(), Counter()
        """By name and period."""
        self._recorded, self._warned = set(), set()
        self._news = []
        self._stopped = {}
        self._owed = set()

    def most_allowed(self, name):
        """A top-up lapses with its period, but what it let start may still be in flight."""
        amounts = [amount for (each, _), amount in self._topped_up.items() if each == name]
        return self._highest[name] + max(amounts, default=0)

    def see(self, event):
        run_id = event.originator_id
        if event.type in ("SharedBudgetSet", "BudgetTemplateSet"):
            for name in NAMES[1:] if event.type == "BudgetTemplateSet" else NAMES[:1]:
                self._settings[name] = event
                self._highest[name] = max(self._highest[name], event.max_cost_units)
        elif event.type == "BudgetExceeded":
            self._stopped[run_id] = event.owner
        elif event.type in ("Retried", "BudgetRaised"):
            self._stopped.pop(run_id, None)
            self._owed.discard(run_id)
        elif event.type == "BudgetToppedUp":
            self._owed |= {each for each, owner in self._stopped.items() if owner == event.name}
        if event.type in ("BudgetToppedUp", "BudgetWarned"):
            self._news.append(event)

    def check_commit(self):
        news, self._news = self._news, []
        for name in self._settings:
            row = self._world.disk.connection.execute(_METER, [f"shared_budget:{name}"]).fetchone()
            ceiling, spent, in_flight, period = row or (None, 0, 0, None)
            for event in news:
                if event.type == "BudgetToppedUp" and event.name == name:
                    sale = (name, event.idempotency_key or event.reason)
                    _require(sale not in self._recorded, TOPPED_UP, f"{sale} was added twice")
                    self._recorded.add(sale)
                    self._topped_up[name, period] += event.cost_units
            limit = self._settings[name].max_cost_units + self._topped_up[name, period]
            total, reserved, promised = self._drawn(name)
            charged, self._totals[name] = total - self._totals[name], total
            self._spent[name, period] += charged
            used = self._spent[name, period]

            most = self.most_allowed(name)
            _require(used + promised <= most, BUDGETS, f"{name} allows {most}, and has {row}")
            is_current = not period or period > runtime_of(self._world.app).clock.seconds()
            if is_current:
                is_right = (spent, in_flight) == (used, reserved)
                _require(is_right, ALL_OR_NONE, f"{name} has {row}, and its runs {used, reserved}")
                _require(ceiling in (None, limit), TOPPED_UP, f"{name} has {row}, not {limit}")
            warnings = [e for e in news if e.type == "BudgetWarned" and e.owner == name]
            self._check_warnings(name, period, limit, warnings, has_charged=charged > 0)

    def check_end(self):
        for name, identity, is_answered in self.sold:
            is_kept = not is_answered or (name, identity) in self._recorded
            _require(is_kept, TOPPED_UP, f"{name} lost the top-up {identity}")
        for run_id in sorted(self._owed):
            _require(not self._can_go_on(run_id), TOPPED_UP, f"{run_id} stayed stopped")

    def _check_warnings(self, name, period, limit, warnings, *, has_charged):
        earlier, self._limits[name] = self._limits.get(name, limit), limit
        share = self._settings[name].warn_at
        for warning in warnings:
            is_due = warning.allowed in (limit, earlier) and warning.used >= share * warning.allowed
            is_first = (name, period, warning.allowed) not in self._warned
            _require(is_due and is_first, WARNED, f"{warning!r} under a limit of {limit}")
            self._warned.add((name, period, warning.allowed))
        if (
            share
            and has_charged
            and earlier == limit
            and self._spent[name, period] >= share * limit
        ):
            _require((name, period, limit) in self._warned, WARNED, f"{name} gave none at {limit}")

    def _drawn(self, name):
        """What its runs were charged, what they have in flight, and what of that a limit covers."""
        total = reserved = promised = 0
        for run in self._world.observer.runs.values():
            if name in run.progress.origin.shared_budgets:
                budget = run.progress.budget
                total += budget.cost_units - run.progress.unmetered.get(name, 0)
                reserved += budget.reserved + budget.held
                promised += self._world.observer.committed(run) - budget.cost_units
        return total, reserved, promised

    def _can_go_on(self, run_id):
        runs = self._world.observer.runs
        if (run := runs[run_id]).progress.was_compensated:
            return False
        while run := runs.get(run.progress.origin.parent_id):
            if run.status == "cancelled":
                return False
        return True


def _require(holds, invariant, evidence):
    if not holds:
        raise Breach(invariant, evidence)
