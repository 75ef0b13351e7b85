"""Reads a compiler's assembly text as functions, data and metadata."""

import re
from collections import defaultdict
from operator import attrgetter

from stackqual.gates.changes.programs import Language, Part, PartKind, Program
from stackqual.gates.changes.readers.kernel_settings import drop_repeated_figures
from stackqual.gates.changes.readers.statements import (
    LONGEST_CONSTANT,
    ContentNames,
    abbreviated,
    as_body,
    as_name,
    check_growth,
    digest,
    line_offsets,
    renamed,
    tidied,
    unmasked,
    with_joined_prefixes,
    with_masked_strings,
    with_unique_names,
)
from stackqual.gates.formats.amdgpu import assembly_figures

_SYMBOL = rb'(?:[\w.$@?\x80-\xff]++|"(?:[^"\\\n]++|\\.)*+")'
_HASH_COMMENT = re.compile(rb"#.*")
_SLASH_COMMENT = re.compile(rb"//.*")
_SEMICOLON_COMMENT = re.compile(rb";.*")
_HASH_LINE = re.compile(rb"\n[ \t]*+#.*")
_COMMENTS: dict[Language, tuple[re.Pattern[bytes], ...]] = {
    "x86-64": (_HASH_COMMENT, _SLASH_COMMENT),
    "aarch64": (_SLASH_COMMENT, _HASH_LINE),
    "amdgpu": (_SEMICOLON_COMMENT, _SLASH_COMMENT, _HASH_LINE),
    # On some targets "#" starts an immediate and "@" a relocation, but then no space follows.
    "other-code": (re.compile(rb"[#@](?:[# \t].*|(?=\n))"), _HASH_LINE, _SLASH_COMMENT),
}
_BLOCK_COMMENT = re.compile(rb"/\*.*?(?:\*/|\Z)", re.DOTALL)
_APPLE = re.compile(rb"\n[ \t]*+\.(?:section[ \t]++__TEXT|build_version|subsections_via)")
_APPLE_LOCAL = re.compile(rb"[Ll](?<![\w.$@].)(?=BB\d|CPI|JTI|tmp\d|loh\d|func_|exception|_)")
_GCC_CONSTANTS = b"CSWTCH.", b"__func__.", b"__FUNCTION__.", b"__PRETTY_FUNCTION__."
_LABEL_AND_MORE = re.compile(rb"(\n%b:)(?=[^\n:])" % _SYMBOL)
_ASSIGNMENT = re.compile(rb"\n(%b) ?= ?" % _SYMBOL)
_WITHOUT_EFFECT = re.compile(
    rb"\n\.(?:cfi_|loc |file \d|size |loh |cv_|addrsig|(?:end_)?data_region|intel_syntax"
    rb"|def |scl |type \d|endef|seh_"
    rb"|fill \d++, 4, (?:3212836864|3214868480)\b).*"  # AMDGPU's padding after the last function
)
_ALIGNMENT = re.compile(rb"\n\.(?:p2|b)?align[wl]? .*")
_SYMBOL_DIRECTIVE = re.compile(
    rb"\n\.(globa?l|local|weak\w*+|hidden|protected|internal|private_extern|type) (%b)(?!, [^@%%])"
    rb"(?:, .(\w++))?(?![^\n])" % _SYMBOL
)
_SECTION = re.compile(rb"\n\.(text|data|bss|(?:push|pop)?section|previous)(?![^ \n]) ?(.*)")
_CODE_SECTION = re.compile(rb'"?\.(?:text|init|fini)\b|.*pure_instructions|[^,]*+, "\w*x')
_PLAIN_TEXT_SECTION = re.compile(rb"\.text\b|__TEXT, __text")
_DEBUG_SECTION = re.compile(rb"\.z?debug|__DWARF")
_COMMON = re.compile(rb"\n\.(l?comm |zerofill \w++, \w++, )(%b), (.*)" % _SYMBOL)
_SET = re.compile(rb"\n\.(?:set|equ) (%b), (.*)" % _SYMBOL)
_NOTE = re.compile(
    rb"\n\.(?:file|ident|arch|cpu|attribute|build_version|amdgcn_target|amdhsa_code_object_version"
    rb"|subsections_via_symbols|symver|weakref)\b.*"
)
_LABEL = re.compile(rb"\n(%b):" % _SYMBOL)
_INSTRUCTION = re.compile(rb"\n[A-Za-z{]")
_NAMED_LABEL = re.compile(rb"\n(?!\.L|\d)(%b):" % _SYMBOL)
_WRITTEN_LABEL = re.compile(rb"\n[ \t]*+(?!\.L)(%b):" % _SYMBOL)
_LOCAL = re.compile(rb"(\.L(?<![\w.]\.L)[\w.$]++)")
_LOCAL_USE = re.compile(rb"\.L(?<![\w.\n]\.L)[\w.$]++")
_LOCAL_LABEL = re.compile(rb"\n(\.L[\w.$]++):")
_TABLE_NUMBER = re.compile(rb"(\.L[A-Za-z_]{4,}+|GCC_except_table)\d++")
_UNUSED = b"\0"
_UNUSED_LINE = b"\n\0:"
_AMDGPU_METADATA = re.compile(
    rb"\n[ \t]*+\.amdgpu_(?:pal_)?metadata\b(.*(?:\n(?![ \t]*+\.end_amdgpu_).*)*+)(?:\n.*)?"
)
_KERNEL_ENTRY = re.compile(rb"(\n  - \..*(?:\n    .*)*+)")
_KERNEL_NAME = re.compile(rb"\n    \.symbol: ++'?(.*)\.kd")
_DESCRIPTOR = re.compile(rb"\n\.amdhsa_kernel (.*)((?:\n\.amdhsa_.*)*+)(?:\n\.end_amdhsa_kernel)?")


def read_assembly(content: bytes, language: Language) -> Program:
    parts = _Assembly(content, language).parts()
    if language == "amdgpu":
        figures = assembly_figures(content)
        for part in parts:
            if part.kind == "function":
                part.figures.update(figures.get(part.name, ()))
        drop_repeated_figures(parts)
    return Program(language, parts)


class _Assembly:
    """One text, taken apart in steps. Each step removes the statements that it understands."""

    def __init__(self, content: bytes, language: Language) -> None:
        self.content, self.language = content, language
        self.metadata: dict[bytes, list[bytes]] = defaultdict(list)
        self.bindings: dict[bytes, list[bytes]] = defaultdict(list)
        """The directives that say who can see each symbol, without the symbol's name."""
        self.typed: set[bytes] = set()
        self.functions: list[tuple[bytes, bytes]] = []
        self.variables: list[tuple[bytes, bytes]] = []
        self.constants: dict[bytes, bytes] = {}
        """The data that has only a local label: strings, constant pools and jump tables."""
        self.exception_tables: list[bytes] = []
        self.debug_info: list[bytes] = []

    def parts(self) -> list[Part]:
        text = self._take_symbols(self._statements())
        for section, statements in _sections(text).items():
            self._take_section(section, statements)
        self._rename_local_labels()

        offsets = line_offsets(_WRITTEN_LABEL, self.content)
        end = len(self.content)

        def part(symbol: bytes, kind: PartKind, statements: bytes, missing: int) -> Part:
            body = as_body(b"".join(sorted(self.bindings.pop(symbol, ()))) + statements)
            return Part(as_name(symbol), kind, body, {}, offsets.get(unmasked(symbol), missing))

        parts: list[Part] = []
        for symbol, statements in self.functions:
            parts.append(part(symbol, "function", statements, parts[-1].offset if parts else 0))
            parts[-1].figures = self._figures(statements)
        parts += [part(symbol, "data", statements, end) for symbol, statements in self.variables]
        for symbol, directives in sorted(self.bindings.items()):
            if not symbol.startswith(b".L"):
                self.metadata[b"directives"] += [b"%b %b" % (d, symbol) for d in directives]
        if self.debug_info:
            self.metadata[b"debug info"] = [b"\ndigest " + digest(b"".join(self.debug_info))]
        for name, blocks in self.metadata.items():
            if body := as_body(b"".join(blocks)):
                parts.append(Part(as_name(name), "metadata", body, {}, end))
        parts.sort(key=attrgetter("offset"))
        return with_unique_names(parts)

    def _statements(self) -> bytes:
        text = with_masked_strings(self.content)
        if self.language == "amdgpu":
            text = _AMDGPU_METADATA.sub(self._take_amdgpu_metadata, text)
        apple = _APPLE.search(text, 0, 4096)
        if apple and self.language == "aarch64":
            text = _SEMICOLON_COMMENT.sub(b"", text)
        for comment in _COMMENTS[self.language]:
            text = comment.sub(b"", text)
        text = tidied(_BLOCK_COMMENT.sub(b" ", text).replace(b";", b"\n"))
        text, split = _LABEL_AND_MORE.subn(_on_its_own_line, text)
        if split:
            text = text.replace(b"\n ", b"\n")
        if b"=" in text:
            text = _ASSIGNMENT.sub(rb"\n.set \1, ", text)
        if self.language == "x86-64":
            text = with_joined_prefixes(text)
        text = _WITHOUT_EFFECT.sub(b"", text)
        if apple:
            return _APPLE_LOCAL.sub(b".L", text)
        for numbered in _GCC_CONSTANTS:
            text = text.replace(numbered, b".L" + numbered)
        return text

    def _take_amdgpu_metadata(self, block: re.Match[bytes]) -> bytes:
        """Give each kernel its own entry of the YAML document, whose indentation must stay."""
        for piece in _KERNEL_ENTRY.split(block[1].rstrip()):
            name = _KERNEL_NAME.search(piece)
            self.metadata[name[1] if name else b"code object"].append(piece)
        return b""

    def _take_symbols(self, text: bytes) -> bytes:
        """Take the directives that mean the same wherever they stand."""
        pieces = _SYMBOL_DIRECTIVE.split(text)
        for directive, symbol, kind in zip(pieces[1::4], pieces[2::4], pieces[3::4], strict=True):
            if directive == b"type":
                self.typed.add(symbol)
            if kind not in (b"function", b"object"):
                self.bindings[symbol].append(b"\n." + (kind or directive))
        text = b"".join(pieces[::4])
        if notes := _NOTE.findall(text):
            self.metadata[b"directives"] += notes
            text = _NOTE.sub(b"", text)
        if self.language == "amdgpu":
            text = _DESCRIPTOR.sub(self._take_descriptor, text)
        return _SET.sub(self._take_assignment, _COMMON.sub(self._take_common, text))

    def _take_descriptor(self, found: re.Match[bytes]) -> bytes:
        self.metadata[found[1]].append(found[2])
        return b""

    def _take_common(self, found: re.Match[bytes]) -> bytes:
        self.variables.append((found[2], b"\n." + found[1] + found[3]))
        return b""

    def _take_assignment(self, found: re.Match[bytes]) -> bytes:
        symbol, value = found.groups()
        owner, _, resource = symbol.removeprefix(b".L").rpartition(b".")
        if self.language == "amdgpu" and owner:
            self.metadata[owner].append(b"\n.set %b, %b" % (resource, value))
        elif symbol.startswith(b".LC") and value.startswith(b".LC"):
            self.constants[symbol] = b"\n" + value  # GCC lets constants share their bytes.
        elif symbol in self.bindings or symbol in self.typed:
            self.variables.append((symbol, b"\n.set " + value))
        else:
            return found[0]  # Its value may depend on where it stands.
        return b""

    def _take_section(self, section: bytes, statements: bytes) -> None:
        if _CODE_SECTION.match(section):
            self._take_code(section, _ALIGNMENT.sub(b"", statements))
        elif _DEBUG_SECTION.match(section):
            self.debug_info.append(statements)
        elif b"gcc_except_tab" in section:
            self.exception_tables.append(_ALIGNMENT.sub(b"", statements))
        else:
            self._take_data(section, statements)

    def _take_code(self, section: bytes, statements: bytes) -> None:
        placement = b"" if _PLAIN_TEXT_SECTION.match(section) else b"\n.section " + section[:200]
        start, *pieces = _NAMED_LABEL.split(statements)
        blocks = []
        if _INSTRUCTION.search(start):
            blocks.append((_section_name(section), [start]))
        elif start:
            self.metadata[b"directives"].append(_LABEL.sub(b"", start))
            start = b"".join([b"\n%b:" % label for label in _LABEL.findall(start)])
        for symbol, block in zip(pieces[::2], pieces[1::2], strict=True):
            # Where functions are declared, any other label comes from inline assembly.
            if blocks and self.typed and symbol not in self.typed and symbol not in self.bindings:
                blocks[-1][1].append(b"\n%b:%b" % (symbol, block))
            else:
                blocks.append((symbol, [placement, block if blocks else start + block]))
        self.functions += [(symbol, b"".join(block)) for symbol, block in blocks]

    def _take_data(self, section: bytes, statements: bytes) -> None:
        pieces = _LABEL.split(statements)
        name = _section_name(section)
        writable = name.startswith((b".data", b".bss", b".tdata", b".tbss", b"__DATA"))
        writable &= not name.startswith(b".data.rel.ro")
        alignment = b""
        for symbol, block in zip([name, *pieces[1::2]], pieces[::2], strict=True):
            # An alignment at the end of a block belongs to the next label.
            last = max(block.rfind(b"\n"), 0)
            following = block[last:] if _ALIGNMENT.match(block, last) else b""
            data = block.removesuffix(following)
            if symbol is name:
                if _ALIGNMENT.sub(b"", data) or b"GNU" in name:
                    self.variables.append((name, b"\n.section " + section + data))
            elif symbol.startswith(b".L") and data and not writable:
                self.constants[symbol] = _ALIGNMENT.sub(b"", data)
            else:
                placement = name[:200].removesuffix(b"." + symbol)
                self.variables.append((symbol, b"\n.section " + placement + alignment + data))
            alignment = following

    def _rename_local_labels(self) -> None:
        """Number the labels in each function from 1, and name each constant by its content."""
        code = b"".join([statements for _, statements in self.functions])
        if b".L" not in code and not self.constants and not self.exception_tables:
            return
        data = [statements for _, statements in self.variables]
        used = set(_LOCAL_USE.findall(b"".join([code, *data, *self.constants.values()])))
        tables = b"".join(self.exception_tables)
        in_tables = set(_LOCAL_USE.findall(tables))

        names: dict[bytes, bytes] = {}
        own_names: list[dict[bytes, bytes]] = []
        for symbol, statements in self.functions:
            labels = _LOCAL_LABEL.findall(statements)
            own = dict.fromkeys(labels, _UNUSED)
            targets = [label for label in labels if label in used]
            own.update({label: b".L%d" % n for n, label in enumerate(targets, 1)})
            if in_tables:
                bounds = [label for label in labels if label in in_tables and label not in used]
                own.update({label: b".Leh%d" % n for n, label in enumerate(bounds, 1)})
                names.update({label: own[label] for label in bounds})
            names.update({label: symbol[:200] + own[label] for label in targets})
            own_names.append(own)

        self._append_jump_tables(own_names, names)
        constants = ContentNames(self.constants, _LOCAL, _spelt_constant, names)
        for label in self.constants:
            constants.add(label)
        grown = 0
        for at, ((symbol, statements), own) in enumerate(
            zip(self.functions, own_names, strict=True)
        ):
            pieces = _LOCAL.split(statements)
            found = pieces[1::2]
            pieces[1::2] = found = list(map(own.get, found, map(names.get, found, found)))
            check_growth(grown := grown + sum(map(len, found)))
            self.functions[at] = symbol, b"".join(pieces).replace(_UNUSED_LINE, b"")
        self.variables = [(s, renamed(_LOCAL, data, names)) for s, data in self.variables]
        if tables:
            tables = _TABLE_NUMBER.sub(_without_number, renamed(_LOCAL, tables, names))
            self.variables.append((b"exception tables", tables))
        if listed := {
            b"\n%b:%b" % (names[label], content)
            for label, content in constants.contents.items()
            if label not in used or len(_values(content)) > LONGEST_CONSTANT
        }:
            self.variables.append((b"constants", b"".join(sorted(listed))))

    def _append_jump_tables(
        self, own_names: list[dict[bytes, bytes]], names: dict[bytes, bytes]
    ) -> None:
        """Move each table of code labels to the end of the function that uses it."""
        tables = {
            label
            for label, content in self.constants.items()
            if not names.keys().isdisjoint(_LOCAL_USE.findall(content))
        }
        for at, (symbol, statements) in enumerate(self.functions if tables else ()):
            mine = [label for label in _LOCAL_USE.findall(statements) if label in tables]
            blocks = [statements]
            for number, label in enumerate(dict.fromkeys(mine), 1):
                tables.remove(label)
                own_names[at][label] = b".Ltable%d" % number
                names[label] = symbol[:200] + own_names[at][label]
                blocks.append(b"\n%b:%b" % (label, self.constants.pop(label)))
            self.functions[at] = symbol, b"".join(blocks)

    def _figures(self, statements: bytes) -> dict[str, float]:
        labels = statements.count(b":\n") + statements.endswith(b":")
        directives = statements.count(b"\n.") - statements.count(b"\n.L")
        count = statements.count(b"\n") - labels - directives + statements.count(b"\n.inst ")
        if self.language == "aarch64":
            return {"instructions": count, "code_size": 4 * count}
        return {"instructions": count}


def _sections(text: bytes) -> dict[bytes, bytes]:
    """Gather the statements of each section, under the directive that first named it."""
    start, *pieces = _SECTION.split(text)
    first = {b".text": b".text"}
    blocks: dict[bytes, list[bytes]] = defaultdict(list, {b".text": [start]})
    current = previous = b".text"
    stack: list[bytes] = []
    for directive, operands, block in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        if directive == b"previous":
            current, previous = previous, current
        elif directive == b"popsection":
            current = stack.pop() if stack else current
        else:
            if directive == b"pushsection":
                stack.append(current)
            section = operands if directive.endswith(b"section") else b"." + directive
            current, previous = first.setdefault(_section_name(section), section), current
        blocks[current].append(block)
    return {section: b"".join(statements) for section, statements in blocks.items()}


def _section_name(section: bytes) -> bytes:
    """The name without the flags. On Apple's systems it has two parts."""
    return b",".join(section.split(b",", 2)[: 1 + section.startswith(b"__")])


def _values(content: bytes) -> bytes:
    """Data directives on one line, as in ``long 0 1074397184`` or ``"text"``."""
    directive = content[: content.find(b" ") + 1]
    if directive.startswith(b"\n."):
        values = content[len(directive) :].replace(directive, b" ")
        content = values if directive in (b"\n.string ", b"\n.asciz ") else directive + values
    return content.replace(b"\n.", b" ").replace(b",", b"").strip()


def _spelt_constant(content: bytes) -> bytes:
    return b"<%b>" % abbreviated(_values(content))


def _on_its_own_line(label: re.Match[bytes]) -> bytes:
    return label[1] + b"\n"


def _without_number(label: re.Match[bytes]) -> bytes:
    return label[1]
