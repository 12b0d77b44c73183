"""An eventsourcing application of your own, in the same database, whose events start runs.

REINS_DATABASE_URL=sqlite:///reins.db python -m examples.own_application
"""

import os
from typing import Any
from uuid import UUID

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event
from eventsourcing.persistence import Tracking

from examples.library_settings import library_settings
from reins import Reins, Worker, Workflow


class Account(Aggregate):
    @event("Opened")
    def __init__(self, email: str) -> None:
        self.email = email

    @event("Closed")
    def close(self) -> None:
        pass


class Accounts(Application[UUID]):
    def open(self, email: str) -> UUID:
        self.save(account := Account(email))
        return account.id


def welcome_workflow(app: Reins) -> Workflow:
    @app.step
    def send_welcome(state: dict[str, Any]) -> dict[str, Any]:
        return {"sent": f"Welcome, {state['email']}"}

    return app.register(app.workflow("welcome").max_cost_units(5).then(send_welcome))


class Onboarding:
    """Starts one run for each new account. Call `catch_up` after saves, or on a timer."""

    def __init__(self, accounts: Accounts, welcome: Workflow) -> None:
        self.accounts = accounts
        self.welcome = welcome
        self.positions = accounts.factory.tracking_recorder()

    def catch_up(self) -> list[str]:
        accounts, run_ids = self.accounts, []
        while notifications := accounts.recorder.select_notifications(
            self.positions.max_tracking_id(accounts.name), 100, inclusive_of_start=False
        ):
            for notification in notifications:
                happened = accounts.mapper.to_domain_event(notification)
                if isinstance(happened, Account.Opened):
                    # A crash before the position is saved repeats this, and the key absorbs that.
                    keyed = self.welcome.idempotency_key(f"welcome:{happened.originator_id}")
                    run_ids.append(keyed.dispatch({"email": happened.email}))
            self.positions.insert_tracking(Tracking(accounts.name, notifications[-1].id))
        return run_ids


if __name__ == "__main__":
    url = os.environ["REINS_DATABASE_URL"]
    with Reins(url) as app, Accounts(library_settings(url)) as accounts:
        onboarding = Onboarding(accounts, welcome_workflow(app))
        accounts.open("new@example.com")
        with Worker(app):
            for run_id in onboarding.catch_up():
                print(app.result(run_id)["sent"])
