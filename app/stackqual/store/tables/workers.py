"""The workers that have been heard from."""
