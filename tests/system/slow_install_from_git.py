"""The package as `pip install git+...` gives it."""

import pytest

from tests.system.test_install import install_and_run_the_demo, run


def as_repository(source):
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false")
    for step in (("init",), ("add", "."), ("commit", "-m", "source")):
        run(*git, *step, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.timeout(600)
def test_the_demo_runs_from_it(tmp_path):
    install_and_run_the_demo(as_repository, tmp_path)
