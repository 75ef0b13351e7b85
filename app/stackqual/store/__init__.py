"""The database and the blob store."""
