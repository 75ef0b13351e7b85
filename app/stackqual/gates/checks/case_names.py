"""The parts of a test's name that differ from run to run."""

import re

# Only what lies where a 64-bit process has its heap, stack and libraries. A constant such as
# 0xdeadbeef is what tells one case from the next.
_POINTER = re.compile(
    r"(?<![0-9A-Za-z])0x0{0,4}(?![0-9a-f]*?(?:0{7}|f{7}))(?:[5-7][0-9a-f]|aa|ff)[0-9a-f]{10}\b"
    r"|(?<![0-9A-Za-z])0x(?:[5-7][0-9a-f]{2}0{4}|c00|4000)[0-9a-f]{5,7}(?![0-9A-Za-z])"
    r"|(?<= at )0x[0-9a-fA-F]{6,16}\b"
)
_OBJECT = re.compile(r"(?<=-byte object <)[0-9A-F .-]+(?=>)")
_HASH = re.compile(r"((?:\b[A-Z][\w$]{0,200}|;)@)[0-9a-f]{5,8}\b(?![.-]\w)")
# A program that is not position-independent has short addresses, so these go by their place.
_OF_GOOGLETEST = re.compile(r"^(\w+/\w+\.\w+/\(?)0x[0-9a-f]{5,7}[08]\b")


def without_addresses(name: str) -> str:
    if "0x" in name:
        name = _OF_GOOGLETEST.sub(r"\g<1>0x…", _POINTER.sub("0x…", name))
    if "@" in name:
        name = _HASH.sub(r"\1…", name)
    return _OBJECT.sub("…", name) if "-byte object" in name else name
