import datasets
import pytest


@pytest.fixture
def base():
    return datasets.base()


@pytest.fixture
def sim():
    return datasets.simulated()


@pytest.fixture(scope="session")
def wages():
    return datasets.wages()


@pytest.fixture(scope="session")
def panel():
    return datasets.panel()


@pytest.fixture(scope="session")
def imports():
    return datasets.imports()
