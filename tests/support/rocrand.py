"""Real AMDGPU code objects: those bundled in Debian's librocrand1."""

import subprocess
import tempfile
from pathlib import Path

from tests.support.programs import llvm, missing


def library():
    found = sorted(Path("/usr/lib").glob("*/librocrand.so.1"))
    return found[0] if found else missing("librocrand", "apt-get install librocrand1")


def code_objects(folder):
    """Put the seven objects in `folder`, as gfx803.hsaco, gfx90a-xnack+.hsaco and so on."""
    source, objdump = library(), llvm("llvm-objdump")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        # The bundles are written beside the file that is named.
        link = Path(scratch, "lib")
        link.symlink_to(source)
        subprocess.run(
            [objdump, "--offloading", "lib"], cwd=scratch, check=True, capture_output=True
        )
        objects = [
            bundle.replace(folder / f"{bundle.name.partition('--')[2].replace(':', '-')}.hsaco")
            for bundle in Path(scratch).glob("*-amdhsa--*")
        ]
    assert objects, f"{source} holds no AMDGPU code objects"
    return sorted(objects)
