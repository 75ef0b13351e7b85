import pytest

from tests.support.sandbox import sandboxed_if_possible


@pytest.fixture
def sandboxed_project(project):
    project.env |= sandboxed_if_possible()
