import pytest

from tests.support.github import on_github
from tests.support.listening import Listener
from tests.support.project import CORPUS_GATE

MANUAL = '[gates.slow]\nkind = "command"\nrun = "true"\nstart = "manual"\n'


@pytest.fixture
def bot(project):
    project.start(CORPUS_GATE + MANUAL)
    with on_github(project, app=False) as (github, context):
        yield Listener(github, context)


@pytest.fixture
def github(bot):
    return bot.github
