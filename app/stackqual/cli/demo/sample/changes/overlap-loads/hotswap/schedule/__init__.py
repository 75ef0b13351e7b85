"""Passes that only make a kernel faster."""
