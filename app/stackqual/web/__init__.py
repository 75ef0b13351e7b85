"""The web service: the GitHub webhook, the REST API and the dashboard. Start at ``app``."""
