"""Reads files of numbers, and compares them. Start at ``comparison.compare``."""
