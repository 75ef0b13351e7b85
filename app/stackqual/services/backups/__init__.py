"""Backups of the database, the mirrors and the blobs, and restoring them."""
