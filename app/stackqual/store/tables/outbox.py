"""The outbox: what GitHub has been told, and is still to be."""
