import pytest

from support.wheel import Environment, built_wheel


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("wheel") / "an environment")
    environment.pip("install", "--no-deps", built_wheel())
    return environment
