import pytest

from tests.support.pulls import Forge


@pytest.fixture
def forge(tmp_path):
    return Forge(tmp_path, {"base": "0"})
