import hashlib

import pytest

from stackqual.gates.files import portable_digest, read_ends, same_bytes


@pytest.mark.parametrize("before", [0, (1 << 20) - 9, (1 << 20) - 4, 1 << 20])
def test_a_folders_path_is_found_wherever_it_falls_between_chunks(tmp_path, before):
    (file := tmp_path / "file").write_bytes(b"x" * before + b"/some/tree/tool")
    expected = hashlib.sha256(b"x" * before + b"{tree}/tool").hexdigest()
    assert portable_digest(file, {"tree": "/some/tree"}) == expected


@pytest.mark.parametrize("size", [0, 5, 1 << 16, 200_000])
@pytest.mark.parametrize("tails", [(b"", b""), (b"a", b"b"), (b"a", b""), (b"", b"a")])
def test_files_are_compared_to_their_last_byte(tmp_path, size, tails):
    for name, tail in zip("ab", tails, strict=True):
        (tmp_path / name).write_bytes(b"x" * size + tail)
    assert same_bytes(tmp_path / "a", tmp_path / "b") == (tails[0] == tails[1])


def test_a_long_log_keeps_both_its_ends(tmp_path):
    (file := tmp_path / "log").write_bytes(b"first" + b"." * 1000 + b"final")
    assert read_ends(file, 10) == b"first\n[1,000 bytes left out]\nfinal"
