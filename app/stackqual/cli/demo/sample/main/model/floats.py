"""Registers hold bits; these view them as float32."""

import struct

# Halfway between the largest float32 and 2**128: from here on, a result rounds to infinity.
_OVERFLOW = 2.0**128 - 2.0**103


def to_floats(lanes: list[int]) -> list[float]:
    return list(struct.unpack(f"{len(lanes)}f", struct.pack(f"{len(lanes)}I", *lanes)))


def to_bits(values: list[float]) -> list[int]:
    values = [value * float("inf") if abs(value) >= _OVERFLOW else value for value in values]
    return list(struct.unpack(f"{len(values)}I", struct.pack(f"{len(values)}f", *values)))
