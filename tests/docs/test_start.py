"""The walk-through, pasted into a shell from its first block to its last."""

import re
import shlex
import subprocess
import sys

from tests.docs.manual import ROOT, page
from tests.support.project import environment

START = page("docs/start.md")
CALC = {
    "calc.py": "def add(a, b):\n    return a + b\n",
    "tests/test_calc.py": "from calc import add\n"
    "def test_add(): assert add(2, 3) == 5\n"
    "def test_zero(): assert add(2, 0) == 2\n",
}
# Installing needs a registry, so the tests' own environment takes the new one's place.
REPLACED = {
    "python3 -m venv ": f"mkdir -p ~/.local/lib && ln -s {shlex.quote(sys.prefix)} ",
    "~/.local/lib/stackqual/bin/pip install .": "test -f pyproject.toml",
    "# Edit some files.": "echo '# Sums.' >> calc.py",
    "# Make a test fail.": "sed -i 's/a + b/a - b/' calc.py",
}


def test_the_walk_through_runs_and_prints_what_the_page_shows(project, tmp_path):
    project.commit(CALC)
    [shown] = START.blocks("text")
    install, *steps = START.blocks("sh")
    script = "\n".join([install, f"cd {shlex.quote(str(project.path))}", *steps])
    for old, new in REPLACED.items():
        assert old in script
        script = script.replace(old, new)

    (tmp_path / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")
    (active := tmp_path / "active").mkdir()  # The project's environment: pytest, and no stackqual.
    (active / "python3").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
    (active / "python3").chmod(0o755)
    env = environment(
        "",  # the default home folder
        HOME=str(tmp_path),
        XDG_DATA_HOME="",
        PATH=f"{active}:/usr/bin:/bin",
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
        STACKQUAL_PASS_ENV="PYTEST_DISABLE_PLUGIN_AUTOLOAD",
    )
    noting = "trap 'echo \"exit $? from $BASH_COMMAND\" >&2' ERR\n"
    done = subprocess.run(
        ["bash", "-c", noting + script], cwd=ROOT, env=env, capture_output=True, text=True
    )

    failures = re.findall("^exit .*", done.stderr, re.M)
    assert failures == ["exit 1 from stackqual check"], done.stderr
    assert done.stdout.index("PASS  my-change") < done.stdout.index("FAIL  broken")
    pattern = ".*".join(re.escape(part) for part in " ".join(shown.split()).split("…"))
    assert re.search(pattern, " ".join(done.stdout.split())), done.stdout
