import itertools

import pytest

from tests.support.plants import oven

_numbers = itertools.count()


@pytest.fixture
def device():
    """A name that no other test uses."""
    return f"device-{next(_numbers)}"


@pytest.fixture
def plant(tmp_path):
    return oven(tmp_path / "oven")


@pytest.fixture(scope="module")
def server(serve_for_module, tmp_path_factory):
    """On the caller's clock, with `oven-v1` live."""
    server = serve_for_module(oven(tmp_path_factory.mktemp("oven")), "--caller-clock")
    server.promote("oven-v1")
    return server
