from .kept import SURFACE
from .surface import surface


def test_the_public_surface_changes_only_on_purpose():
    """To accept a change: PYTHONPATH=tests python -m formats surface"""
    assert surface().splitlines() == SURFACE.read_text(encoding="utf-8").splitlines()
