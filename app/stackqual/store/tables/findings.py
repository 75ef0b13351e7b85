"""Findings and their replies."""
