"""A sample repository whose pulls show each verdict."""
