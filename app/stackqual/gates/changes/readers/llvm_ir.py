"""Reads LLVM IR as functions, global variables and metadata."""

import re
from operator import attrgetter

from stackqual.gates.changes.programs import Part, Program
from stackqual.gates.changes.readers.statements import (
    LONGEST_CONSTANT,
    ContentNames,
    abbreviated,
    as_body,
    as_name,
    digest,
    line_offsets,
    renamed,
    tidied,
    unmasked,
    with_masked_strings,
    with_unique_names,
)

_NAME = rb'(?:[-\w.$]++|"[^"\n]*+")'
_COMMENT = re.compile(rb";.*")
_DEBUG_NODE = re.compile(rb"\n!\d++ = (?:distinct )?!DI.*")
_DEBUG_RECORD = re.compile(
    rb"\n(?:#dbg_|(?:tail )?call void @llvm\.dbg\.|declare void @llvm\.dbg\.).*"
)
_DEBUG_ATTACHMENT = re.compile(rb" !(?:dbg|DIAssignID|heapallocsite) !\d++")
_NODE = re.compile(rb"\n(!\d++) = (?:distinct )?(.*)")
_NODE_USE = re.compile(rb"(!\d++)")
_TITLE = re.compile(rb'"[^"]{0,40}+"')
_GROUP = re.compile(rb"\nattributes (#\d++) = \{ ?(.*)")
_GROUP_USE = re.compile(rb"(#\d++)")
_CONSTANT = re.compile(
    rb"\n(@%b) = private unnamed_addr (?:addrspace\(\d++\) )?constant (.*)" % _NAME
)
_GLOBAL_USE = re.compile(rb"(@%b)" % _NAME)
_GLOBAL = re.compile(rb"\n@(%b) = (.*)" % _NAME)
_TEXT = re.compile(rb'\[\d++ x i8\] c(".*)\\00", align 1')
_FUNCTION = re.compile(
    rb"(\ndefine [^@\n]*+@(%b).*(?:\n(?!\}|define ).*)*+)(?:\n\}(?![^\n]))?" % _NAME
)
_DECLARATION = re.compile(rb"\ndeclare .*")
_WRITTEN = re.compile(rb"\n[ \t]*+(?:define [^@\n]*+)?@(%b)" % _NAME)
_CONTINUATION = re.compile(rb"\n(?=to label |unwind |cleanup\n|catch |filter )")
_SWITCH_CASE = re.compile(rb"\n(?:i\d|\])")
_LONGEST_ATTRIBUTES = 400


def read_ir(content: bytes) -> Program:
    text, debug_info = _without_debug_info(with_masked_strings(content))
    text, groups = _with_attributes(_with_nodes(_CONTINUATION.sub(b" ", text)))
    text, constants = _with_constants(text)
    offsets = line_offsets(_WRITTEN, content)

    parts = []
    pieces = _FUNCTION.split(text)
    for statements, symbol in zip(pieces[1::3], pieces[2::3], strict=True):
        body = as_body(statements)
        count = body.count(b"\n") - 1 - body.count(b":\n") - len(_SWITCH_CASE.findall(body))
        offset = offsets.get(unmasked(symbol), 0)
        parts.append(Part(as_name(symbol), "function", body, {"instructions": count}, offset))
    pieces = _GLOBAL.split(b"".join(pieces[::3]))
    for symbol, value in zip(pieces[1::3], pieces[2::3], strict=True):
        offset = offsets.get(unmasked(symbol), 0)
        parts.append(Part(as_name(symbol), "data", _initializer(value), {}, offset))
    parts.sort(key=attrgetter("offset"))

    rest = b"".join(pieces[::3])
    if constants:
        parts.append(Part("constants", "data", constants, {}, len(content)))
    for name, statements in (
        ("declarations", b"".join(sorted(_DECLARATION.findall(rest)))),
        ("attributes", groups),
        ("module", _DECLARATION.sub(b"", rest)),
        ("debug info", debug_info),
    ):
        if statements:
            parts.append(Part(name, "metadata", as_body(statements), {}, len(content)))
    return Program("llvm-ir", with_unique_names(parts))


def _without_debug_info(text: bytes) -> tuple[bytes, bytes]:
    """The tidied statements, and a digest of the debug info that was taken out."""
    if not (nodes := _DEBUG_NODE.findall(text)):
        return tidied(_COMMENT.sub(b"", text)), b""
    text = _DEBUG_RECORD.sub(b"", tidied(_COMMENT.sub(b"", _DEBUG_NODE.sub(b"", text))))
    text = _DEBUG_ATTACHMENT.sub(b"\0", text).replace(b",\0", b"").replace(b"\0", b"")
    return text, b"\ndigest " + digest(_NODE_USE.sub(b"!", b"".join(nodes)))


def _with_nodes(text: bytes) -> bytes:
    """Replace the number of each metadata node with its content."""
    pieces = _NODE.split(text)
    nodes = dict(zip(pieces[1::3], pieces[2::3], strict=True))
    text = b"".join(pieces[::3])
    # The nodes of the debug info are gone, but a loop's node still refers to them.
    mentioned = _NODE_USE.findall(b" ".join([text, *nodes.values()]))
    names = {node: b"!dbg" for node in mentioned if node not in nodes}
    contents = ContentNames(nodes, _NODE_USE, _spelt_node, names)
    for node in nodes:
        contents.add(node)
    return renamed(_NODE_USE, text, names)


def _spelt_node(content: bytes) -> bytes:
    """A short node is spelt out. A long one, such as a type, gets its first string and a digest."""
    content = content.replace(b", !dbg", b"").replace(b",", b"")
    if len(content) <= LONGEST_CONSTANT:
        return content
    title = _TITLE.search(content)
    return b"!%b~%b" % (title[0] if title else b"", digest(content))


def _with_attributes(text: bytes) -> tuple[bytes, bytes]:
    """Replace the number of each attribute group with its attributes.

    The quoted attributes, such as the target's features, are long and mostly the same in all
    functions. A digest stands for them, and the second result lists them under that digest.
    """
    pieces = _GROUP.split(text)
    names, listed = {}, set()
    for group, written in zip(pieces[1::3], pieces[2::3], strict=True):
        attributes = written.removesuffix(b"}").strip()
        plain = attributes.partition(b'"')[0][:_LONGEST_ATTRIBUTES]
        if len(rest := attributes[len(plain) :]) > LONGEST_CONSTANT:
            name = b"#~" + digest(rest)
            listed.add(b"\n%b:\n%b" % (name, rest.replace(b" ", b"\n")))
            attributes = plain + name
        names[group] = attributes
    return renamed(_GROUP_USE, b"".join(pieces[::3]), names), b"".join(sorted(listed))


def _with_constants(text: bytes) -> tuple[bytes, bytes]:
    """Name each private constant by its content. The second result lists the long or unused."""
    pieces = _CONSTANT.split(text)
    if len(pieces) == 1:
        return text, b""
    constants = dict(zip(pieces[1::3], pieces[2::3], strict=True))
    text = b"".join(pieces[::3])
    names: dict[bytes, bytes] = {}
    contents = ContentNames(
        constants, _GLOBAL_USE, lambda c: b"<%b>" % abbreviated(_value(c)), names
    )
    for symbol in constants:
        contents.add(symbol)
    used = set(_GLOBAL_USE.findall(text))
    listed = {
        unmasked(names[symbol]) + b":\n" + _initializer(content)
        for symbol, content in contents.contents.items()
        if symbol not in used or len(_value(content)) > LONGEST_CONSTANT
    }
    return renamed(_GLOBAL_USE, text, names), b"".join(sorted(listed))


def _value(constant: bytes) -> bytes:
    text = _TEXT.fullmatch(constant)
    return text[1] + b'"' if text else constant.replace(b",", b"")


def _initializer(value: bytes) -> bytes:
    """A long value has a line for each element, so that a diff shows which one changed."""
    return as_body(b"\n" + (value.replace(b", ", b",\n") if len(value) > 200 else value))
