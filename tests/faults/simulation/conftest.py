import pytest

from .disk import temporary_disk


@pytest.fixture(scope="module")
def disk():
    with temporary_disk() as disk:
        yield disk
