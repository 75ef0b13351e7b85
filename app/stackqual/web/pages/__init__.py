"""The dashboard's pages and forms. Their Jinja templates are in ``templates/``."""
