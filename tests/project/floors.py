"""The oldest version of each dependency that users install. `make test-floors` runs this file.

It runs before anything is installed, so it uses the standard library alone.
"""

import re
import tomllib
from pathlib import Path

PYPROJECT = Path(__file__).parents[2] / "pyproject.toml"
OUR_OWN_EXTRAS = {"bench", "dev"}


def floors() -> dict[str, str | None]:
    """None stands for a dependency that has no lower bound."""
    project = tomllib.loads(PYPROJECT.read_text("utf-8"))["project"]
    extras = project["optional-dependencies"]
    requirements = project["dependencies"] + [
        each for extra in extras.keys() - OUR_OWN_EXTRAS for each in extras[extra]
    ]
    found = dict(re.match(r"([\w.-]+)(?:.*>=([\w.]+))?", each).groups() for each in requirements)
    return {name: found[name] for name in sorted(found) if name != project["name"]}


if __name__ == "__main__":
    for name, version in floors().items():
        print(f"{name}=={version}")
