"""Checks of one output file. They know nothing of gates, jobs or pulls."""
