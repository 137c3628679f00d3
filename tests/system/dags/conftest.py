from tests.client.conftest import cli, workplace  # noqa: F401
