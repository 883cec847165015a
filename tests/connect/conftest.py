import pytest

from tests.connect.loop import serve_oven


@pytest.fixture(scope="module")
def service(serve_for_module, tmp_path_factory):
    return serve_oven(serve_for_module, tmp_path_factory.mktemp("plants"))
