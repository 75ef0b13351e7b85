"""Whether a loader can look the dynamic symbols and their versions up."""

from collections.abc import Iterator

from elftools.elf.constants import SHN_INDICES

from stackqual.gates.checks.elf_dynamic import Dynamic
from stackqual.gates.checks.elf_image import Symbol, printable

_STT_FUNC, _STT_GNU_IFUNC = 2, 10


def symbol_defects(dynamic: Dynamic) -> Iterator[str]:
    for symbol in dynamic.symbols or ():
        if symbol.name >= max(len(dynamic.strings), 1):
            yield "has a symbol whose name is outside the string table"
        elif (
            symbol.info & 0xF in (_STT_FUNC, _STT_GNU_IFUNC)
            and 0 < symbol.section < SHN_INDICES.SHN_LORESERVE
            and symbol.size
            and not dynamic.is_function(symbol.value)
        ):
            yield f"has a function outside the code: {printable(dynamic.string(symbol.name))}"
    if _exports(dynamic) and dynamic.get("DT_HASH") is dynamic.get("DT_GNU_HASH") is None:
        yield "has no hash table, so no symbol can be found"


def _exports(dynamic: Dynamic) -> list[tuple[int, Symbol]]:
    numbered = enumerate(dynamic.symbols or ())
    return [(number, symbol) for number, symbol in numbered if symbol.section and symbol.info >> 4]


def gnu_hash_defects(dynamic: Dynamic) -> Iterator[str]:
    if (at := dynamic.get("DT_GNU_HASH")) is None:
        return
    count, first, filters, shift = dynamic.record(at, "4I")
    if filters.bit_count() != 1:
        yield "has a DT_GNU_HASH whose filter is not a power of two in size"
        return
    bits, exports = dynamic.image.bits, _exports(dynamic)
    bloom = dynamic.words(at + 16, filters, dynamic.word)
    buckets = dynamic.words(at := at + 16 + filters * bits // 8, count, "I")
    end = exports[-1][0] + 1 if exports else 0
    chain = dynamic.words(at + 4 * count, max(0, end - first), "I")
    if dynamic.symbols and any(one and not first <= one < len(dynamic.symbols) for one in buckets):
        yield "has a DT_GNU_HASH that leads outside the symbols"
    starts = [first]
    for number, entry in enumerate(chain, first):
        starts.append(number + 1 if entry & 1 else starts[-1])
    for number, symbol in exports:
        hashed = _gnu_hash(name := dynamic.string(symbol.name))
        mask = 1 << hashed % bits | 1 << (hashed >> shift) % bits
        if not (
            count
            and number >= first
            and bloom[hashed // bits % filters] & mask == mask
            and starts[number - first] <= buckets[hashed % count] <= number
            and chain[number - first] | 1 == hashed | 1
        ):
            yield f"has a symbol that DT_GNU_HASH does not find: {printable(name)}"


def hash_defects(dynamic: Dynamic) -> Iterator[str]:
    if (at := dynamic.get("DT_HASH")) is None:
        return
    count, length = dynamic.record(at, 2 * dynamic.hash_word)
    table = dynamic.words(at, 2 + count + length, dynamic.hash_word)
    bucket_of: dict[int, int] = {}
    for bucket, number in enumerate(table[2 : 2 + count]):
        while number:
            if number >= length or number in bucket_of:
                yield "has a DT_HASH with a chain that does not end"
                return
            bucket_of[number] = bucket
            number = table[2 + count + number]
    for number, symbol in _exports(dynamic):
        name = dynamic.string(symbol.name)
        if not count or bucket_of.get(number) != _hash(name) % count:
            yield f"has a symbol that DT_HASH does not find: {printable(name)}"


def version_defects(dynamic: Dynamic) -> Iterator[str]:
    """The tables are linked lists, in which each entry gives the distance to the next."""
    versions: list[tuple[int, int, int]] = []
    libraries = set(map(dynamic.string, dynamic.all("DT_NEEDED")))
    needs = list(_linked(dynamic, dynamic.get("DT_VERNEED"), "HHIII"))
    for at, (_, _, file, first, _) in needs:
        if (library := dynamic.string(file)) not in libraries:
            yield f"needs versions of a library that no DT_NEEDED names: {printable(library)}"
        for _, (hashed, _, index, name, _) in _linked(dynamic, at + first, "IHHII"):
            versions.append((index, name, hashed))
    definitions = list(_linked(dynamic, dynamic.get("DT_VERDEF"), "HHHHIII"))
    for at, (_, _, index, _, hashed, first, _) in definitions:
        versions.append((index, dynamic.record(at + first, "I")[0], hashed))
    for tag, entries in (("DT_VERNEEDNUM", needs), ("DT_VERDEFNUM", definitions)):
        if dynamic.get(tag) not in (None, len(entries)):
            yield f"has a {tag} that is not the length of its table"
        if any(fields[0] != 1 for _, fields in entries):
            yield "has a version table of an unknown revision"
    for index, name, hashed in versions:
        # The first definition is the file's own name, which nothing looks up.
        if index != 1 and _hash(version := dynamic.string(name)) != hashed:
            yield f"has a version whose name does not match its hash: {printable(version)}"
    if (at_versions := dynamic.get("DT_VERSYM")) is None:
        if needs:
            yield "has a DT_VERNEED but no DT_VERSYM"
    elif symbols := dynamic.symbols:
        known = {0, 1, *(index & 0x7FFF for index, _, _ in versions)}
        for symbol, index in zip(
            symbols, dynamic.words(at_versions, len(symbols), "H"), strict=True
        ):
            if index & 0x7FFF not in known:
                label = printable(dynamic.string(symbol.name))
                yield f"has a symbol of an unknown version: {label}"


def _linked(dynamic: Dynamic, at: int | None, layout: str) -> Iterator[tuple[int, tuple[int, ...]]]:
    while at is not None:
        yield at, (fields := dynamic.record(at, layout))
        at = at + fields[-1] if fields[-1] else None


def _gnu_hash(name: bytes) -> int:
    hashed = 5381
    for byte in name:
        hashed = (hashed * 33 + byte) & 0xFFFFFFFF
    return hashed


def _hash(name: bytes) -> int:
    hashed = 0
    for byte in name:
        hashed = (hashed << 4) + byte
        hashed = (hashed ^ hashed >> 24 & 0xF0) & 0x0FFFFFFF
    return hashed
