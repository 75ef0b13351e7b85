"""A pytest plugin that spares the tests work which each would repeat."""

import gc

import pytest

from stackqual.db import database
from tests.support import once
from tests.support.schema import upgrade

_LONGEST = (
    "tests/cli/demo/test_demo.py",
    "tests/workers/fleet/test_faults.py",
    "tests/workers/fleet/test_compose.py",
)


def pytest_configure():
    gc.set_threshold(50_000)  # as the command line does
    once.remember()


def pytest_collection_modifyitems(items):
    """Begun last, a long test would leave the other cores idle."""
    items.sort(key=lambda item: not item.nodeid.startswith(_LONGEST))


def pytest_collection_finish():
    gc.freeze()  # Collections would walk every module and test, again and again.


@pytest.fixture(autouse=True)
def _remembered_schema(request):
    """The database's own tests always run the migrations."""
    with pytest.MonkeyPatch.context() as patch:
        if request.path.parent.name != "db":
            patch.setattr(database, "upgrade", upgrade)
        yield
