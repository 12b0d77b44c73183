"""`reins usage`, `reins charges` and `reins correct-charge`."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Annotated, Any, Literal

import typer

from ....application.history import exports
from ....application.reins import Reins
from ....domain import arguments
from ....domain.budgets.ledger import KEYS, Charge, Kind, Usage
from ....domain.budgets.units import CostUnit
from ... import ledger_csv
from ...text import moment
from .. import terminal
from ..databases import Db, connect, cost_unit, full_id, read_cost
from ..filters import read_time
from ..options import AsJson, Reason
from ..terminal import Row

_TIME_FORMS = "2h, or ISO 8601. With no offset it is in --timezone."

Format = Annotated[Literal["table", "json", "csv"], typer.Option("--format", help="How to print.")]
Zone = Annotated[str, typer.Option(metavar="ZONE", help="Whose days and months count.")]


def _name(text: str) -> Any:
    return typer.Option(metavar="NAME", help=text)


@dataclass(frozen=True)
class ChargeFilters:
    run_id: Annotated[str | None, typer.Option(metavar="ID", help="Only this run's charges.")] = (
        None
    )
    shared_budget: Annotated[str | None, _name("Only those to this budget.")] = None
    workflow: Annotated[str | None, _name("Only this workflow's.")] = None
    tenant: Annotated[str | None, _name("Only this tenant's.")] = None
    kind: Annotated[Kind | None, typer.Option(help="Only those of this kind.")] = None
    estimated: Annotated[
        bool | None, typer.Option(help="Only the holds that nobody settled, or only the rest.")
    ] = None
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help=f"From then on: {_TIME_FORMS}")
    ] = None
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Before then.")] = None

    def read(self, app: Reins, timezone: str) -> dict[str, Any]:
        zone = arguments.time_zone(timezone)
        filters = {name: value for name, value in vars(self).items() if value is not None}
        for name in filters.keys() & {"since", "until"}:
            filters[name] = read_time(filters[name], zone)
        return filters | ({} if self.run_id is None else {"run_id": full_id(app, self.run_id)})


def usage(
    *,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY", help=f"{', '.join(KEYS)} or label:NAME. Repeatable."),
    ] = None,
    filters: ChargeFilters,
    timezone: Zone = "UTC",
    form: Format = "table",
    as_json: AsJson = False,
    db: Db = None,
) -> None:
    """Add up what was charged, purged runs included."""
    keys = list(by or ())
    with connect(db) as app:
        rows, unit = app.usage(keys, timezone, **filters.read(app, timezone)), cost_unit(app)
    quantities = sorted({name for row in rows for name in row.quantities})
    if as_json or form == "json":
        terminal.as_json_array(map(exports.record, rows))
    elif form == "csv":
        terminal.verbatim(ledger_csv.usage(keys, rows, unit))
    elif rows:
        headings = [*map(str.upper, keys), "COST", *map(str.upper, quantities)]
        terminal.table((_usage_row(row, quantities, unit) for row in rows), headings)
    else:
        terminal.note("No charges were found.")


def charges(
    filters: ChargeFilters,
    timezone: Annotated[str, typer.Option(metavar="ZONE", help="For --since and --until.")] = "UTC",
    limit: Annotated[int | None, typer.Option(min=0, metavar="N", help="Default: all.")] = None,
    form: Format = "table",
    as_json: AsJson = False,
    db: Db = None,
) -> None:
    """List what was charged, oldest first."""
    limit = limit and arguments.count(limit, "--limit")
    with connect(db) as app:
        found, unit = islice(app.charges(**filters.read(app, timezone)), limit), cost_unit(app)
        if as_json or form == "json":
            terminal.as_json_array(map(exports.record, found))
        elif form == "csv":
            terminal.verbatim(ledger_csv.charges(found, unit))
        elif first := next(found, None):
            rows = (_charge_row(charge, unit) for charge in chain([first], found))
            terminal.table(rows, ["ID", "TIME", "KIND", "STEP", "COST", "TENANT", "DETAIL"])
        else:
            terminal.note("No charges were found.")


def correct_charge(
    charge_id: Annotated[str, typer.Argument(metavar="CHARGE", help="The id of a hold's charge.")],
    cost_units: Annotated[
        str, typer.Option(metavar="COST", help="The true figure: cost units, or as in 0.02usd.")
    ],
    reason: Reason = "",
    db: Db = None,
) -> None:
    """Set a hold's true figure. The difference is charged today."""
    with connect(db) as app:
        figure = read_cost(app, cost_units, "--cost-units", least=0)
        app.correct_charge(charge_id, figure, reason)
        terminal.say(f"The hold {charge_id} now comes to {cost_unit(app).shown(figure)}.")


def _usage_row(row: Usage, quantities: Sequence[str], unit: CostUnit) -> Row:
    amounts = [f"{row.quantities.get(name, 0):,}" for name in quantities]
    return [
        *("-" if key is None else key for key in row.keys),
        unit.shown(row.cost_units),
        *amounts,
    ]


def _charge_row(charge: Charge, unit: CostUnit) -> Row:
    details = [
        f"{name}={value}" for name, value in (*charge.labels.items(), *charge.quantities.items())
    ]
    details += ["estimated"] if charge.estimated else []
    details += [f"corrects {charge.corrects}"] if charge.corrects else []
    cost, tenant = unit.shown(charge.cost_units), charge.tenant or "-"
    return [
        charge.id,
        moment(charge.at),
        charge.kind,
        charge.step,
        cost,
        tenant,
        ", ".join(details),
    ]
