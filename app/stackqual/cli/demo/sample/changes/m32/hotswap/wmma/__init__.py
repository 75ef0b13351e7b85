"""Lowerings of matrix instructions that the stepping lacks."""
