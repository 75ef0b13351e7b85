"""Reads the resources that AMDGPU kernels use: registers, spills, scratch, LDS and occupancy."""

Figures = dict[str, dict[str, float]]
"""The metrics of each kernel or function, by its symbol."""


def object_figures(content: bytes) -> Figures:
    """The figures in a code object. Raises ``ValueError`` if its metadata is malformed."""
    return {}


def object_metadata(content: bytes) -> dict[str, bytes]:
    """A code object's metadata as text, by kernel. What belongs to no kernel has the name ""."""
    return {}


def assembly_figures(content: bytes) -> Figures:
    """The figures in a compiler's assembly text, with ``code_size`` if the text gives it."""
    return {}
