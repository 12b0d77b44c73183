"""The app that `reins demo` runs. It works on the sources of Python's standard library."""

import ast
import sysconfig
from pathlib import Path
from typing import Any

from ...application.reins import Reins

State = dict[str, Any]

LIBRARY = Path(sysconfig.get_path("stdlib"))

app = Reins("sqlite:///demo.db")  # Never opened: the demo gives every process its own URL.


@app.step
def plan(state: State) -> State:
    """Choose the largest files that match the pattern."""
    files = sorted(LIBRARY.glob(state["pattern"]), key=lambda file: file.stat().st_size)
    return {"files": [file.relative_to(LIBRARY).as_posix() for file in files[-state["most"] :]]}


@app.step(cost_units=2, max_attempts=10, backoff=[0])
def measure(item: str) -> State:
    source = (LIBRARY / item).read_bytes()
    kinds = (ast.FunctionDef, ast.AsyncFunctionDef)
    functions = [node for node in ast.walk(ast.parse(source)) if isinstance(node, kinds)]
    lengths = [
        ((f.end_lineno or f.lineno) - f.lineno + 1, f"{f.name} in {item}") for f in functions
    ]
    longest = max(lengths, default=(0, ""))
    return {"lines": source.count(b"\n"), "functions": len(functions), "longest": longest}


@app.step
def report(state: State) -> State:
    measures = state["measures"]
    totals = {key: sum(each[key] for each in measures) for key in ("lines", "functions")}
    return totals | {"longest": max(each["longest"] for each in measures), "_drop": ["measures"]}


@app.step(cost_units=3)
def follow_imports(state: State) -> State:
    """The bug is on purpose: it never asks whether it has been to a module before."""
    module, *queue = state["queue"]
    tree = ast.parse((LIBRARY / f"{module}.py").read_bytes())
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.Import)]
    names = [alias.name for node in imports for alias in node.names]
    queue += [name for name in names if (LIBRARY / f"{name}.py").exists()]
    return {"queue": queue, "read": [*state["read"], module], "_next_step": "follow_imports"}


survey = (
    app.workflow("survey")
    .version("v1")
    .max_transitions(5)
    .max_for_each_items(60)
    .max_state_bytes(16_384)
    .max_cost_units(125)
    .then(plan)
    .for_each("files", measure, "measures", concurrency=4)
    .then(report)
)

crawl = app.workflow("crawl").max_transitions(100).max_cost_units(40).then(follow_imports)
