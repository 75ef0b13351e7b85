from tests.web.conftest import server, site

__all__ = ["server", "site"]
