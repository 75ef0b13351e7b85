"""Compiles libraries of element-wise kernels from their formulas.

A formula is a list of steps such as `y = 0.5 * x`. Only the left operand may be a constant. A name
that is read before it is written is an input, and the last step gives the result. `NAME_f32xN` is
the kernel in which each lane handles N elements.
"""

import math
import struct

from hotswap import isa
from tools.assembler import VALUES, Assembled, Assembler
from tools.linker import link

FIRST_REGISTER = 2
OPCODES = {
    "+": isa.V_ADD_F32,
    "-": isa.V_SUB_F32,
    "*": isa.V_MUL_F32,
    "min": isa.V_MIN_NUM_F32,
    "max": isa.V_MAX_NUM_F32,
    "^": isa.V_XOR_B32,
}
INLINE = {struct.pack("<f", value): field for field, value in isa.INLINE_FLOATS.items()}


def series(x: str, coefficients: list[float]) -> str:
    """The steps that leave a polynomial of `x` in `p`. The constant term comes first."""
    last, *others = reversed(coefficients)
    return f"p = {last} * {x}; " + f"; p = {x} * p; ".join(f"p = {c} + p" for c in others)


EXP = [1 / math.factorial(n) for n in range(6)]
SIN = [(-1) ** n / math.factorial(2 * n + 1) for n in range(4)]
COS = [(-1) ** n / math.factorial(2 * n) for n in range(5)]
ATAN = [(-1) ** n / (2 * n + 1) for n in range(12)]
NORMAL = [(-0.5) ** n / math.factorial(n) / (2 * n + 1) / math.sqrt(math.tau) for n in range(10)]

FORMULAS = {
    "activations": {
        "relu": "x = 0 max x",
        "relu6": "x = 0 max x; x = 6 min x",
        "leaky_relu": "t = 0.01 * x; x = t max x",
        "squared_relu": "x = 0 max x; x = x * x",
        "hard_sigmoid": "x = 0.2 * x; x = 0.5 + x; x = 0 max x; x = 1 min x",
        "hard_swish": "t = 3 + x; t = 0 max t; t = 6 min t; t = 0.166667 * t; x = t * x",
        "gelu": f"u = x * x; {series('u', NORMAL)}; p = x * p; p = 0.5 + p; x = p * x",
    },
    "blas": {
        "scal": "x = 1.5 * x",
        "axpy": "x = 1.5 * x; y = x + y",
        "axpby": "x = 1.5 * x; y = 0.75 * y; y = x + y",
        "rot": "x = 0.8 * x; y = 0.6 * y; x = y - x",
        "hadamard": "x = y * x",
        "residual_add": "x = b + x; x = r + x",
    },
    "image": {
        "normalize": "x = 0.003922 * x; x = -0.485 + x; x = 4.366812 * x",
        "rgb_to_luma": "r = 0.299 * r; g = 0.587 * g; b = 0.114 * b; r = g + r; r = b + r",
        "alpha_blend": "x = x - y; x = a * x; x = y + x",
        "contrast": "x = -128 + x; x = 1.2 * x; x = 128 + x; x = 0 max x; x = 255 min x",
        "dilate": "x = y max x",
    },
    "math": {
        "exp": series("x", EXP),
        "sin": f"u = x * x; {series('u', SIN)}; x = p * x",
        "cos": f"x = x * x; {series('x', COS)}",
        "atan": f"u = x * x; {series('u', ATAN)}; x = p * x",
    },
    "training": {
        "sgd_step": "g = -0.001 * g; w = g + w",
        "sgd_momentum": "v = 0.9 * v; v = g + v; v = -0.001 * v; w = v + w",
        "adam_moment2": "g = g * g; g = 0.001 * g; v = 0.999 * v; v = g + v",
        "weight_decay": "w = 0.9999 * w",
        "clip_gradient": "g = -5 max g; g = 5 min g",
        "mse_loss": "x = x - y; x = x * x",
        "nll_loss": "x = w * x; x = -0.0 ^ x",
    },
}
WIDTHS = {"gelu": [16], "atan": [16], "nll_loss": [4]}
USUAL_WIDTHS = [4, 8, 16]


def compiled(formula: str, width: int) -> Assembled:
    steps = [step.split() for step in formula.split(";")]
    kernel, first = Assembler(), {}
    for target, _, left, _, right in steps:
        for name in (left, right, target):
            if name.isalpha() and name not in first:
                first[name] = FIRST_REGISTER + width * len(first)
                if name in (left, right):
                    kernel.load(first[name], width, VALUES, row=first[name] // 4)
    for target, _, left, operator, right in steps:
        for n in range(width):
            source, literal = (isa.VGPR + first[left] + n, 0) if left in first else _constant(left)
            kernel.vop2(OPCODES[operator], first[target] + n, source, first[right] + n, literal)
    kernel.store(first[target], width)
    return kernel.end(vgprs=FIRST_REGISTER + width * len(first))


def _constant(text: str) -> tuple[int, int]:
    """The source operand for a constant, and its bits."""
    bits = struct.pack("<f", float(text))
    return INLINE.get(bits, isa.LITERAL), int.from_bytes(bits, "little")


def libraries() -> dict[str, bytes]:
    linked = {}
    for library, formulas in FORMULAS.items():
        kernels = {
            f"{name}_f32x{width}": compiled(formula, width)
            for name, formula in formulas.items()
            for width in WIDTHS.get(name, USUAL_WIDTHS)
        }
        linked[library] = link(kernels, {})
    return linked
