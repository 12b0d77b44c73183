from reins.testing import Sandbox

from .pages import text_of


def test_the_overview_says_why_a_schedule_starts_no_run_until_it_does(app, url, noop, client_of):
    report = app.register(app.workflow("report").then(noop))
    with Sandbox(app, url) as sandbox:
        client = client_of(app)
        app.schedule("hourly", "report", "@hourly")
        app.register(report.version("2").charge_to("<b>amce"))

        sandbox.advance(3600)
        shown = text_of(client, "/", "refused-schedules")
        assert "hourly There is no shared budget '<b>amce'" in shown

        app.set_shared_budget("<b>amce", 10)
        sandbox.advance(3600)
        assert "start no run" not in text_of(client, "/")
