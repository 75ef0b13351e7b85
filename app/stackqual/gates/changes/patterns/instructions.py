"""Takes lines of assembly and LLVM IR apart, so that they can be compared without their registers.

The *shape* of an instruction is its line with each register replaced by its width, as in
`addl $4, %r32`, each local label by `.L`, and each offset into the stack by `N`. Its *slotted
shape* keeps those offsets.
"""

import re
from collections.abc import Callable
from functools import cached_property, lru_cache
from itertools import chain, compress
from operator import eq, not_
from typing import ClassVar, NamedTuple, TypeVar

from stackqual.gates.changes.programs import Language

T = TypeVar("T")
Accesses = tuple[tuple[str, ...], tuple[str, ...]]
"""The registers that an instruction reads, and those that it writes."""
JUMPS = ("jmp .L", "b .L", "s_branch .L")
"""The shapes of the branches that are always taken."""
_CACHE_SIZE = 5_000_000
"""How many characters a cache holds, if each entry counts for its key and `_ENTRY_SIZE`."""
_ENTRY_SIZE = 80
_FLOW_REACH = 12
_LOCAL_LABEL = r"\.L[\w.$]*"
# Compilers number their clones and static variables, as in `buffer.3`, and renumber them freely.
_CLONE_NUMBER = r"(?<=[A-Za-z_])\.\d+\b(?![\w.])"
_LOCAL_NAME = re.compile(rf"{_LOCAL_LABEL}|@\.str[.\d]*")
# The readers write the value of a local constant in place of its label, between `<` and `>`.
_LITERAL = r"""<(?:"(?:[^"\\]|\\.){0,99}"|[^<>"]){0,99}+>"""
_NUMBER = r"(?<![\w.%@])-?(?:0x[0-9a-fA-F]+|\d+(?:\.\d+)?(?:e[-+]?\d+)?)(?!\w)"
_WORD = r"(?<![\w%.])(?!\.L\b|N\b|offset\d?:)[@!#]?[A-Za-z_.~][\w.$@~]*|%[a-z]+\.[\w.]+"
_TOKEN = re.compile(rf"({_LITERAL}|{_NUMBER})|({_WORD})|(%\w*|\.L\b|[^\w\s])")
_QUOTED = re.compile(r'("(?<!%")(?:[^"\\\n]|\\.)*+"?)')
_SYMBOL = re.compile(_WORD)
_CALLEE = re.compile(r"[@%][\w.$]*(?=\()")
_PREFIXES = {"lock", "rep", "repe", "repne", "repz", "repnz", "notrack", "data16", "cs"}


class Memo(dict[str, T]):
    """A bounded cache whose hits cost no Python call, so that ``map`` can run through it."""

    def __init__(self, compute: Callable[[str], T]) -> None:
        self._compute = compute
        self._size = 0

    def __missing__(self, key: str) -> T:
        value = self._compute(key)
        if self._size > _CACHE_SIZE:
            self.clear()
            self._size = 0
        self._size += len(key) + _ENTRY_SIZE
        self[key] = value
        return value


class Instruction(NamedTuple):
    """The parts of a shape."""

    opcode: str
    name: str
    """The opcode, and for a direct call or a tail call also the callee."""
    family: str
    """What kind of work the opcode does, or an empty string if that is unknown."""
    operands: str
    words: tuple[str, ...]
    """The symbols, conditions, flags, types and modifiers."""
    numbers: tuple[str, ...]
    """The constants and offsets."""
    form: str
    """The kinds of the operands: registers by their width, memory and immediates."""
    likenesses: tuple[int, int, int]
    """Hashes of the instruction without its opcode, without its numbers, and without its words."""

    def is_like(self, other: "Instruction") -> bool:
        return any(map(eq, self.likenesses, other.likenesses))


# The first match counts. An opcode that matches none is in no family, and is never folded away.
_FAMILIES = {
    "Calls": (r"callq?$|blr?$|invoke$|s_(swap|get|set)pc"),
    "Padding, waits and hints": (
        r"nop|endbr|bti$|hint$|[pa][au][ct]iasp|s_(wait|nop|delay|clause|code_end)|int3|xchgw"
    ),
    "Compares and selects": (
        r"v?u?comis|[if]?c?cm[pn]|test|tst$|bt[wlq]?$|set|cmov|f?cs(el|et|inc|inv|neg)|cin[cv]|cneg"
        r"|select$|[sv]_(cmp|bitcmp|cselect|cndmask)"
    ),
    "Branches and returns": (
        r"j|retq?$|b$|b\.|br$|[ct]bn?z$|switch$|phi$|unreachable$|s_c?branch|s_endpgm|s_\w+saveexec"
    ),
    "Moves, loads and stores": (
        r"v?mov|push|pop[wlq]?$|leave|xchg|c[lwq]t[lqdo]$|fmov|ld|st[urpl1-4]|store$|adrp?$|[su]xt"
        r"|load$|alloca$|[sz]ext$|trunc$|[sv]_(mov|accvgpr|read\w*lane|writelane)|v_(pk|dual)_mov"
        r"|(s|global|flat|buffer|scratch)_(load|store)|ds_(read|write|load|store)"
    ),
    "Vector and floating-point operations": (
        r"v?(p[a-z]{3}|cvt|unpck|shuf|\w+[sp][sd]$)|f[a-z]|[su]cvtf|dup$|ext$|zip|uzp|[su]?xtn"
        r"|(insert|extract)element|shufflevector|v_\w+_b?f(16|32|64)"
    ),
    "Logic and shifts": (
        r"and|or[bwlqrn]?$|xor|not|s[ah][lr]|ro[lr]|bswap|bt[crs]|eo[rn]|bic|mvn|[la]s[lr]|[la]shr"
        r"|[su]?bf[ixm]|rev|extr$|[sv]_(x?n?or|n?and|not|[la]sh[lr]|bf[eim]|perm|alignbit)"
    ),
    "Integer arithmetic": (
        r"add|adc|sub|sb[bc]|inc|dec|neg|lea|[isu]?mul|[isu]?div|[su]rem|[su]?m(add|sub)"
        r"|getelementptr|[sv]_(add|sub|mul|mad|min|max|abs)"
    ),
}


@lru_cache(4096)
def _family_of(opcode: str) -> str:
    stem = opcode.rpartition(" ")[2]
    return next((name for name, opcodes in _FAMILIES.items() if re.match(opcodes, stem)), "")


def is_local(name: str) -> bool:
    """Whether the compiler made the name up."""
    return bool(_LOCAL_NAME.fullmatch(name) or _LOCAL_NAME.fullmatch(f"@{name}"))


def without_local_names(text: str) -> str:
    return _LOCAL_NAME.sub(".L", text)


class Syntax:
    """The instructions of a machine that has no class of its own here."""

    register = r"(?<![\w.])[$%]?[rxwfdsvat]\d{1,3}\b"
    label = _LOCAL_LABEL
    stack_slot = r"(?<![\w-])-?\w+(?=\(\$?sp\))"
    calls = r"call|tail|bl|jal"
    """The opcodes whose operand, if it is a symbol, is a callee."""
    stores = r"st|s[bhwd]$|b|cmp"
    """The opcodes that write none of the registers that they name."""
    arguments: frozenset[str] = frozenset()
    """The registers that hold a function's arguments."""
    single_assignment = False
    reads_flags = writes_flags = r"(?!)"
    marks = ",(["
    """The punctuation that tells the kind of an operand."""

    def __init__(self) -> None:
        self._register = re.compile(self.register)
        self._masked = re.compile(f"({self.register})|({self.label})|{_CLONE_NUMBER}")
        self._stack_slot = re.compile(self.stack_slot)
        self._stores = re.compile(self.stores)
        self._flags = Memo(self._flag_accesses)
        self._calls = re.compile(self.calls)
        self._pieces = Memo(self._masked_piece)
        self.slotted_shapes = Memo(self._slotted_shape)
        """The shape of a line, still with its stack offset. That of a label is empty."""
        self.shapes = Memo(self._shape)
        """The shape of a slotted shape."""
        self._piece_registers = Memo(self._registers_in)
        self.instructions = Memo(self._instruction)
        self.accesses = Memo(self._accesses)

    def prepared(self, text: str) -> str:
        """A function's text, with whatever a single line does not tell written into the lines."""
        return text

    def generic_lines(self, text: str, lines: list[str]) -> list[str]:
        """Lines with the same shapes as those of the text, which are likelier to be cached."""
        return lines

    def _slotted_shape(self, line: str) -> str:
        if line.endswith(":"):
            return ""
        if '"' in line:
            pieces = _QUOTED.split(line)
            pieces[::2] = map(self._masked_piece, pieces[::2])
            return "".join(pieces)
        # Few lines repeat in code with hundreds of registers, but their operands do.
        return ", ".join(map(self._pieces.__getitem__, line.split(", ")))

    def _shape(self, slotted: str) -> str:
        return self._stack_slot.sub("N", slotted) if "p" in slotted or "x29" in slotted else slotted

    def _masked_piece(self, piece: str) -> str:
        return self._masked.sub(self._mask, piece)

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
        if self._calls.fullmatch(opcode) and _SYMBOL.fullmatch(operands):
            return opcode, f"{opcode} {operands.removesuffix('@PLT')}", operands
        return opcode, opcode, operands

    def _instruction(self, shape: str) -> Instruction:
        opcode, name, operands = self._split(shape)
        tokens = _TOKEN.findall(operands)
        numbers = tuple(number for number, _, _ in tokens if number)
        words = tuple(word for _, word, _ in tokens if word)
        marks = (mark for _, _, mark in tokens)
        form = "".join(mark for mark in marks if mark.startswith(("%", ".L")) or mark in self.marks)
        likenesses = (
            hash((operands, shape in JUMPS)),
            hash((name, form, words)),
            hash((opcode, form, numbers, 0)),
        )
        family = _family_of(opcode[:64])
        return Instruction(opcode, name, family, operands, words, numbers, form, likenesses)

    def _accesses(self, line: str) -> Accesses | None:
        """None if the instruction changes registers that it does not name."""
        opcode, _, operands = line.partition(" ")
        if self._clobbers(opcode, operands):
            return None
        pieces = operands.split(", ")
        registers = list(map(self._piece_registers.__getitem__, pieces))
        if self._stores.match(opcode):
            reads, writes = _flat(registers), _flat([])
        else:
            reads, writes = self._reads_and_writes(opcode, pieces, registers)
        flags = self._flags[opcode]
        return reads + flags[0], writes + flags[1]

    def _flag_accesses(self, opcode: str) -> tuple[tuple[str, ...], ...]:
        regexes = self.reads_flags, self.writes_flags
        return tuple(("flags",) if re.match(regex, opcode) else () for regex in regexes)

    def _clobbers(self, opcode: str, operands: str) -> bool:
        return bool(self._calls.fullmatch(opcode))

    def _reads_and_writes(
        self, opcode: str, pieces: list[str], registers: list[tuple[str, ...]]
    ) -> Accesses:
        return _flat(registers[1:]), registers[0]


def _flat(groups: list[tuple[str, ...]]) -> tuple[str, ...]:
    return tuple(chain.from_iterable(groups))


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
        r"|(?<= \$)-?\w+(?=, %rsp$)"
        r"|(?<= rsp, )-?\d\w*$"
    )
    _FRAME_SETUPS = ("movq %rsp, %rbp\n", "mov %rsp, %rbp\n", "mov rbp, rsp\n")
    calls = r"(?:call|jmp)q?"
    stores = r"cmp[bwlq]?$|test|push|v?u?comis|bt[wlq]?$|j"
    arguments = frozenset(["rdi", "rsi", "rdx", "rcx", "r8", "r9", *(f"mm{n}" for n in range(8))])
    reads_flags = r"j(?!mp)|set|cmov|adc|sbb"
    writes_flags = (
        r"(?:cmp|test|add|sub|and|x?or|inc|dec|neg|s[ah][lr]|bt|adc|sbb)[bwlq]?$|v?u?comis"
    )
    marks = ",([$*"
    # A compiler adds -128 to make a frame of 128 bytes, because that has a shorter encoding.
    _NEGATED: ClassVar = {"addq $-": "subq $", "subq $-": "addq $"}
    _ZERO_OFFSET = re.compile(r"(?<![^ *])0(?=\(%)")
    _IMPLICIT = re.compile(r"call|i?div|mul[bwlq]?$|c[lwqd]t?[lqdoe]+$|rep|cmpxchg|syscall|cpuid")
    _OVERWRITES = re.compile(r"mov|lea|set|pop|cvt|v|pshuf|[lt]zcnt|bs[fr]|sqrt|pmov")

    def prepared(self, text: str) -> str:
        # In a function without a frame pointer, rbp is a register like any other.
        if any(setup in text for setup in self._FRAME_SETUPS):
            return text.replace("(%rbp", "(%fp").replace("[rbp", "[%fp")
        return text

    def _shape(self, slotted: str) -> str:
        if slotted.endswith(", %rsp") and (negated := self._NEGATED.get(slotted[:7])):
            slotted = negated + slotted[7:]
        # A slot is the same thing whether the stack pointer or the frame pointer leads to it.
        return super()._shape(slotted).replace("%fp", "%rsp")

    def _masked_piece(self, piece: str) -> str:
        # Only some base registers need an offset of zero to be written.
        return super()._masked_piece(self._ZERO_OFFSET.sub("", piece) if "0(" in piece else piece)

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
    ) -> Accesses:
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
    reads_flags = r"b\.|f?cs(?:el|et|inc|inv|neg)|cin[cv]|cneg|f?ccm|adc|sbc"
    writes_flags = r"f?c?cm[pn]|tst$|(?:add|sub|and|bic|neg|adc|sbc)s$"
    marks = "[]!"
    stores = r"st(?!l?x)|f?c?cm[pn]|tst$|[ct]bn?z|br?$|b\.|ret|prfm"
    arguments = frozenset(f"{bank}{n}" for bank in "xv" for n in range(8))

    def _cells(self, register: str) -> tuple[str, ...]:
        bank = "x" if register[0] in "xw" else "p" if register[0] == "p" else "v"
        return (bank + register[1:],)

    def _clobbers(self, opcode: str, operands: str) -> bool:
        return opcode in ("bl", "blr", "svc")

    def _reads_and_writes(
        self, opcode: str, pieces: list[str], registers: list[tuple[str, ...]]
    ) -> Accesses:
        count = 1
        if opcode.startswith("ld"):
            count = next((at for at, piece in enumerate(pieces) if piece[:1] == "["), 1)
        updates = opcode in ("movk", "bfi", "bfxil")
        return _flat(registers[0 if updates else count :]), _flat(registers[:count])


class _Amdgpu(Syntax):
    register = r"(?<![\w.])[vsa](?:\d{1,4}\b|\[\d{1,4}:\d{1,4}\])"
    stack_slot = r"(?!)"
    calls = r"s_call_b64"
    reads_flags = r"s_cbranch|s_cselect|v_cndmask_b32_e32"
    writes_flags = r"[sv]_cmp|s_bitcmp|s_\w+saveexec"
    marks = ",|"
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
    ) -> Accesses:
        count = 2 if self._CARRIES.search(opcode) else 1
        return _flat(registers[count:]), _flat(registers[:count])


class _LlvmIr(Syntax):
    """Values and blocks count as registers."""

    register = r"%(?!(?:struct|union|class)\.)[-\w.$]+"
    label = r"(?!)"
    stack_slot = r"(?!)"
    single_assignment = True
    marks = ""

    _NUMBERED = re.compile(r"%\d+")

    def generic_lines(self, text: str, lines: list[str]) -> list[str]:
        # A string, such as a format, may look like a value.
        pieces = _QUOTED.split(text)
        pieces[::2] = (self._NUMBERED.sub("%0", piece) for piece in pieces[::2])
        return lines_of("".join(pieces))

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

    def _accesses(self, line: str) -> Accesses | None:
        values = _flat(list(map(self._piece_registers.__getitem__, line.split(", "))))
        if line.startswith("define"):
            return (), values
        return (values[1:], values[:1]) if line.startswith("%") else (values, ())


def syntax_of(language: Language) -> Syntax:
    """A new reader with empty caches."""
    known = {"x86-64": _X86, "aarch64": _AArch64, "amdgpu": _Amdgpu, "llvm-ir": _LlvmIr}
    return known.get(language, Syntax)()


class Code:
    """One side of a function. Indexes count its instructions, and not its labels."""

    def __init__(self, text: str, syntax: Syntax) -> None:
        self.syntax = syntax
        self._all_lines = lines_of(syntax.prepared(text))
        generic = syntax.generic_lines(text, self._all_lines)
        self.line_shapes = list(map(syntax.slotted_shapes.__getitem__, generic))
        self.slotted = list(filter(None, self.line_shapes))
        self.shapes = list(map(syntax.shapes.__getitem__, self.slotted))

    @cached_property
    def lines(self) -> list[str]:
        return list(compress(self._all_lines, self.line_shapes))

    @cached_property
    def line_numbers(self) -> list[int]:
        return list(compress(range(len(self._all_lines)), self.line_shapes))

    @cached_property
    def labels(self) -> dict[str, int]:
        """The instruction that each label stands before."""
        numbers = compress(range(len(self._all_lines)), map(not_, self.line_shapes))
        return {self._all_lines[at][:-1]: at - before for before, at in enumerate(numbers)}

    def target(self, at: int) -> int | None:
        """Where a branch or an entry of a jump table leads."""
        return self.labels.get(self.lines[at].rpartition(" ")[2].partition("-")[0])

    def producers(self, at: int) -> list[int | None]:
        """For each register that an instruction reads, what wrote it, if that is close by."""
        accesses, lines = self.syntax.accesses, self.lines
        reads = (accesses[lines[at]] or ((), ()))[0]
        wanted = set(reads)
        found: dict[str, int] = {}
        for before in range(at - 1, max(at - _FLOW_REACH, -1), -1):
            if not wanted or not (other := accesses[lines[before]]):
                break
            if not wanted.isdisjoint(other[1]):
                found |= dict.fromkeys(wanted.intersection(other[1]), before)
                wanted.difference_update(other[1])
        return list(map(found.get, reads))

    def consumer(self, at: int) -> str | None:
        """The shape of the first instruction close by that reads what this one writes."""
        accesses, lines = self.syntax.accesses, self.lines
        writes = set((accesses[lines[at]] or ((), ()))[1])
        for after in range(at + 1, min(at + _FLOW_REACH, len(lines))):
            if not writes:
                break
            other = accesses[lines[after]]
            if not other or not writes.isdisjoint(other[0]):
                return self.shapes[after]
            writes.difference_update(other[1])
        return None


def lines_of(text: str) -> list[str]:
    lines = text.split("\n")
    return lines if lines[-1] else lines[:-1]
