from tests.client.conftest import workplace  # noqa: F401
