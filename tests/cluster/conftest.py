import pytest

from tests.cluster.kit import Meeting


@pytest.fixture
def meeting():
    started = Meeting()
    yield started
    for process in started.processes:
        process.kill()
        process.communicate()
