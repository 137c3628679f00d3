from tests.bindings.conftest import module_pool, pool, workplace  # noqa: F401
