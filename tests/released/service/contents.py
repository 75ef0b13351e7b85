"""Everything that an unpacked archive holds, with nothing left compressed."""

import gzip
import sqlite3
import subprocess
import zlib
from contextlib import closing


def contents(folder):
    """Each part's name and bytes. The dumps hold the same rows as the SQLite file."""
    for path in filter(lambda path: path.is_file(), sorted(folder.rglob("*"))):
        is_packed = path.suffix in (".pack", ".idx") or "objects" in path.parts
        if not is_packed:
            data = path.read_bytes()
            yield path, gzip.decompress(data) if path.suffix == ".gz" else data
    for mirror in folder.glob("home/mirrors/*/*.git"):
        every = ["git", "--git-dir", mirror, "cat-file", "--batch-all-objects", "--batch"]
        yield mirror, subprocess.check_output(every)
    database = f"file:{folder}/home/stackqual.db?immutable=1"
    with closing(sqlite3.connect(database, uri=True)) as opened:
        for (sheet,) in opened.execute("SELECT sheet FROM reference_sheets"):
            yield "a reference's sheet", zlib.decompress(sheet)
