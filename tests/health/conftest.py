import pytest

from tests.health.kit import Node


@pytest.fixture
def n1(tmp_path, with_gpus):
    return Node(tmp_path, with_gpus)
