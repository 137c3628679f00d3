import pytest

from tests.pool.conftest import plain_environment  # noqa: F401
from tests.system.networks.hosts import why_impossible

pytest.register_assert_rewrite("tests.system.networks.lab")


@pytest.fixture(scope="session", autouse=True)
def namespaces():
    if reason := why_impossible():
        pytest.skip(reason)


@pytest.fixture
def lab():
    from tests.system.networks.lab import Lab

    with Lab() as lab:
        yield lab
