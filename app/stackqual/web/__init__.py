"""The webhook route, the REST API and the dashboard."""
