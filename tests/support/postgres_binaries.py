"""Finding PostgreSQL's server programs, which most systems keep off the PATH."""

import re
import shutil
from functools import cache
from pathlib import Path

INSTALLATIONS = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
)


@cache
def find_postgres_binaries() -> Path | None:
    """The folder of the `initdb` on the PATH, else of the newest installed one."""
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    found = [
        path.parent for pattern in INSTALLATIONS for path in Path("/").glob(f"{pattern}/initdb")
    ]
    return max(found, key=_version, default=None)


def _version(folder: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", str(folder))]
