import pytest

from reins.testing import Sandbox


@pytest.fixture
def sandbox(app, url):
    with Sandbox(app, url) as sandbox:
        yield sandbox
