from contextlib import closing

import pytest

from stackqual.github.client import GitHub
from tests.support.github import Answer
from tests.support.github.server import Server


@pytest.fixture
def client(github):
    with closing(GitHub(github.settings, github.clock)) as client:
        yield client


@pytest.fixture
def elsewhere():
    """Another host, which notes what it is sent and asks for a password."""

    def answer(request):
        server.requests.append(request)
        return Answer(b"", 401, {"WWW-Authenticate": 'Basic realm="elsewhere"'})

    server = Server(answer)
    server.requests = []
    yield server
    server.stop()
