"""Rewrites gfx1250 code objects for a stepping that lacks some instructions."""
