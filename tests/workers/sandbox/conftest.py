import pytest

from tests.support.sandbox import sandboxed


@pytest.fixture
def boxed(project, tmp_path):
    """A project that is checked in the sandbox, by a user with a made-up home folder."""
    (user := tmp_path / "user").mkdir()
    project.env |= sandboxed() | {"HOME": str(user), "PATH": "/usr/bin:/bin"}
    project.user = user
    return project
