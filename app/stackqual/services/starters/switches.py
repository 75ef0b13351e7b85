"""Which of a project's build options switch its ordinary tests on."""

import re

_TESTS = r"(?:unit_?)?test(?:s|ing|_?suite)?"
_ON = re.compile(rf"(?:\w+_)?(?:build|enable|with|include|compile)_?{_TESTS}")
_OFF = re.compile(rf"(?:\w+_)?(?:no|skip|disable|without)_(?:build_)?{_TESTS}")
_BARE = re.compile(rf"(?:(\w+?)_)??{_TESTS}")


def wanted_value(option: str, project: str = "") -> bool | None:
    """None for any other option, such as FUZZ_TESTS or INSTALL_TESTS, which is left alone."""
    name = option.lower().replace("-", "_")
    if _OFF.fullmatch(name):
        return False
    if _ON.fullmatch(name):
        return True
    bare = _BARE.fullmatch(name)
    return True if bare and _letters(bare[1] or "") in _letters(project) else None


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
