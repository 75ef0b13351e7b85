"""Times the Diff page on 3,000 changed files and a 100 MB one: python -m benchmarks.diffs"""

import os
import tempfile
import time
from pathlib import Path

from stackqual.web.app import create_app
from tests.support.desk import Desk
from tests.support.project import NAME, Project
from tests.web.site import serving

FILES, HUGE_LINES = 3000, 2_000_000
PAGES = {
    "first page": "",
    "last page": "page=61",
    "between revisions": "since=1",
    "a line of a small file": "file=src/29/2999.py&line=90",
    "a line of the 100 MB file": "file=huge.txt&line=1900000",
}


def sources(version: int) -> dict[str, str]:
    body = "".join(f"def f{n}(x):\n    return x + {n}  # more\n" for n in range(50))
    return {
        f"src/{n // 100:02}/{n:04}.py": f"{body}NAME = 'file {n}, version {version}'\n{body}"
        for n in range(FILES)
    }


def cpu() -> float:
    return sum(os.times()[:4])


def main(folder: Path) -> None:
    project = Project(folder)
    project.git("config", "core.compression", "1")
    huge = b"".join(b"%09d %s\n" % (n, b"x" * 39) for n in range(HUGE_LINES))
    project.start(**sources(0), **{"huge.txt": huge})
    desk = Desk(project)
    changed = {"huge.txt": huge.replace(b"00000 x", b"00000 y")}
    for version in (1, 2):
        project.pull(1, sources(version) | changed)
        desk.announce(1)
        desk.stack(1)
    with desk.context, serving(create_app(desk.context)) as client:
        for name, query in PAGES.items():
            for turn in ("first", "again"):
                began, used = time.perf_counter(), cpu()
                page = client.get(f"/{NAME}/pull/1/diff?{query}").raise_for_status()
                wall, size = time.perf_counter() - began, len(page.content) // 1000
                print(f"{name}, {turn}: {wall:.2f} s, {cpu() - used:.2f} s of CPU, {size} kB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
