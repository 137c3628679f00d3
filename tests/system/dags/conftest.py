from tests.client.conftest import cli, live, module_pool, workplace  # noqa: F401
