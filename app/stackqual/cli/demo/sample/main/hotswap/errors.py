"""The two ways in which a rewrite stops."""


class FormatError(Exception):
    """The input is not an AMDGPU code object."""


class RefusalError(Exception):
    """The input may be valid, but rewriting it is not known to be safe."""
