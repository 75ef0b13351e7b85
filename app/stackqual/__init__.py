"""Review and qualification for stacked pull requests."""
