from tests.pool.conftest import new_node, plain_environment, shared_node, site, user, user_of  # noqa: F401
