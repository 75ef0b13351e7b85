import pytest

from tests.support.reporting import GREEN, office_for


@pytest.fixture
def office(project, monkeypatch, request, caplog):
    with office_for(project, monkeypatch, **getattr(request, "param", {})) as made:
        yield made
    assert not [record for record in caplog.get_records("call") if record.exc_info]


@pytest.fixture
def overlap(office):
    """Few moves of the target then matter. Name it before ``green``."""
    policy = (office.github.project.path / "stackqual.toml").read_text()
    office.github.push_to_target({"stackqual.toml": f'requalify = "overlap"\n{policy}'})
    office.hear()


@pytest.fixture
def green(office):
    """Pull 1 has passed, and GitHub has been told."""
    office.opened(1, "pass")
    office.report()
    assert office.checks(1) == GREEN
    return office
