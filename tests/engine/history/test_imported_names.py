"""A name that is known only from an import has no current definition until one is chosen."""

import pytest

from reins import Reins, WorkflowNotFoundError


def define(app):
    return app.workflow("imported").delay(0)


@pytest.fixture
def definition_hash(app, tmp_path):
    with Reins(f"sqlite:///{tmp_path}/elsewhere.db") as elsewhere:
        export = elsewhere.export(define(elsewhere).dispatch())
    return app.workflow_status(app.import_run(export)).definition_hash


def test_it_is_dispatched_once_it_has_been_made_current(app, definition_hash, settle):
    with pytest.raises(WorkflowNotFoundError, match="set_current"):
        app.dispatch("imported")

    app.set_current("imported", definition_hash)

    status = settle(app.dispatch("imported"))
    assert (status.status, status.definition_hash) == ("completed", definition_hash)


def test_it_is_charged_to_the_budget_that_the_apps_own_code_names(app, definition_hash):
    app.set_shared_budget("acme", 10)
    app.register(define(app).version("2").charge_to("acme"))

    app.set_current("imported", definition_hash)

    status = app.workflow_status(app.dispatch("imported"))
    assert (status.shared_budget, status.definition_hash) == ("acme", definition_hash)
