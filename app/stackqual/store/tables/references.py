"""Integration references, and the pulls that are snapshots."""
