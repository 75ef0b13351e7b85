"""Runs every pass over every kernel."""

from hotswap.elf import CodeObject
from hotswap.passes import PASSES


def rewrite(data: bytes) -> bytes:
    image = CodeObject(data)
    for kernel in image.kernels():
        for run in PASSES:
            run(image, kernel)
    return bytes(image.data)
