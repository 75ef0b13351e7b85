"""Readers and checks for the files that tools write. They know nothing of gates or pulls."""
