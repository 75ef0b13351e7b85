"""Reads a disassembly as functions that stay the same when their code only moves."""

import codecs
import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import compress, count
from operator import itemgetter
from typing import NamedTuple

from stackqual.gates.changes.programs import Language, Part, Program
from stackqual.gates.changes.readers.statements import (
    as_body,
    as_name,
    masked,
    tidied,
    with_joined_prefixes,
    with_unique_names,
)

_FORMAT = re.compile(rb":[ \t]++file format (\S++)")
_LANGUAGES: dict[bytes, Language] = {
    b"x86-64": "x86-64",
    b"aarch64": "aarch64",
    b"arm64": "aarch64",
    b"amdgpu": "amdgpu",
}
_HEADING = re.compile(
    rb"\n(?:Disassembly of section (.*):|(?:([0-9a-f]++) )?<(?!L\d++>)(.*)>:)(?=\n|\Z)"
)
_SECOND_COMMENT = re.compile(rb"\n {16,}+#")
_ENCODING = rb"(?:(?:(?:[0-9a-f]{2}){1,4}+ )++(?:[0-9a-f]{2}(?=\t))?)?+"
_ADDRESSED_ROW = re.compile(
    rb"\n *+([0-9a-f]++):(?:[ \t](%b) *+\t|\t(?!%b *+(?:\n|\Z)))[ \t]*+(.*)"
    % (_ENCODING, _ENCODING)
)
_AMDGPU_ROW = re.compile(rb"\n\t((?:[^/\n]++|/(?!/ ))*+)// ([0-9A-F]++):([0-9A-F ]*+)(.*)")
_BARE_ROW = re.compile(rb"\n[ \t]*+(?:%b *+\t|(?<=\t))(?!\.\.\.)(\S.*)" % _ENCODING)
_RELOCATION = re.compile(
    rb"\n\t\t++([0-9a-f]++): ++(\w++)[ \t]*+((?:[^-+\n]++|[-+](?!0x))*+)([-+]0x[0-9a-f]++)?.*"
)
_WITHOUT_CONTENT = re.compile(
    rb"\n(?:\t++\.\.\.| *+[0-9a-f]++:\t%b *+|(?:[0-9a-f]++ )?<L\d++>:|In archive .*"
    rb"|.*file format .*)(?=\n|\Z)" % _ENCODING
)
_TARGET = re.compile(rb"(?<=[ \t,])(?:0x)?([0-9a-f]++)(?: <(.*)|$)")
_COMMENTED_TARGET = re.compile(rb"#\s(?:0x)?([0-9a-f]++)(?: <(.*)|$)")
_OFFSET = re.compile(rb"[-+]0x[0-9a-f]++$")
_RIP = re.compile(rb"(?<![\w-])(?:-?\w++)?(?=\(%rip\))|(?<=\[rip)[^\]]{0,24}+")
_COMMENT = re.compile(rb"[#;/](?:(?<=#)\s|(?<=;) |(?<=/)/).*")
_REFERS = re.compile(rb"<|rip|^(?:call|j\w++|bl?|adrp?)\s++0x")
_AMDGPU_REFERS = re.compile(rb"s_(?:c?branch|call_|getpc)")
_NOP = re.compile(rb"(?:(?:data16|cs)\s++)*+nop|xchg\s++%?ax, ?%?ax")
_PADDING = re.compile(_NOP.pattern + rb"|int3|s_nop 0|s_code_end")
_NO_FALL_THROUGH = re.compile(rb"(?:notrack\s)?(?:jmp|ret|ud2|br?\s)")
_ADRP = re.compile(rb"adrp\s++(x\d++),")
_PAGE_OFFSET = re.compile(rb"(?:\[|^add\s++\w++, )(x\d++)(?:, #(\w++)(?=\]|$)|(?=\]))")
_RESULTS = re.compile(rb"(?:ldp\w*+\s++[xw](\d++),|(?!st|cm|tb|cb|tst)\w++)\s++[xw](\d++),")
_LITERAL_ADDED = re.compile(rb"(s_add(?:_co)?_u32 (s\d++), \2, )(0x[0-9a-f]++|-?\d{1,10}+)\s*+$")
_CARRY_ADDED = re.compile(rb"(s_add(?:c|_co_ci)_u32 (s\d++), \2, )\S++")
_PLAIN_RELOCATIONS = (b"PC32", b"PLT32", b"CALL26", b"JUMP26")
_RELOCATION_PREFIX = re.compile(rb"R_(?:X86_64|[A-Z0-9]++)_|\w*_RELOC_")
_PC_RELATIVE = re.compile(rb"R_X86_64_(?:PC|PLT|\w*GOTPC|GOTTP|TLS[GL]D)")
_LOOK_AHEAD = 48

Space = int
"""In a relocatable object each section has its own addresses. Otherwise there is one space, 0."""


class Target(NamedTuple):
    space: Space
    address: int
    printed: bytes
    """The name to use if nothing better is known about the address."""


class Relocation(NamedTuple):
    address: int
    type: bytes
    symbol: bytes
    addend: int
    place: tuple[Space, int] | None = None
    """Where the symbol is, if it is only a section or a local label."""


class Layout:
    """What is known about a file apart from its listing. For a text output that is nothing."""

    def space(self, section: bytes, occurrence: int) -> Space | None:
        return None

    def relocations(self, space: Space) -> list[Relocation] | None:
        """The relocations of a section's code by address, or None to use those of the listing."""
        return None

    def function(self, space: Space, address: int) -> tuple[bytes, int] | None:
        """The name and size of the function that starts here. Its size may be 0 if unknown."""
        return None

    def jump_table(
        self, start: Target, following: int | None, is_code: Callable[[Target], object]
    ) -> list[Target]:
        """The entries of the jump table at this address, if there is one."""
        return []

    def data_name(self, target: Target, following: int | None) -> bytes:
        """Name an address outside the code. ``following`` is the next one that code refers to."""
        return target.printed


@dataclass(slots=True)
class _Function:
    name: bytes
    space: Space
    offset: int
    addresses: list[int]
    """The address of each instruction, if the listing shows them."""
    lines: list[bytes]
    size: int | None
    operands: dict[int, tuple[bytes, Target, bytes]] = field(default_factory=dict)
    """For each line that refers to an address: the text before it, the address and the rest."""
    labels: dict[int, bytes] = field(default_factory=dict)
    """The label of each line that is referred to."""
    jump_tables: list[list[Target]] = field(default_factory=list)


def is_listing(start: bytes) -> bool:
    return bool(_FORMAT.search(start.lstrip().partition(b"\n")[0])) or start.startswith(
        b"In archive "
    )


def read_listing(content: bytes, layout: Layout | None = None) -> Program:
    named = _FORMAT.search(content)
    known = (name for mark, name in _LANGUAGES.items() if named and mark in named[1])
    listing = _Listing(next(known, "other-code"), layout or Layout())
    listing.read(content)
    return Program(listing.language, listing.parts(len(content)))


class _Listing:
    def __init__(self, language: Language, layout: Layout) -> None:
        self.language, self.layout = language, layout
        self.functions: list[_Function] = []
        self.other_text: list[bytes] = []
        self._ends: dict[Space, int] = {}
        """Where the latest function of each space ends, according to its symbol."""

    def read(self, content: bytes) -> None:
        text = _SECOND_COMMENT.sub(b" #", content.replace(b"\r\n", b"\n"))
        start, *pieces = _HEADING.split(text)
        self._keep(b"\n" + start.removeprefix(codecs.BOM_UTF8))
        section, space, offset = b"", 0, 0
        sections: Counter[bytes] = Counter()
        spaces = count(1)
        for heading, address, label, block in zip(*(pieces[n::4] for n in range(4)), strict=True):
            if heading is not None:
                section = heading
                sections[section] += 1
            else:
                offset = max(content.find(b"<%b>:" % label, offset), offset)
            known = self.layout.space(section, sections[section] - 1)
            # A listing does not say whether it is of a relocatable object, but its addresses do.
            restarts = address is not None and not int(address, 16)
            space = known if known is not None else next(spaces) if restarts else space
            name = section if label is None or _OFFSET.search(label) else label
            self._read_block(name, space, content.rfind(b"\n", 0, offset) + 1, block)

    def _keep(self, text: bytes) -> None:
        if text.strip():
            self.other_text.append(tidied(_WITHOUT_CONTENT.sub(b"", text)))

    def _rows(self, block: bytes) -> tuple[list[int], list[bytes], list[bytes], bytes]:
        """The addresses, encodings and texts of a block's instructions, and its other lines."""
        if self.language == "amdgpu" and len(row := _AMDGPU_ROW.split(block)) > 1:
            lines = [a + b if b else a for a, b in zip(row[1::5], row[4::5], strict=True)]
            return [int(a, 16) for a in row[2::5]], row[3::5], lines, b"".join(row[::5])
        if len(row := _ADDRESSED_ROW.split(block)) > 1:
            return [int(a, 16) for a in row[1::4]], row[2::4], row[3::4], b"".join(row[::4])
        row = _BARE_ROW.split(block)
        return [], [], row[1::2], b"".join(row[::2])

    def _read_block(self, name: bytes, space: Space, offset: int, block: bytes) -> None:
        addresses, encodings, lines, rest = self._rows(block)
        self._keep(_RELOCATION.sub(b"", rest))
        if not addresses:
            if lines:
                self.functions.append(_Function(name, space, offset, [], lines, None))
            return
        relocations = self.layout.relocations(space)
        if relocations is None:
            found = _RELOCATION.findall(rest)
            relocations = sorted(
                Relocation(int(at, 16), kind, symbol, int(addend or b"0", 16))
                for at, kind, symbol, addend in found
            )
        last = addresses[-1] + (len(encodings[-1].replace(b" ", b"")) // 2 if encodings[-1] else 0)
        ends = [*addresses[1:], last]

        # A label inside a function does not start another, and code after its end is not its own.
        first = 0
        while first < len(addresses):
            start = addresses[first]
            symbol, size = self.layout.function(space, start) or (name, 0)
            continues = not size and start < self._ends.get(space, 0)
            if size:
                self._ends[space] = start + size
            if size or continues:
                stop = after = max(bisect_left(addresses, self._ends[space], first), first + 1)
            else:
                stop = after = len(addresses)
                while stop > first and _is_padding(lines[stop - 1], encodings[stop - 1]):
                    stop -= 1
                if stop > first and ends[stop - 1] > addresses[stop - 1]:
                    size = ends[stop - 1] - start
            if stop > first:
                own = slice(first, stop)
                function = _Function(
                    symbol, space, offset, addresses[own], lines[own], size or None
                )
                self._find_operands(function, ends[own], relocations)
                self._add(function, continues=continues)
            while after < len(lines) and _is_padding(lines[after], encodings[after]):
                after += 1
            first, name = after, b"after " + symbol

    def _add(self, function: _Function, *, continues: bool) -> None:
        if not continues:
            self.functions.append(function)
            return
        whole = self.functions[-1]
        whole.operands.update({len(whole.lines) + n: o for n, o in function.operands.items()})
        whole.addresses += function.addresses
        whole.lines += function.lines

    def _find_operands(
        self, function: _Function, ends: list[int], relocations: list[Relocation]
    ) -> None:
        addresses, lines, space = function.addresses, function.lines, function.space
        relocated = set()
        first = bisect_left(relocations, (addresses[0],))
        # Without encodings the end of the last instruction is unknown. None is over 15 bytes long.
        end = ends[-1] if ends[-1] > addresses[-1] else addresses[-1] + 15
        end = min(end, addresses[0] + function.size) if function.size else end
        for relocation in relocations[first : bisect_left(relocations, (end,))]:
            at = bisect_right(addresses, relocation.address) - 1
            if at in relocated:
                before, target, after = function.operands[at]
                more = b" " + with_offset(relocation.symbol, relocation.addend)
                function.operands[at] = before, target, (after + more)[:1000]
            else:
                function.operands[at] = _relocated(lines[at], relocation, ends[at])
                relocated.add(at)

        refers = _AMDGPU_REFERS.match if self.language == "amdgpu" else _REFERS.search
        for at in compress(range(len(lines)), map(refers, lines)):
            line = lines[at]
            if at in function.operands:
                continue
            if self.language == "amdgpu":
                function.operands.update(_amdgpu_operands(function, at, ends[at], relocated))
            elif (rip := _RIP.search(line)) and (found := _COMMENTED_TARGET.search(line)):
                before, after = _around_displacement(line, rip)
                target = Target(space, int(found[1], 16), _printed(found) or rip[0])
                function.operands[at] = before, target, after
            elif found := _TARGET.search(line.partition(b"//")[0].rstrip()):
                target = Target(space, int(found[1], 16), _printed(found) or found[0])
                function.operands[at] = line[: found.start()], target, b""
                if page := _ADRP.match(line):
                    function.operands.update(_page_operands(function, at, page[1]))

    def parts(self, end: int) -> list[Part]:
        names = self._target_names()

        def name(target: Target, user: _Function) -> bytes:
            owner, own = names[target]
            return masked(own if owner is None or owner is user else owner.name[:200] + own)

        parts = []
        for function in self.functions:
            lines = function.lines
            for at, (before, target, after) in function.operands.items():
                lines[at] = before + name(target, function) + after
            if self.language != "amdgpu" and function.addresses:
                _drop_alignment(function)
            for at, label in function.labels.items():
                lines[at] = b"%b:\n%b" % (label, lines[at])
            for number, entries in enumerate(function.jump_tables, 1):
                lines.append(b".Ltable%d:" % number)
                lines += [b".long " + name(entry, function) for entry in entries]
            statements = tidied(_COMMENT.sub(b"", b"\n".join(lines)))
            if self.language == "x86-64":
                statements = with_joined_prefixes(statements)
            instructions = statements.count(b"\n") - statements.count(b"\n.")
            figures: dict[str, float] = {"instructions": instructions}
            if function.size is not None:
                figures["code_size"] = function.size
            body = as_body(statements)
            parts.append(Part(as_name(function.name), "function", body, figures, function.offset))
        if other := b"".join(self.other_text):
            parts.append(Part("other text", "metadata", as_body(other), {}, end))
        return with_unique_names(parts)

    def _target_names(self) -> dict[Target, tuple[_Function | None, bytes]]:
        """Name each address in use, and give the function that it is in if the name is a label."""
        placed = sorted((f for f in self.functions if f.addresses), key=_start)
        starts = list(map(_start, placed))
        users = {target: f for f in self.functions for _, target, _ in f.operands.values()}
        used = sorted({target[:2] for target in users})

        def instruction(target: Target) -> tuple[_Function, int] | None:
            index = bisect_right(starts, target[:2]) - 1
            if index < 0 or (function := placed[index]).space != target.space:
                return None
            at = bisect_left(function.addresses, target.address)
            return (function, at) if function.addresses[at : at + 1] == [target.address] else None

        names: dict[Target, tuple[_Function | None, bytes]] = {}
        in_code: dict[Target, tuple[_Function, int]] = {}
        for target, user in sorted(users.items(), key=itemgetter(0)):
            if found := instruction(target):
                in_code[target] = found
                continue
            later = bisect_right(used, target[:2])
            after = next(
                (at for space, at in used[later : later + 1] if space == target.space), None
            )
            if entries := self.layout.jump_table(target, after, instruction):
                in_code.update({e: found for e in entries if (found := instruction(e))})
                user.jump_tables.append(entries)
                names[target] = user, b".Ltable%d" % len(user.jump_tables)
            else:
                names[target] = None, self.layout.data_name(target, after)
        for target, (function, at) in sorted(in_code.items(), key=itemgetter(0)):
            if at:
                label = b".L%d" % (len(function.labels) + 1)
                names[target] = function, function.labels.setdefault(at, label)
            else:
                names[target] = None, function.name[:1000]
        return names


def _start(function: _Function) -> tuple[Space, int]:
    return function.space, function.addresses[0]


def with_offset(symbol: bytes, addend: int) -> bytes:
    return b"%b%+d" % (symbol, addend) if addend else symbol


def _is_padding(line: bytes, encoding: bytes | None) -> bool:
    return bool(_PADDING.match(line) or (encoding and not encoding.strip(b" 0")))


def _printed(target: re.Match[bytes]) -> bytes:
    return (target[2] or b"").removesuffix(b">")


def _around_displacement(line: bytes, rip: re.Match[bytes]) -> tuple[bytes, bytes]:
    before = line[: rip.start()]
    return before + b" + " * before.endswith(b"[rip"), line[rip.end() :].partition(b"#")[0]


def _relocated(line: bytes, relocation: Relocation, end: int) -> tuple[bytes, Target, bytes]:
    """Put a relocation's symbol in place of the operand that it fills in, or else after it."""
    addend = relocation.addend
    if _PC_RELATIVE.match(relocation.type):
        # The processor counts from the end of the instruction, and the linker from the operand.
        addend += max(end - relocation.address, 4)
    elif b"AMDGPU_REL32_" in relocation.type:
        addend -= 4 if relocation.type.endswith(b"LO") else 12
    space, address = relocation.place or (-1, 0)
    target = Target(space, address + addend, with_offset(relocation.symbol, addend))
    kind = _RELOCATION_PREFIX.sub(b"", relocation.type, 1)
    suffix = b"" if kind in _PLAIN_RELOCATIONS else b"@" + kind
    if rip := _RIP.search(line):
        before, after = _around_displacement(line, rip)
        return before, target, suffix + after
    line = _COMMENT.sub(b"", line).rstrip()
    if line.endswith(b">") and (found := _TARGET.search(line)):
        return line[: found.start()], target, suffix
    return line + b" ", target, suffix


def _page_operands(
    function: _Function, at: int, register: bytes
) -> Iterator[tuple[int, tuple[bytes, Target, bytes]]]:
    """Join the page that an AArch64 ``adrp`` loads with the offsets that are then added to it."""
    before, page, _ = function.operands[at]
    named = False
    for later, line in enumerate(function.lines[at + 1 : at + _LOOK_AHEAD], at + 1):
        line = _COMMENT.sub(b"", line).rstrip()
        if (use := _PAGE_OFFSET.search(line)) and use[1] == register:
            written = use[2] or b"0"
            if not re.fullmatch(rb"0x[0-9a-f]{1,3}|0|[1-9]\d{0,4}", written):
                return
            offset = int(written, 0)
            target = Target(page.space, page.address + offset, with_offset(page.printed, offset))
            yield later, (line[: use.end(1)] + b", :lo12:", target, line[use.end() :])
            if not named:
                yield at, (before, target, b"")
                named = True
        results = _RESULTS.match(line)
        if (results and register[1:] in results.groups()) or _NO_FALL_THROUGH.match(line):
            return


def _amdgpu_operands(
    function: _Function, at: int, end: int, relocated: set[int]
) -> Iterator[tuple[int, tuple[bytes, Target, bytes]]]:
    """Find the target of a branch, or the address that is computed from ``s_getpc``."""
    line = function.lines[at]
    if not line.startswith(b"s_getpc"):
        words = line.partition(b"<")[0].split()
        if len(words) > 1 and words[-1].isdigit() and len(words[-1]) < 6:
            distance = 4 * ((int(words[-1]) ^ 0x8000) - 0x8000)
            target = Target(function.space, function.addresses[at] + 4 + distance, words[-1])
            yield at, (b" ".join(words[:-1]) + b" ", target, b"")
        return
    computed = None
    for later, line in enumerate(function.lines[at + 1 : at + 6], at + 1):
        if later in relocated:
            return
        if low := _LITERAL_ADDED.match(line):
            literal = int(low[3], 16 if low[3].startswith(b"0x") else 10) & 0xFFFFFFFF
            computed = Target(function.space, end + (literal ^ 1 << 31) - (1 << 31), low[3])
            yield later, (low[1], computed, b"@lo")
        elif computed and (high := _CARRY_ADDED.match(line)):
            if high[0].endswith((b" 0", b" -1", b" 0xffffffff", b" lit(0x0)")):
                yield later, (high[1], computed, b"@hi")
            return


def _drop_alignment(function: _Function) -> None:
    """Blank the no-ops that only align the instruction after them."""
    lines, addresses = function.lines, function.addresses
    nops = set(compress(range(len(lines)), map(_NOP.match, lines)))
    for first in sorted(at for at in nops if at - 1 not in nops):
        after = first + 1
        while after in nops:
            after += 1
        unreachable = first and _NO_FALL_THROUGH.match(lines[first - 1])
        aligned = after < len(lines) and addresses[after] % 8 == 0
        if aligned and (after in function.labels or unreachable):
            for at in range(first, after):
                lines[at] = lines[at] if at in function.labels else b""
