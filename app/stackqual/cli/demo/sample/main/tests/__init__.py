"""Helpers for the unit tests."""

from hotswap import isa
from hotswap.elf import CodeObject


def corpus(name: str) -> bytes:
    with open(f"corpus/{name}.hsaco", "rb") as file:
        return file.read()


def library(name: str) -> bytes:
    with open(f"libraries/{name}.hsaco", "rb") as file:
        return file.read()


def instructions(data: bytes) -> list[isa.Instruction]:
    """Those of the first kernel."""
    image = CodeObject(data)
    kernel = image.kernels()[0]
    return isa.decode(image.code(kernel), kernel.address)
