import copy
from types import SimpleNamespace

import pytest

from stackqual.admin.access import create_token
from stackqual.admin.backup import back_up, restore
from stackqual.core.roles import Role
from stackqual.github.context import ServiceContext
from stackqual.settings import Settings
from tests.admin.history import POLICY, Office, age_blobs, live_through
from tests.support.project import Project


@pytest.fixture(scope="package")
def past(tmp_path_factory):
    folder = tmp_path_factory.mktemp("past")
    project = Project(folder)
    project.start(POLICY)
    office = Office(project)
    with office.context as context:
        spare = live_through(office)
        token = create_token(context, "ci", Role.MAINTAINER)
        back_up(context, folder / "backup")
        yield SimpleNamespace(office=office, spare=spare, token=token, backup=folder / "backup")


@pytest.fixture
def office(past, tmp_path):
    """A copy of the past, all of which is older than the retention."""
    settings = Settings(home=tmp_path / "restored", retention_days=0)
    restore(settings, past.backup)
    office = copy.copy(past.office)
    office.project = copy.deepcopy(past.office.project)
    with ServiceContext(settings) as office.context:
        age_blobs(office.context)
        yield office
