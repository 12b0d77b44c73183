import pickle
from datetime import timedelta

import pytest

import reins
from reins import BudgetExceededError, DefinitionError, Reins, ReinsError

LIMITS = [
    "max_transitions",
    "max_for_each_items",
    "max_state_bytes",
    "max_cost_units",
    "max_started_workflows",
]


@pytest.fixture
def flow(offline):
    offline.step(lambda state: None, name="plain")
    offline.step(lambda item: None, name="itemwise")
    offline.step(lambda state, /: None, name="positional")
    return offline.workflow("w")


@pytest.mark.parametrize("limit", LIMITS)
def test_a_limit_is_a_positive_int(flow, limit):
    for wrong in 0, -1, 1.0, True, "5", None, -(10**5000):
        with pytest.raises(DefinitionError, match=rf"^{limit}\(\)"):
            getattr(flow, limit)(wrong)


@pytest.mark.parametrize(
    ("call", "arguments", "options", "told"),
    [
        ("then", [print], {}, "@app.step"),
        ("then", ["unknown"], {}, "'unknown'"),
        ("then", ["itemwise"], {}, "'item'"),
        ("then", ["positional"], {}, "by name"),
        ("then", ["plain"], {"cost_units": -1}, "cost_units"),
        ("then", ["plain"], {"retries": 2}, "max_attempts"),
        ("then", ["plain"], {"name": reins.END}, "END"),
        ("then", ["plain"], {"name": ""}, "name"),
        ("for_each", ["items", "itemwise", "_out"], {}, "result_key"),
        ("for_each", [["a"], "itemwise", "out"], {}, "items_key"),
        ("for_each", ["items", "itemwise", None], {}, "result_key must be text"),
        ("parallel", [["plain", "plain"]], {}, "one by one"),
        ("repeat_until", [lambda: None, "done"], {}, "not the function '<lambda>'"),
        ("for_each", ["items", "itemwise"], {}, "result_key"),
        ("delay", [1], {"cost_units": 1}, "cost_units"),
        ("wait_for_agents", [], {"timeout": 1}, "timeout"),
        ("max_cost_units", [], {}, "limit"),
        ("on_queue", ["a", "b"], {}, "too many"),
        ("as_code", [], {}, "function"),
        ("delay", [-1], {}, "duration"),
        ("delay", [float("nan")], {}, "duration"),
        ("delay", ["5m"], {}, "timedelta"),
        ("delay", [timedelta.max], {}, "100 years"),
        ("wait_for_signal", ["a\0b"], {}, "NUL"),
        ("wait_for_signal", ["go", "_key"], {}, "result_key"),
        ("start_workflows", ["items", print], {}, "child"),
        ("start_agents", ["items", None], {}, "child"),
        ("wait_for_workflows", [3], {}, "ids_key"),
        ("wait_for_agents", [3], {}, "ids_key"),
        ("version", [2], {}, "text"),
        ("idempotency_key", [""], {}, "255"),
        ("idempotency_key", ["k" * 256], {}, "255"),
        ("idempotency_key", ["\ud800"], {}, "Unicode"),
    ],
)
def test_a_wrong_definition_names_the_call(flow, call, arguments, options, told):
    with pytest.raises(DefinitionError) as refusal:
        getattr(flow, call)(*arguments, **options)
    assert str(refusal.value).startswith(f"{call}() in the workflow 'w': ")
    assert str(refusal.value).count("in the workflow") == 1
    assert told in str(refusal.value)


@pytest.mark.parametrize(
    "options",
    [
        {"cost_units": 0},
        {"cost_units": 1.5},
        {"max_attempts": 0},
        {"backoff": []},
        {"backoff": 3},
        {"backoff": [-1]},
        {"timeout": 0},
        {"cost": 2},
    ],
    ids=str,
)
def test_a_handlers_wrong_option_is_named(offline, options):
    with pytest.raises(DefinitionError, match=next(iter(options))):
        offline.step(**options)(lambda: None)


def test_a_name_used_twice_is_refused(offline, flow):
    with pytest.raises(DefinitionError, match="already a handler named 'plain'"):
        offline.step(lambda: None, name="plain")
    with pytest.raises(DefinitionError, match="already a step named 'plain'"):
        flow.then("plain").delay(1, name="plain")


def test_a_generator_is_no_handler(offline):
    with pytest.raises(DefinitionError, match="yield"):
        offline.step(lambda: (yield))


def test_a_workflow_needs_a_step(offline, flow):
    for use in offline.register, offline.dispatch:
        with pytest.raises(DefinitionError, match="no steps"):
            use(flow)


def test_apps_share_no_handlers(offline):
    handler = offline.step(lambda: None, name="mine")
    with pytest.raises(DefinitionError, match="not a handler of this app"):
        Reins("sqlite:///other.db").workflow("w").then(handler)


def test_the_builder_never_changes_a_workflow(flow):
    base = flow.then("plain")
    before = base.definition_hash
    variants = [base.then("plain"), base.max_transitions(1), base.version("2")]
    assert base.definition_hash == before
    assert len({before, *(variant.definition_hash for variant in variants)}) == 4
    assert base.then("plain").definition_hash == variants[0].definition_hash


def test_every_error_is_a_reins_error_and_can_cross_processes():
    errors = [getattr(reins, name) for name in reins.__all__ if name.endswith("Error")]
    assert [error for error in errors if not issubclass(error, ReinsError)] == []
    for error in BudgetExceededError("max_cost_units", 1, 2), reins.ResultTimeoutError("late"):
        copy = pickle.loads(pickle.dumps(error))
        assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))
