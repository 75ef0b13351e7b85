"""Tells GitHub how pulls stand."""
