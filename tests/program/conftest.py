import pytest

from tests.program.kit import Scene


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path)
