"""The built package is whole, and importing it is cheap."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from packaging.version import Version

from .floors import floors

ROOT = Path(__file__).parents[2]
NOT_SHIPPED = {"benchmarks", "docs", "examples", "tests"}
HEAVY_MODULES = {
    *("click", "rich", "typer"),
    *("psycopg", "psycopg_binary", "psycopg_pool"),
    *("fastapi", "jinja2", "starlette", "uvicorn"),
}


def by_products(folder, names):
    patterns = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist", "*.db*")
    environments = {name for name in names if Path(folder, name, "pyvenv.cfg").exists()}
    return patterns(folder, names) | environments


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A clean copy, since files left over from an earlier build would end up in the wheel."""
    return shutil.copytree(ROOT, tmp_path_factory.mktemp("source") / "reins", ignore=by_products)


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    """The wheel, built from the source archive, so that a file missing from either is noticed."""
    output = tmp_path_factory.mktemp("dist")
    command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", output, source]
    subprocess.run(command, cwd=output, check=True)
    with zipfile.ZipFile(next(output.glob("*.whl"))) as archive:
        yield archive


def metadata(wheel, name):
    (path,) = (path for path in wheel.namelist() if path.endswith(f".dist-info/{name}"))
    return wheel.read(path).decode()


def test_the_wheel_holds_every_source_file_and_nothing_else(source, wheel):
    files = [path.relative_to(source) for path in source.rglob("*") if path.is_file()]
    expected = {
        f"reins/{path.as_posix()}"
        for path in files
        if path.parts[0] not in NOT_SHIPPED
        and not path.parts[0].endswith(".egg-info")
        and (len(path.parts) > 1 or path.suffix in {".py", ".typed"})
    }

    assert any(name.endswith(".sql") for name in expected)
    assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


def test_the_wheel_is_marked_as_typed(wheel):
    assert "reins/py.typed" in wheel.namelist()


def test_the_wheel_carries_the_licence(wheel):
    assert metadata(wheel, "licenses/LICENSE").startswith("MIT License")
    assert "License-Expression: MIT" in metadata(wheel, "METADATA")


def test_the_wheel_offers_the_command_and_the_extra_all(wheel):
    assert "reins = reins.interfaces.cli:main" in metadata(wheel, "entry_points.txt")
    assert "Provides-Extra: all" in metadata(wheel, "METADATA")


def test_the_demo_runs_from_the_wheel_alone(wheel, tmp_path):
    wheel.extractall(installed := tmp_path / "installed")
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(installed)}, "text": True}

    def python(*arguments):
        return subprocess.check_output([sys.executable, *arguments], **options)

    assert python("-c", "import reins; print(reins.__file__)").startswith(str(installed))
    assert python("-m", "reins.interfaces.cli", "demo").count(" completed.") == 2


def test_importing_reins_loads_no_command_line_web_or_postgres_module(tmp_path):
    code = "import sys; from reins import Reins, Worker; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()

    assert HEAVY_MODULES.intersection(loaded) == set()
    assert {"reins.interfaces", "reins.integrations", "httpx2", "genai_prices"}.isdisjoint(loaded)


def test_every_dependency_that_users_install_has_a_lower_bound():
    assert {"psycopg", "uvicorn"} < floors().keys()
    assert [name for name, version in floors().items() if version is None] == []


def test_every_such_dependency_is_pinned_at_or_above_its_bound():
    lines = (ROOT / "constraints.txt").read_text("utf-8").lower().replace("_", "-").splitlines()
    pins = dict(line.split("==") for line in lines if "==" in line)

    assert [name for name, floor in floors().items() if Version(pins[name]) < Version(floor)] == []
