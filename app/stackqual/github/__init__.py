"""GitHub's API, and what it sends, read into the domain's words."""
