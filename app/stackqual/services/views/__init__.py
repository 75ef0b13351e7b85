"""What the API and the dashboard read. Each view is one snapshot of the database."""
