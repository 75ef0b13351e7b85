"""A model of some gfx1250 instructions: the reference for numerics. It is not hardware."""


class ModelError(Exception):
    """The object does something that the model does not cover, or that would fault."""
