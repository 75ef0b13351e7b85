"""Takes lines of assembly and LLVM IR apart, so that they can be compared without their registers.

The *shape* of an instruction is its line with each register replaced by its width, as in
`addl $4, %r32`, each local label by `.L`, and each offset into the stack by `N`.
"""

import re
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple, TypeVar

from stackqual.gates.changes.programs import Language

T = TypeVar("T")
_LONGEST_CACHED = 400
_MOST_CACHED = 40_000
_LOCAL_LABEL = r"\.L[\w.$]*|\bL?BB\d+_\d+\b|\bL\d+\b"
# Compilers number their clones and static variables, as in `buffer.3`, and renumber them freely.
_CLONE_NUMBER = r"(?<=[A-Za-z_\d])(?<!\b\d)\.\d+\b(?![\w.])"
_LOCAL_NAME = re.compile(rf"{_LOCAL_LABEL}|@\.str[.\d]*")
_NUMBER = re.compile(r"(?<![\w.%@])-?(?:0x[0-9a-fA-F]+|\d+(?:\.\d+)?(?:e[-+]?\d+)?)(?!\w)")
_WORD = re.compile(r"(?<![\w%.])(?!\.L\b|N\b)[@A-Za-z_.][\w.$@]*|%(?:struct|union|class)\.[\w.]+")
_CALLEE = re.compile(r"[@%][\w.$]*(?=\()")
_PREFIXES = {"lock", "rep", "repe", "repne", "repz", "repnz", "notrack", "data16", "cs"}


class Memo(dict[str, T]):
    """A bounded cache whose hits cost no Python call, so that ``map`` can run through it."""

    def __init__(self, compute: Callable[[str], T]) -> None:
        self._compute = compute

    def __missing__(self, key: str) -> T:
        value = self._compute(key)
        if len(key) <= _LONGEST_CACHED:
            if len(self) >= _MOST_CACHED:
                self.clear()
            self[key] = value
        return value


class Instruction(NamedTuple):
    """The parts of a shape."""

    opcode: str
    name: str
    """The opcode, and for a direct call or a tail call also the callee."""
    operands: str
    words: tuple[str, ...]
    """The symbols, conditions, flags, types and modifiers."""
    numbers: tuple[str, ...]
    form: str
    """The operands without their words and numbers."""


class Family(NamedTuple):
    name: str
    opcodes: str


# The first match counts. An opcode that matches none is in no family, and is never folded away.
_FAMILIES = (
    Family("Calls", r"callq?$|blr?$|invoke$|s_(swap|get|set)pc"),
    Family(
        "Padding, waits and hints",
        r"nop|endbr|bti$|hint$|[pa][au][ct]iasp|s_(wait|nop|delay|clause|code_end)|int3|xchgw",
    ),
    Family(
        "Compares and selects",
        r"v?u?comis|[if]?c?cm[pn]|test|tst$|bt[wlq]?$|set|cmov|f?cs(el|et|inc|inv|neg)|cin[cv]|cneg"
        r"|select$|[sv]_(cmp|bitcmp|cselect|cndmask)",
    ),
    Family(
        "Branches and returns",
        r"j|retq?$|b$|b\.|br$|[ct]bn?z$|switch$|phi$|unreachable$|s_c?branch|s_endpgm|s_\w+saveexec",
    ),
    Family(
        "Moves, loads and stores",
        r"v?mov|push|pop[wlq]?$|leave|xchg|c[lwq]t[lqdo]$|fmov|ld|st[urpl1-4]|store$|adrp?$|[su]xt"
        r"|load$|alloca$|[sz]ext$|trunc$|[sv]_(mov|accvgpr|read\w*lane|writelane)|v_(pk|dual)_mov"
        r"|(s|global|flat|buffer|scratch)_(load|store)|ds_(read|write|load|store)",
    ),
    Family(
        "Vector and floating-point operations",
        r"v?(p[a-z]{3}|cvt|unpck|shuf|\w+[sp][sd]$)|f[a-z]|[su]cvtf|dup$|ext$|zip|uzp|[su]?xtn"
        r"|(insert|extract)element|shufflevector|v_\w+_b?f(16|32|64)",
    ),
    Family(
        "Logic and shifts",
        r"and|or[bwlqrn]?$|xor|not|s[ah][lr]|ro[lr]|bswap|bt[crs]|eo[rn]|bic|mvn|[la]s[lr]|[la]shr"
        r"|[su]?bf[ixm]|rev|extr$|[sv]_(x?n?or|n?and|not|[la]sh[lr]|bf[eim]|perm|alignbit)",
    ),
    Family(
        "Integer arithmetic",
        r"add|adc|sub|sb[bc]|inc|dec|neg|lea|[isu]?mul|[isu]?div|[su]rem|[su]?m(add|sub)"
        r"|getelementptr|[sv]_(add|sub|mul|mad|min|max|abs)",
    ),
)


@cache
def _family_regex() -> re.Pattern[str]:
    return re.compile("|".join(f"(?P<f{at}>{f.opcodes})" for at, f in enumerate(_FAMILIES)))


def family_of(opcode: str) -> str:
    """What kind of work the opcode does, or an empty string if that is unknown."""
    found = _family_regex().match(opcode[:64].rpartition(" ")[2])
    return _FAMILIES[int(found.lastgroup[1:])].name if found and found.lastgroup else ""


def is_local(name: str) -> bool:
    """Whether the compiler made the name up."""
    return bool(_LOCAL_NAME.fullmatch(name) or _LOCAL_NAME.fullmatch(f"@{name}"))


def without_local_names(text: str) -> str:
    return _LOCAL_NAME.sub(".L", text)


class Syntax:
    """The instructions of a machine that has no class of its own here."""

    register = r"(?<![\w.])[$%]?[rxwfdsvat]\d{1,3}\b"
    stack_slot = r"(?<![\w-])-?\w+(?=\(\$?sp\))"
    calls = r"call|tail|bl|jal"
    """The opcodes whose operand, if it is a symbol, is a callee."""
    stores = r"st|s[bhwd]$|b|cmp"
    """The opcodes that write none of the registers that they name."""
    arguments: frozenset[str] = frozenset()

    def __init__(self) -> None:
        self._register = re.compile(self.register)
        self._masked = re.compile(f"({self.register})|({_LOCAL_LABEL})|{_CLONE_NUMBER}")
        self._stores = re.compile(self.stores)
        self._calls = re.compile(self.calls)
        self._pieces = Memo(lambda piece: self._masked.sub(self._mask, piece))
        self.slotted_shapes = Memo(self._slotted_shape)
        """The shape of a line, still with its stack offset. That of a label is empty."""
        self.shapes = Memo(partial(re.compile(self.stack_slot).sub, "N"))
        """The shape of a slotted shape."""
        self._piece_registers = Memo(self._registers_in)
        self.instructions = Memo(self._instruction)
        self.accesses = Memo(self._accesses)

    def prepared(self, text: str) -> str:
        """A function's text, with whatever a single line does not tell written into the lines."""
        return text

    def _slotted_shape(self, line: str) -> str:
        if line.endswith(":"):
            return ""
        # Few lines repeat in code with hundreds of registers, but their operands do.
        return ", ".join(map(self._pieces.__getitem__, line.split(", ")))

    def _mask(self, found: re.Match[str]) -> str:
        return self._width(found[1]) if found[1] else ".L" if found[2] else ""

    def _width(self, register: str) -> str:
        return "%" + register.lstrip("$%")[0]

    def _cells(self, register: str) -> tuple[str, ...]:
        """The whole registers that a register is a part of, or consists of."""
        return (register,)

    def _registers_in(self, piece: str) -> tuple[str, ...]:
        return tuple(cell for name in self._register.findall(piece) for cell in self._cells(name))

    def _split(self, shape: str) -> tuple[str, str, str]:
        """The opcode, the name and the operands."""
        opcode, _, operands = shape.partition(" ")
        if opcode in _PREFIXES and operands:
            second, _, operands = operands.partition(" ")
            opcode += f" {second}"
        if self._calls.fullmatch(opcode) and _WORD.fullmatch(operands):
            return opcode, f"{opcode} {operands.removesuffix('@PLT')}", operands
        return opcode, opcode, operands

    def _instruction(self, shape: str) -> Instruction:
        opcode, name, operands = self._split(shape)
        words, numbers = _WORD.findall(operands), _NUMBER.findall(operands)
        form = _NUMBER.sub("0", _WORD.sub("", operands) if words else operands)
        form = form.replace(" ", "").rstrip(",")
        return Instruction(opcode, name, operands, tuple(words), tuple(numbers), form)

    def _accesses(self, line: str) -> tuple[tuple[str, ...], tuple[str, ...]] | None:
        """The registers that the line reads and those that it writes.

        It is None after a label, and where registers change that the line does not name.
        """
        opcode, _, operands = line.partition(" ")
        if line.endswith(":") or self._clobbers(opcode, operands):
            return None
        pieces = operands.split(", ")
        registers = list(map(self._piece_registers.__getitem__, pieces))
        if self._stores.match(opcode):
            return _flat(registers), ()
        return self._reads_and_writes(opcode, pieces, registers)

    def _clobbers(self, opcode: str, operands: str) -> bool:
        return bool(self._calls.fullmatch(opcode))

    def _reads_and_writes(
        self, opcode: str, pieces: list[str], registers: list[tuple[str, ...]]
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return _flat(registers[1:]), registers[0]


def _flat(groups: list[tuple[str, ...]]) -> tuple[str, ...]:
    return tuple(register for group in groups for register in group)


def _x86_registers() -> dict[str, tuple[str, str]]:
    """The width and the whole register of each general register but the stack pointer."""
    names = [(f"r{r}x", f"e{r}x", f"{r}x", f"{r}l", f"{r}h") for r in "abcd"]
    rows: list[tuple[str, ...]] = [*names, *((f"r{r}", f"e{r}", r, f"{r}l") for r in ("si", "di"))]
    rows.append(("rbp", "ebp", "bp", "bpl"))
    rows += [tuple(f"r{n}{suffix}" for suffix in ("", "d", "w", "b")) for n in range(8, 32)]
    widths = ("%r64", "%r32", "%r16", "%r8", "%r8h")
    return {name: (widths[at], row[0]) for row in rows for at, name in enumerate(row)}


class _X86(Syntax):
    """AT&T's syntax and Intel's."""

    _GENERAL = _x86_registers()
    register = (
        r"(?<![\w.%])(?:%?(?:[re]?(?:[abcd]x|[sd]i|bp)|[abcd][lh]|(?:[sd]i|bp)l"
        r"|r(?:[89]|[12]\d|3[01])[dwb]?|[xyz]mm\d\d?)|%k[0-7])\b"
    )
    stack_slot = (
        r"(?<![\w-])-?\w*(?=\(%(?:rsp|fp))|(?<=\[(?:rsp|%fp))(?: ?[-+] ?\w+)?(?=\])"
        r"|(?:(?<=^(?:sub|add)q \$)|(?<=^(?:sub|add) \$))-?\w+(?=, %rsp$)"
        r"|(?<=^(?:sub|add) rsp, )\w+$"
    )
    _FRAME_SETUPS = ("movq %rsp, %rbp\n", "mov %rsp, %rbp\n", "mov rbp, rsp\n")
    calls = r"(?:call|jmp)q?"
    stores = r"cmp[bwlq]?$|test|push|v?u?comis|bt[wlq]?$|j"
    arguments = frozenset(["rdi", "rsi", "rdx", "rcx", "r8", "r9", *(f"mm{n}" for n in range(8))])
    _IMPLICIT = re.compile(r"call|i?div|mul[bwlq]?$|c[lwqd]t?[lqdoe]+$|rep|cmpxchg|syscall|cpuid")
    _OVERWRITES = re.compile(r"mov|lea|set|pop|cvt|v|pshuf|[lt]zcnt|bs[fr]|sqrt|pmov")

    def prepared(self, text: str) -> str:
        # In a function without a frame pointer, rbp is a register like any other.
        if any(setup in text for setup in self._FRAME_SETUPS):
            return text.replace("(%rbp", "(%fp").replace("[rbp", "[%fp")
        return text

    def _width(self, register: str) -> str:
        name = register.removeprefix("%")
        return self._GENERAL[name][0] if name in self._GENERAL else "%" + name.rstrip("0123456789")

    def _cells(self, register: str) -> tuple[str, ...]:
        name = register.removeprefix("%")
        return (self._GENERAL[name][1] if name in self._GENERAL else name.lstrip("xyz"),)

    def _clobbers(self, opcode: str, operands: str) -> bool:
        return bool(self._IMPLICIT.match(opcode)) or (opcode[:4] == "imul" and "," not in operands)

    def _reads_and_writes(
        self, opcode: str, pieces: list[str], registers: list[tuple[str, ...]]
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        target = -1 if any("%" in piece for piece in pieces) else 0
        if pieces[target].endswith((")", "]")):
            return _flat(registers), ()
        written = registers.pop(target)
        if registers == [written] and ("xor" in opcode or opcode[:3] == "sbb"):
            return (), written
        if len(pieces) < 3 and not self._OVERWRITES.match(opcode):
            registers.append(written)
        return _flat(registers), written


class _AArch64(Syntax):
    register = r"(?<![\w.:])(?!x29\b)[xwvqdshbzp]\d\d?\b"
    stack_slot = (
        r"(?<=\[sp)(?:, #?-?\w+)?(?=\])|(?:(?<=\[sp\], )|(?<=, sp, ))#?-?\d\w*"
        r"|(?<=\[x29)(?:, #?-?\w+)?(?=\])|(?<=, x29, )#?\d\w*"
    )
    calls = r"bl?"
    stores = r"st(?!l?x)|f?c?cm[pn]|tst$|[ct]bn?z|br?$|b\.|ret|prfm"
    arguments = frozenset(f"{bank}{n}" for bank in "xv" for n in range(8))

    def _cells(self, register: str) -> tuple[str, ...]:
        bank = "x" if register[0] in "xw" else "p" if register[0] == "p" else "v"
        return (bank + register[1:],)

    def _clobbers(self, opcode: str, operands: str) -> bool:
        return opcode in ("bl", "blr", "svc")

    def _reads_and_writes(
        self, opcode: str, pieces: list[str], registers: list[tuple[str, ...]]
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        count = 1
        if opcode.startswith("ld"):
            count = next((at for at, piece in enumerate(pieces) if piece[:1] == "["), 1)
        updates = opcode in ("movk", "bfi", "bfxil")
        return _flat(registers[0 if updates else count :]), _flat(registers[:count])


class _Amdgpu(Syntax):
    register = r"(?<![\w.])[vsa](?:\d{1,4}\b|\[\d{1,4}:\d{1,4}\])"
    stack_slot = r"(?!)"
    calls = r"s_call_b64"
    stores = r"\w*_store|ds_write|s_(?:bit)?cmp|s_setpc|s_setreg|v_cmpx"
    _CARRIES = re.compile(r"_co_|mad_[ui]64|div_scale")

    def _width(self, register: str) -> str:
        count = len(self._cells(register))
        return f"%{register[0]}{count if count > 1 else ''}"

    def _cells(self, register: str) -> tuple[str, ...]:
        if "[" not in register:
            return (register,)
        first, last = map(int, register[2:-1].split(":"))
        return tuple(f"{register[0]}{n}" for n in range(first, min(last, first + 63) + 1))

    def _clobbers(self, opcode: str, operands: str) -> bool:
        return opcode.startswith(("s_swappc", "s_call", "v_dual"))

    def _reads_and_writes(
        self, opcode: str, pieces: list[str], registers: list[tuple[str, ...]]
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        count = 2 if self._CARRIES.search(opcode) else 1
        return _flat(registers[count:]), _flat(registers[:count])


class _LlvmIr(Syntax):
    """Values and blocks count as registers, and the numbers of metadata as labels."""

    register = r"%(?!(?:struct|union|class)\.)[-\w.$]+"
    stack_slot = r"(?!)"

    def __init__(self) -> None:
        super().__init__()
        self._masked = re.compile(rf"({self.register})|(@\.str[.\d]*|[!#]\d+)|{_CLONE_NUMBER}")

    def _width(self, register: str) -> str:
        return "%"

    def _split(self, shape: str) -> tuple[str, str, str]:
        opcode, _, operands = shape.removeprefix("% = ").partition(" ")
        if opcode in ("tail", "musttail", "notail"):
            marker = opcode
            opcode, _, operands = operands.partition(" ")
            operands = f"{marker} {operands}"
        if opcode in ("call", "invoke") and (at := operands.find("@")) >= 0:
            callee = _CALLEE.match(operands, at)
            if callee and "%(" not in operands[:at]:
                return opcode, f"{opcode} {callee[0]}", operands
        return opcode, opcode, operands

    def _accesses(self, line: str) -> tuple[tuple[str, ...], tuple[str, ...]] | None:
        if line.endswith(":"):
            return (), (f"%{line[:-1]}",)
        values = _flat(list(map(self._piece_registers.__getitem__, line.split(", "))))
        if line.startswith("define"):
            return (), values
        return (values[1:], values[:1]) if line.startswith("%") else (values, ())


def syntax_of(language: Language) -> Syntax:
    """A new reader with empty caches."""
    known = {"x86-64": _X86, "aarch64": _AArch64, "amdgpu": _Amdgpu, "llvm-ir": _LlvmIr}
    return known.get(language, Syntax)()
