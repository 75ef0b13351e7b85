"""Runs every pass over every kernel."""

from hotswap.elf import CodeObject
from hotswap.passes import PASSES


def rewrite(data: bytes) -> bytes:
    image = CodeObject(data)
    for run in PASSES:
        for kernel in image.kernels():
            run(image, kernel)
    return bytes(image.data)
