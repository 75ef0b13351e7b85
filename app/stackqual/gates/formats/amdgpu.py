"""Reads the resources that AMDGPU kernels use: registers, spills, scratch, LDS and occupancy.

A figure that the output does not state, and that does not follow from it, is left out.
"""

import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgpack

from stackqual.gates.formats.amdgpu_occupancy import (
    PROCESSORS,
    Launch,
    Processor,
    occupancy,
    waves_by_registers,
)
from stackqual.gates.formats.elf.image import (
    ElfImage,
    NotElfError,
    Section,
    Segment,
    TooComplexError,
)

Figures = dict[str, dict[str, float]]
"""The metrics of each kernel or function, by its symbol."""
_Fields = dict[Any, Any]

_METRICS = {
    ".vgpr_count": "vgprs",
    ".agpr_count": "agprs",
    ".sgpr_count": "sgprs",
    ".vgpr_spill_count": "vgpr_spills",
    ".sgpr_spill_count": "sgpr_spills",
    ".private_segment_fixed_size": "scratch",
    ".group_segment_fixed_size": "lds",
}
_KERNELS = "amdhsa.kernels"
_METADATA_NOTE = (b"AMDGPU\0", 32)
_LONGEST_METADATA = 32 << 20
_DEEPEST_METADATA, _DEEPEST_EXPRESSION = 16, 100
_LARGEST_GROUP = 1024
_DESCRIPTOR_SIZE = 64
# The offset of COMPUTE_PGM_RSRC1 in a kernel descriptor, and two of its fields.
_RSRC1, _VGPR_BLOCKS, _WGP_MODE = 48, 0x3F, 1 << 29


def object_figures(content: bytes) -> Figures:
    """The figures in a code object. Raises ``ValueError`` if its metadata is malformed."""
    with _opened(content) as image:
        kernels = _kernels(_documents(image))
        processor = PROCESSORS.get(image.header.e_flags & 0xFF)
        settings = dict(_descriptor_settings(image)) if kernels and processor else {}
    figures = {name: _stated_figures(fields) for name, fields in kernels.items()}
    for name, rsrc1 in settings.items():
        if processor and (fields := kernels.get(name)):
            block = processor.block * (2 if fields.get(".wavefront_size") == 32 else 1)
            reserved = ((rsrc1 & _VGPR_BLOCKS) + 1) * block
            figures[name] |= _occupancy(processor, fields, reserved, bool(rsrc1 & _WGP_MODE))
    return figures


def object_metadata(content: bytes) -> dict[str, bytes]:
    """A code object's metadata as text, by kernel. What belongs to no kernel has the name "".

    Raises ``ValueError`` if the metadata is malformed.
    """
    with _opened(content) as image:
        documents = list(_documents(image))
    texts = {name: "".join(_lines(fields)) for name, fields in _kernels(documents).items()}
    rest = ({key: value for key, value in d.items() if key != _KERNELS} for d in documents)
    if shared := "".join(line for fields in rest for line in _lines(fields)):
        texts[""] = shared
    return {name: text.encode() for name, text in texts.items()}


@contextmanager
def _opened(content: bytes) -> Iterator[ElfImage]:
    try:
        yield ElfImage(io.BytesIO(content))
    except NotElfError as error:
        raise ValueError(f"the code object is not an ELF file: {error}") from error
    except TooComplexError as error:
        raise ValueError("the code object's tables claim more than the file holds") from error


def _documents(image: ElfImage) -> Iterator[_Fields]:
    """Yield the content of each metadata note. A linker keeps one note for each of its inputs."""
    if image.header.e_machine != "EM_AMDGPU":
        return
    if image.table_defects:
        raise ValueError(image.table_defects[0])
    areas: Sequence[Section | Segment] = [s for s in image.sections if s.type == "SHT_NOTE"]
    total = 0
    for area in areas or [s for s in image.segments if s.type == "PT_NOTE"]:
        for note in image.notes(area):
            if note is None:
                raise ValueError("a note of the code object is cut short")
            if (note.owner, note.type) != _METADATA_NOTE:
                continue
            if (total := total + note.size) > min(_LONGEST_METADATA, image.size):
                raise ValueError("the AMDGPU metadata is larger than its file or than 32 MiB")
            try:
                document = msgpack.unpackb(
                    image.read(note.offset, note.size),
                    strict_map_key=False,  # PAL's metadata has registers' numbers as keys.
                    unicode_errors="backslashreplace",
                )
            except (msgpack.UnpackException, ValueError, TypeError) as error:
                raise ValueError("the AMDGPU metadata is not valid MessagePack") from error
            if not isinstance(document, dict):
                raise ValueError("the AMDGPU metadata is not a map")
            yield document


def _kernels(documents: Iterable[_Fields]) -> dict[str, _Fields]:
    """The fields of each kernel, by the symbol of its code."""
    kernels: dict[str, _Fields] = {}
    for document in documents:
        if not isinstance(listed := document.get(_KERNELS, []), list):
            raise ValueError("the AMDGPU metadata has no list of kernels")
        for fields in listed:
            symbol = fields.get(".symbol") if isinstance(fields, dict) else None
            if not isinstance(symbol, str) or not (name := symbol.removesuffix(".kd")):
                raise ValueError("the AMDGPU metadata has a kernel without a symbol")
            known = kernels.setdefault(name, fields)
            if known is not fields and _stated_figures(known) != _stated_figures(fields):
                raise ValueError("the AMDGPU metadata gives one kernel two sets of figures")
    return kernels


def _stated_figures(fields: _Fields) -> dict[str, float]:
    for key in _METRICS:
        if key in fields and not _is_count(fields[key]):
            raise ValueError(f"a kernel's {key} in the AMDGPU metadata is not a count")
    return {metric: fields[key] for key, metric in _METRICS.items() if key in fields}


def _is_count(value: object) -> bool:
    return type(value) is int and value >= 0


def _descriptor_settings(image: ElfImage) -> Iterator[tuple[str, int]]:
    """Yield the name of each kernel that has a descriptor, with its COMPUTE_PGM_RSRC1."""
    for table in image.sections:
        names = image.string_table(table.link)
        if not names or table.type not in ("SHT_SYMTAB", "SHT_DYNSYM"):
            continue
        for symbol in image.symbols(table):
            if symbol.size != _DESCRIPTOR_SIZE or not 0 < symbol.section < len(image.sections):
                continue
            name, section = image.string(names, symbol.name), image.sections[symbol.section]
            at = symbol.value - (0 if image.header.e_type == "ET_REL" else section.addr)
            if (
                name.endswith(b".kd")
                and section.has_bytes
                and 0 <= at <= section.size - symbol.size
            ):
                for (rsrc1,) in image.entries(section.offset + at + _RSRC1, 4, "I"):
                    yield _decoded(name.removesuffix(b".kd")), rsrc1


def _occupancy(
    processor: Processor, fields: _Fields, reserved_vgprs: int, wgp_mode: bool
) -> dict[str, float]:
    """The occupancy as a figure, or no figure if the metadata lacks something that it needs."""
    keys = (".wavefront_size", ".vgpr_count", ".sgpr_count", ".group_segment_fixed_size")
    needed = [fields.get(key, -1) for key in (*keys, ".max_flat_workgroup_size")]
    if not all(map(_is_count, needed)):
        return {}
    lanes, vgprs, sgprs, lds, largest = needed
    if lanes not in (32, 64) or not 0 < largest <= _LARGEST_GROUP:
        return {}
    smallest = 1  # This is LLVM's default. The metadata records no other, except a required size.
    match fields.get(".reqd_workgroup_size"):
        case [int(x), int(y), int(z)] if x * y * z == largest:
            smallest = largest
    launch = Launch(lanes, max(vgprs, reserved_vgprs), sgprs, lds, smallest, largest, wgp_mode)
    return {"occupancy": occupancy(processor, launch)}


def _lines(fields: _Fields, depth: int = 0) -> Iterator[str]:
    """Yield a map as lines, sorted by key, with one line for each of a kernel's arguments."""
    if depth > _DEEPEST_METADATA:
        raise ValueError("the AMDGPU metadata is nested too deeply")
    indent = "  " * depth
    for key in sorted(fields, key=str):
        value, start = fields[key], f"{indent}{_word(key)}:"
        if isinstance(value, list) and all(map(_is_scalar, value)):
            yield f"{start} [{', '.join(map(_word, value))}]\n"
        elif _is_scalar(value):
            yield f"{start} {_word(value)}\n"
        elif isinstance(value, dict):
            yield f"{start}\n"
            yield from _lines(value, depth + 1)
        else:
            yield f"{start}\n"
            for entry in value:
                if isinstance(entry, dict) and all(map(_is_scalar, entry.values())):
                    pairs = sorted([f"{_word(k)}: {_word(v)}" for k, v in entry.items()])
                    yield f"{indent}  - {', '.join(pairs)}\n"
                else:
                    yield from _lines({"-": entry}, depth + 1)


def _is_scalar(value: object) -> bool:
    return not isinstance(value, (dict, list))


def _word(value: object) -> str:
    if isinstance(value, str):
        return value if value.isprintable() else json.dumps(value)
    return str(value).lower() if isinstance(value, bool) else repr(value)


def _decoded(name: bytes) -> str:
    return name.decode(errors="backslashreplace")


_SYMBOL = r'"(?:[^"\\\n]|\\.)*+"|[^\s,"()+;]++'
# Matching from the newline, and not from `^`, lets the regex engine skip to each line quickly.
_STATEMENT = re.compile(
    rf"""\n(?:
        ;\ (?P<comment>[A-Za-z]++)(?::|\ =)\ (?P<figure>.*+)
      | [ \t]*+\.(?:
            type[ \t]++(?P<function>{_SYMBOL}),\ ?@function
          | set[ \t]++(?P<symbol>{_SYMBOL}),(?P<definition>.*+)
          | amdhsa_kernel[ \t]++(?P<kernel>.*+)
          | amdhsa_(?P<setting>next_free_vgpr|workgroup_processor_mode)[ \t](?P<value>.*+)
          | (?:amdgcn_target|amd_amdgpu_isa)[ \t]++"[^"\n]*?-(?P<processor>gfx[\w-]++)
          | long\t4\n\t\.long\t(?P<sgpr_spills>\d{{1,9}})
            \n\t\.long\t8\n\t\.long\t(?P<vgpr_spills>\d{{1,9}})\n
          | section\t\.AMDGPU\.(?P<section>config|csdata)\b
        ))""",
    re.VERBOSE | re.ASCII,
)
# Where two comments give one metric, LLVM prints the one that the metadata agrees with last.
_COMMENTS = {
    "codeLenInByte": "code_size",
    "NumSgprs": "sgprs",
    "TotalNumSgprs": "sgprs",
    "NumVgprs": "vgprs",
    "TotalNumVgprs": "vgprs",
    "NumAgprs": "agprs",
    "ScratchSize": "scratch",
    "LDSByteSize": "lds",
    "Occupancy": "occupancy",
}
_METADATA_START = re.compile(r"\n[ \t]*+\.amdgpu_metadata\b")
_YAML_LINE = re.compile(r"( *+(?:- ++)?)(?:([\w.]++):(?: ++|$))?(.*+)", re.ASCII)
_NUMBER = re.compile(r"0x[0-9a-fA-F]{1,16}|0|[1-9][0-9]{0,18}")
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"?|[\w.$]++|//|\S')
_ESCAPE = re.compile(r"\\(x[0-9A-Fa-f]{2}|.)")


def assembly_figures(content: bytes) -> Figures:
    """The figures in a compiler's assembly text, with ``code_size`` if the text gives it."""
    text = "\n" + _decoded(content).replace("\r\n", "\n")
    kernels: dict[str, _Fields] = {}
    for block in _METADATA_START.split(text)[1:]:
        metadata, end, _ = block.partition(".end_amdgpu_metadata")
        if end:
            kernels |= _yaml_kernels(metadata)
    listing = _Listing(text)
    figures = {name: listing.figures(name) for name in listing.functions}
    for name, fields in kernels.items():
        stated = {m: fields[key] for key, m in _METRICS.items() if _is_count(fields.get(key))}
        figures[name] = listing.occupancy(name, fields) | figures.get(name, {}) | stated
    return {name: found for name, found in figures.items() if found}


class _UnknownError(Exception):
    """An expression is malformed, or depends on something that the text does not define."""


class _Listing:
    """What the directives and comments of an assembly text say about its functions.

    In newer LLVM, a figure that depends on a later function is an expression over symbols.
    """

    def __init__(self, text: str) -> None:
        self.functions: dict[str, dict[str, str]] = {}
        """The expression for each metric of each function."""
        self._descriptors: dict[str, dict[str, str]] = {}
        self._definitions: dict[str, str] = {}
        self._values: dict[str, int | None] = {}
        self._processor: Processor | None = None
        function: dict[str, str] = {}
        descriptor: dict[str, str] = {}
        spills: dict[str, str] = {}
        section = None
        for found in _STATEMENT.finditer(text):
            match found.lastgroup:
                case "figure" if found["comment"] in _COMMENTS:
                    function[_COMMENTS[found["comment"]]] = found["figure"].partition(" bytes/")[0]
                case "function":
                    function = self.functions[_unquoted(found["function"])] = spills
                    spills, section = {}, None
                case "definition":
                    # The value of a symbol that is set twice depends on where it is used.
                    name = _unquoted(found["symbol"])
                    is_first = name not in self._definitions
                    self._definitions[name] = found["definition"] if is_first else ""
                case "kernel":
                    descriptor = self._descriptors[_unquoted(found["kernel"].strip())] = {}
                case "value":
                    descriptor[found["setting"]] = found["value"]
                case "processor":
                    self._processor = PROCESSORS.get(found["processor"])
                case "section":
                    section = found["section"]
                case "vgpr_spills" if section == "config":
                    # Mesa's table of settings comes before the function that it describes.
                    spills = {metric: found[metric] for metric in ("sgpr_spills", "vgpr_spills")}

    def figures(self, name: str) -> dict[str, float]:
        stated = self.functions[name]
        values = {metric: self._evaluate(expression) for metric, expression in stated.items()}
        if "vgprs" not in stated:  # The compiler was told to write no comments.
            vgprs, agprs = (self._symbol(f"{name}.num_{kind}") for kind in ("vgpr", "agpr"))
            values["scratch"] = self._symbol(f"{name}.private_seg_size")
            if self._processor and vgprs is not None and agprs is not None:
                values["vgprs"] = _total_vgprs(self._processor, agprs, vgprs)
                values["agprs"] = agprs if agprs or self._processor.unified else None
        return {metric: value for metric, value in values.items() if value is not None}

    def occupancy(self, name: str, fields: _Fields) -> dict[str, float]:
        settings = self._descriptors.get(name, {})
        reserved = self._evaluate(settings.get("next_free_vgpr", ""))
        wgp_mode = self._evaluate(settings.get("workgroup_processor_mode", ""))
        if not self._processor or reserved is None:
            return {}
        if wgp_mode is None and self._processor.has_wgp:
            return {}
        return _occupancy(self._processor, fields, reserved, bool(wgp_mode))

    def _symbol(self, name: str, depth: int = 0) -> int | None:
        if name not in self._values:
            self._values[name] = None  # A definition that leads back to itself has no value.
            self._values[name] = self._evaluate(self._definitions.get(name, ""), depth)
        return self._values[name]

    def _evaluate(self, expression: str, depth: int = 0) -> int | None:
        tokens = ["", *reversed(_TOKEN.findall(expression))]
        try:
            value = self._sum(tokens, depth)
        except _UnknownError:
            return None
        return value if tokens[-1] in ("", ";", "//") and 0 <= value < 1 << 63 else None

    def _sum(self, tokens: list[str], depth: int) -> int:
        """Take one expression from the end of ``tokens``, which are in reverse order."""
        total = self._term(tokens, depth + 1)
        while tokens[-1] in ("+", "-"):
            sign = 1 if tokens.pop() == "+" else -1
            total += sign * self._term(tokens, depth + 1)
        return total

    def _term(self, tokens: list[str], depth: int) -> int:
        if depth > _DEEPEST_EXPRESSION or not tokens[-1]:
            raise _UnknownError
        function = "" if tokens[-1] == "(" else tokens.pop()
        if _NUMBER.fullmatch(function):
            return int(function, 0)
        if tokens[-1] != "(":
            if (value := self._symbol(_unquoted(function), depth)) is None:
                raise _UnknownError
            return value
        arguments: list[int] = []
        while tokens[-1] == ("," if arguments else "("):
            tokens.pop()
            arguments.append(self._sum(tokens, depth))
        if tokens[-1] != ")":
            raise _UnknownError
        tokens.pop()
        return self._call(function, arguments)

    def _call(self, function: str, arguments: list[int]) -> int:
        processor = self._processor
        match function, arguments:
            case "", [value]:
                return value
            case "max", _:
                return max(arguments)
            case "or", _ if set(arguments) <= {0, 1}:
                return max(arguments)
            case "totalnumvgprs", [agprs, vgprs] if processor:
                return _total_vgprs(processor, agprs, vgprs)
            case "extrasgprs", [vcc, flat_scratch, xnack] if processor:
                return _extra_sgprs(processor, vcc, flat_scratch, xnack)
            case "occupancy", [waves, granule, file, _, limit, sgprs, vgprs] if (
                processor and granule > 0
            ):
                fitting = waves_by_registers(processor.generation, file, granule, sgprs, vgprs)
                return min(waves, limit, fitting)
        raise _UnknownError


def _total_vgprs(processor: Processor, agprs: int, vgprs: int) -> int:
    return vgprs + -vgprs % 4 + agprs if processor.unified and agprs else max(vgprs, agprs)


def _extra_sgprs(processor: Processor, vcc: int, flat_scratch: int, xnack: int) -> int:
    """How many SGPRs the special registers take, above those that the code numbers."""
    if processor.generation < 10:
        if flat_scratch or processor.always_flat_scratch:
            return 6 if processor.generation >= 8 else 4
        if xnack and processor.generation >= 8:
            return 4
    return 2 if vcc else 0


def _yaml_kernels(metadata: str) -> dict[str, _Fields]:
    """Read the kernels' numbers, lists of numbers and symbols from YAML in block style."""
    entries: list[_Fields] = []
    listing_kernels, column = False, 0
    last: object = None
    for line in metadata.split("\n"):
        found = _YAML_LINE.match(line)
        assert found
        lead, key, value = found.groups()
        if key and not key.startswith("."):
            listing_kernels, column = key == _KERNELS, 0
        elif listing_kernels and key:
            if "-" in lead and column in (0, len(lead)):
                column = len(lead)
                entries.append({})
            if len(lead) == column and entries:
                last = entries[-1][key] = _yaml_value(value)
        elif listing_kernels and "-" in lead and isinstance(last, list):
            last.append(_yaml_value(value))
    symbols = ((entry.get(".symbol"), entry) for entry in entries)
    return {s.removesuffix(".kd"): entry for s, entry in symbols if isinstance(s, str)}


def _yaml_value(value: str) -> object:
    """A number, a string or a list. An empty value starts a list whose items follow it."""
    if (value := value.strip()).startswith("'"):
        return value[1:-1].replace("''", "'")
    if value.startswith('"'):
        return _unquoted(value)
    value = value.partition(" #")[0].rstrip()
    if value.startswith("["):
        words = map(str.strip, value[1:-1].split(","))
        return [int(word, 0) if _NUMBER.fullmatch(word) else word for word in words]
    return int(value, 0) if _NUMBER.fullmatch(value) else value or []


def _unquoted(name: str) -> str:
    if not name.startswith('"'):
        return name
    return _ESCAPE.sub(_unescaped, name[1:-1])


def _unescaped(found: re.Match[str]) -> str:
    escape = found[1]
    if len(escape) == 1:
        return {"n": "\n", "t": "\t"}.get(escape, escape)
    code = int(escape[1:], 16)
    return chr(code) if code < 0x80 else found[0]
