"""A pytest plugin that spares the tests work which each would repeat."""

import gc

import pytest

from stackqual.store import database
from tests.support import once
from tests.support.schema import upgrade


def pytest_configure():
    once.remember()


def pytest_collection_finish():
    gc.freeze()  # Collections would walk every module and test, again and again.
    gc.set_threshold(50_000)  # as the command line does


@pytest.fixture(autouse=True)
def _remembered_schema(request):
    """The store's own tests always run the migrations."""
    with pytest.MonkeyPatch.context() as patch:
        if request.path.parent.name != "store":
            patch.setattr(database, "_upgrade", upgrade)
        yield
