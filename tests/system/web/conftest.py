from tests.pool.conftest import new_node, plain_environment, shared_node, site  # noqa: F401
