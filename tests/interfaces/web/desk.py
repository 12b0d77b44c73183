"""Workflows for the web tests, and reading answers."""

from concurrent.futures import ThreadPoolExecutor

from reins import NonRetryableError, Worker


class Desk:
    """`article` costs 1, then 3 for each topic, waits for a decision, and costs 1 more."""

    def __init__(self, app):
        self.app = app
        self.is_broken = False

        @app.step
        def plan(state):
            if self.is_broken:
                raise NonRetryableError(state.get("error", "The printer is on fire."))
            return {"topics": state.get("topics", ["a", "b"])}

        @app.step(cost_units=3, backoff=[0])
        def research(state, item, ctx):
            if item == "flaky" and ctx.attempt == 1:
                raise TimeoutError("No answer came.")
            return f"notes on {item}"

        @app.step
        def publish(state):
            return {"published": True}

        self.plan, self.research, self.publish = plan, research, publish
        self.article = app.register(
            app.workflow("article")
            .version("v1")
            .max_transitions(10)
            .max_for_each_items(5)
            .max_cost_units(12)
            .then(plan)
            .for_each("topics", research, "notes")
            .wait_for_decision(name="review")
            .then(publish)
        )
        self.note = app.register(app.workflow("note").then(publish))
        self.letter = app.register(
            app.workflow("letter").max_state_bytes(200).wait_for_signal("reply", "reply")
        )

    def work(self):
        # In a thread, because Playwright has this one's event loop.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(Worker(self.app).run_until_idle).result()

    def worked(self, workflow, state=None, **options):
        run_id = workflow.dispatch(state, **options)
        self.work()
        return run_id

    def failed(self, **state):
        self.is_broken = True
        run_id = self.worked(self.article, state)
        self.is_broken = False
        return run_id

    def stopped(self):
        """It needs 13 cost units for its research, and has 12."""
        return self.worked(self.article, {"topics": ["a", "b", "c", "d"]})

    def status(self, run_id):
        return self.app.workflow_status(run_id).status


def answer(response, status=200):
    assert response.status_code == status, response.text
    return response.json() if response.content else None


def problem(response, status, kind=None):
    """The detail of a refusal."""
    body = answer(response, status)
    assert response.headers["content-type"] == "application/problem+json"
    assert body["status"] == status
    assert body["type"] == (f"urn:reins:error:{kind}" if kind else "about:blank")
    return body["detail"]


def every_item(client, path):
    items = []
    while path:
        page = answer(client.get(path))
        items, path = items + page["items"], page["next"]
    return items
