from tests.tools.conftest import module_pool, pool, shims  # noqa: F401
