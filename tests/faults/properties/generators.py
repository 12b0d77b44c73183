"""Workflows, and what happens to their runs, as plain data. `world.py` brings them to life."""

from dataclasses import dataclass, field
from functools import cache

from hypothesis import strategies as st

from reins import END

HOUR = 3600
SIGNALS = ("a", "b")


@dataclass(frozen=True)
class Act:
    """What one call of a handler does."""

    kind: str
    value: object = None


@dataclass(frozen=True)
class HandlerPlan:
    cost_units: int
    max_attempts: int
    backoff: int
    is_async: bool
    script: tuple[Act, ...]
    """Its first calls in each run. Later ones just succeed."""


@dataclass(frozen=True)
class StepPlan:
    kind: str
    """The builder's call."""
    options: dict = field(default_factory=dict)
    handlers: tuple[HandlerPlan, ...] = ()
    compensate: HandlerPlan | None = None
    child: "Plan | None" = None


@dataclass(frozen=True)
class Plan:
    steps: tuple[StepPlan, ...]
    """Each is named by `step_name`."""
    limits: dict[str, int]
    deadline: int | None


@dataclass(frozen=True)
class Move:
    """Something done from outside. `run` picks among the runs that it could apply to."""

    kind: str
    run: int = 0
    value: object = None


@dataclass(frozen=True)
class Scenario:
    plan: Plan
    items: int
    shared_budget: int | None
    concurrency: int
    moves: tuple[Move, ...]


def step_name(position):
    return f"s{position}"


def one_of(*values):
    return st.sampled_from(values)


def rarely(strategy, otherwise=None):
    return one_of(False, False, False, True).flatmap(
        lambda is_on: strategy if is_on else st.just(otherwise)
    )


def _acts(**values):
    return st.one_of([st.builds(Act, st.just(kind), value) for kind, value in values.items()])


SIZES = one_of(0, 10, 60, 400)
TROUBLE = _acts(error=st.none(), fatal=st.none(), retry_later=one_of(0, HOUR))
WORK = _acts(
    write=SIZES,
    spend=st.tuples(st.integers(0, 3), st.integers(0, 2)),  # What is settled, and what is released.
    control=one_of("pause", "pause", "cancel"),
)


# Hypothesis validates each new strategy, which costs more than drawing from it.
@cache
def _targets(steps):
    return one_of(*map(step_name, range(steps)), END)


@cache
def _stepping(targets):
    return handlers(WORK | TROUBLE | _steering(targets))


def _steering(targets):
    return _acts(
        items=st.integers(0, 4),
        finish_loop=st.none(),
        jump=targets,
        drop=one_of("text", "items"),
    )


def handlers(acts):
    scripts = st.lists(acts, max_size=3).map(tuple)
    costs = one_of(1, 2, 3, 0)
    return st.builds(HandlerPlan, costs, one_of(2, 1), one_of(0, HOUR), st.booleans(), scripts)


_UNDOING = st.none() | handlers(TROUBLE)
_ITEM_HANDLERS = handlers(WORK | TROUBLE)
MODES = one_of(
    {},
    {"mode": "first_success"},
    {"mode": "quorum", "quorum": 2},
    {"mode": "best_effort", "failures_key": "errors"},
)


def _timeouts(targets):
    timed = st.fixed_dictionaries(
        {"timeout": one_of(HOUR, 0, 9 * HOUR)}, optional={"on_timeout": targets}
    )
    return st.just({}) | timed


@st.composite
def _step(draw, kind, position, targets, depth):
    stepping = _stepping(targets)
    match kind:
        case "then":
            undo = draw(_UNDOING)
            return StepPlan(kind, handlers=(draw(stepping),), compensate=undo)
        case "parallel":
            return StepPlan(kind, handlers=tuple(draw(st.lists(stepping, min_size=2, max_size=3))))
        case "for_each":
            options = draw(MODES) | {"concurrency": draw(one_of(None, 1, 2))}
            return StepPlan(kind, options, (draw(_ITEM_HANDLERS),))
        case "repeat_until":
            back_to = step_name(draw(st.integers(0, position - 1)))
            options = {"step_name": back_to, "max_iterations": draw(one_of(None, 2, 3))}
            return StepPlan(kind, options)
        case "start_workflows" | "start_agents" | "run_workflow":
            # Keys are global, so keyed runs at two depths could be made to wait for each other.
            is_keyed = kind != "run_workflow" and depth == 0 and draw(st.booleans())
            options = {"key_field": "id"} if is_keyed else {}
            return StepPlan(kind, options, child=draw(plans(depth + 1)))
    return StepPlan(kind, draw(_wait_options(kind, targets)))


@cache
def _wait_options(kind, targets):
    match kind:
        case "delay":
            return st.fixed_dictionaries({"duration": one_of(0, HOUR)})
        case "wait_for_workflows" | "wait_for_agents":
            parts = MODES, one_of({"select": ["text"]}, {})
        case "wait_for_signal":
            fields = {"signal": one_of(*SIGNALS), "result_key": one_of(None, "heard")}
            parts = _timeouts(targets), st.fixed_dictionaries(fields)
        case "wait_for_signals":
            fields = {"names": st.just(SIGNALS), "mode": one_of("all", "any")}
            parts = _timeouts(targets), st.fixed_dictionaries(fields)
        case _:
            return _timeouts(targets)
    return st.tuples(*parts).map(lambda pair: pair[0] | pair[1])


_ALONE = (
    *[("then",), ("for_each",)] * 2,
    ("parallel",),
    ("then", "repeat_until"),
    ("delay",),
    ("wait_for_signal",),
    ("wait_for_signals",),
    ("wait_for_decision",),
)
_WITH_CHILDREN = (
    ("run_workflow",),
    ("start_workflows",),
    ("start_workflows", "wait_for_workflows"),
    ("start_agents", "wait_for_agents"),
)
PHRASES = _ALONE + _WITH_CHILDREN
_RUN_LIMITS = {
    "max_transitions": st.integers(1, 8),
    "max_for_each_items": st.integers(1, 4),
    "max_state_bytes": one_of(120, 60, 300, 900),
    "max_cost_units": st.integers(1, 12),
    "max_started_workflows": st.integers(1, 4),
}
_TREE_LIMITS = {"max_tree_cost_units": st.integers(1, 15), "max_tree_workflows": st.integers(1, 6)}


@st.composite
def plans(draw, depth=0):
    phrases = one_of(*(PHRASES if depth < 2 else _ALONE))
    kinds = [
        kind
        for phrase in draw(st.lists(phrases, min_size=1, max_size=4 - depth))
        for kind in phrase
    ]
    targets = _targets(len(kinds))
    steps = tuple(draw(_step(kind, at, targets, depth)) for at, kind in enumerate(kinds))
    offered = _RUN_LIMITS | ({} if depth else _TREE_LIMITS)
    chosen = draw(st.lists(one_of("max_cost_units", *offered), min_size=int(not depth), max_size=3))
    limits = {limit: draw(offered[limit]) for limit in chosen}
    return Plan(steps, limits, draw(rarely(one_of(5 * HOUR // 2, 20 * HOUR))))


CONTROLS = ("pause", "resume", "cancel", "approve", "reject")
MOVE_VALUES = {
    "signal": st.tuples(one_of(*SIGNALS), SIZES),
    "advance": one_of(HOUR, 12 * HOUR),
    "jump": one_of(HOUR, 12 * HOUR),
    "control": one_of(*CONTROLS),
    "retry": st.none(),
    "raise_budget": one_of(1, 3, 500),
    "queue": one_of("pause_queue", "resume_queue"),
}
MOVES = st.one_of(
    [st.builds(Move, st.just(kind), st.integers(0, 3), v) for kind, v in MOVE_VALUES.items()]
)


@st.composite
def scenarios(draw):
    moves = []
    for move in draw(st.lists(MOVES, min_size=2, max_size=10)):
        # As a rule a worker gets in between two moves, but not always.
        moves += [*draw(rarely(st.just([]), [Move("work")])), move]
    shared_budget = draw(rarely(st.integers(1, 15)))
    return Scenario(
        draw(plans()), draw(one_of(3, 2, 4, 1, 0)), shared_budget, draw(one_of(8, 1)), tuple(moves)
    )
