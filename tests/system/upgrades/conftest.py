from tests.pool.conftest import plain_environment  # noqa: F401
from tests.system.windows.conftest import pytest_runtest_call  # noqa: F401
