"""Each figure equals the command line's, and links to exactly what it counts."""

import re

from typer.testing import CliRunner

from reins import NonRetryableError
from reins.interfaces.cli import command_table

from .desk import Desk
from .pages import links_of, runs_at, text_of


def test_each_count_links_to_the_runs_that_it_counts(app, client):
    desk = Desk(app)
    retried, purged, failed = desk.failed(), desk.failed(), desk.failed()
    app.retry(retried)
    app.purge(purged)
    stopped, completed = desk.stopped(), desk.worked(desk.note)
    app.cancel(desk.letter.dispatch())
    app.cancel(desk.worked(desk.article))

    for tile, runs in (
        ("failed", [stopped, failed]),
        ("completed", [completed]),
        ("unfinished", [retried]),
    ):
        (link,) = links_of(client, "/", tile)
        assert text_of(client, "/", tile).split()[1] == str(len(runs))
        assert runs_at(client, link) == runs
        assert text_of(client, link, "count").split()[0] == str(len(runs))
    assert runs_at(client, links_of(client, "/", "versions")[0]) == [retried]
    causes = [link for link in links_of(client, "/", "failures") if "error_type" in link]
    assert [runs_at(client, link) for link in causes] == [[stopped], [failed]]


def test_a_tenant_that_its_budget_holds_back_stands_out(app, client):
    desk = Desk(app)
    app.set_shared_budget("full", 1)
    app.set_shared_budget("org", 99)
    app.set_budget_template("user:*", 3, per="month")
    desk.worked(desk.note, charge_to="full")
    held = desk.worked(desk.article, charge_to=["org", "user:7"], tenant="acme")

    assert text_of(client, "/", "held-back").startswith("Held back 1")
    assert text_of(client, "/", "backlog").startswith("Backlog 0")
    assert "acme 1 out of budget" in text_of(client, "/", "tenants")
    assert "Running Held back" in text_of(client, "/runs?shared_budget=org", "runs")
    listed = text_of(client, "/budgets", "budgets")
    assert re.search("user:7 .* 1 / 3 This month .* 1 run held back of acme .* full .* org", listed)
    for path, section in ("/", "held-back"), ("/budgets?blocking=true", "budgets"):
        assert runs_at(client, links_of(client, path, section)[-1]) == [held]
    assert text_of(client, "/budgets?q=+USER", "count").startswith("1 budget")

    app.top_up("user:7", 9)
    desk.work()
    assert text_of(client, "/", "held-back").startswith("Held back 0")


def test_usage_and_its_csv_are_those_of_the_command_line(app, url, client):
    desk = Desk(app)
    app.set_cost_unit("usd")

    @app.step
    def refund(ctx):
        with ctx.spend(up_to=50) as hold:
            hold.settle(40, quantities={"calls": 1})

    @app.step
    def broken():
        raise NonRetryableError("No.")

    desk.worked(app.workflow("=saga").then(desk.plan, compensate=refund).then(broken))
    app.dispatch_many(desk.note, [{}] * 51, tenant="acme")
    desk.work()

    assert "Spent today $0.000092" in text_of(client, "/", "spent-today")
    assert "=saga $0.000041 note $0.000051" in text_of(client, "/", "spending")
    assert text_of(client, links_of(client, "/", "spent")[0], "total").startswith("$0.000092")
    assert "Nothing was charged." in text_of(client, "/usage?period=last_month")
    (notes,) = links_of(client, "/usage?by=tenant&by=day&timezone=Asia/Tokyo", "usage")
    assert text_of(client, notes, "total").startswith("$0.000051")
    assert "1 on this page" in text_of(client, links_of(client, notes, "later")[0])
    for path, command in ("/usage?by=workflow", "usage --by workflow"), ("/charges", "charges"):
        printed = CliRunner().invoke(
            command_table.build(), [*command.split(), "--format", "csv", "--db", url]
        )
        assert client.get(links_of(client, path, "csv")[0]).text == printed.stdout != ""
