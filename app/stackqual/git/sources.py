"""Answers what gates ask about a mirror's trees."""

from stackqual.git.mirror import Mirror


class MirrorSources:
    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
