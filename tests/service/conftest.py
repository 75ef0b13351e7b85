import pytest

from tests.support.desk import Desk


@pytest.fixture
def desk(project):
    project.start()
    made = Desk(project)
    with made.context:
        yield made
