"""Runs the first guide from its first block to its last, and checks the output that it shows."""

import re
import shlex
import shutil
import subprocess
import sys
import venv
from importlib.metadata import distribution

import pytest

from tests.docs.manual import ROOT, page
from tests.support.forked import run_forked
from tests.support.project import environment

GUIDE = page("docs/guides/first-verdict.md")
# Installing needs a registry, so the tests' own environment takes the new one's place.
REPLACED = {
    "python3 -m venv ": f"mkdir -p ~/.local/lib && ln -s {shlex.quote(sys.prefix)} ",
    "~/.local/lib/stackqual/bin/pip install .": "test -f pyproject.toml",
}
# The guide's output comes from a machine with a sandbox, which this test does not require.
NO_SANDBOX = re.compile("^Commands were not sandboxed.*", re.M)


def steps():
    """Each block of commands, with the output that the guide shows before the next one."""
    found = []
    for token in GUIDE.tokens:
        if token.info == "sh":
            found.append((token.content, []))
        elif token.type == "fence":
            found[-1][1].append(token.content)
    return found


def is_printed(shown, printed):
    """Whether the output is as shown, apart from line wrapping, commit ids and each "…"."""

    def plain(text):
        return re.sub(r"\b[0-9a-f]{10}\b", "COMMIT", " ".join(text.split()))

    pattern = ".*".join(re.escape(part.strip()) for part in plain(shown).split("…"))
    return bool(re.fullmatch(pattern, plain(printed)))


def python_with_pytest(folder):
    """Makes the reader's environment, and returns its bin folder.

    It has pytest and no stackqual. Being small, it is also quick to fingerprint.
    """
    venv.create(folder, symlinks=True)
    [packages] = folder.glob("lib/*/site-packages")
    for one in map(distribution, ("pytest", "pluggy", "iniconfig", "packaging", "pygments")):
        for name in {file.parts[0] for file in one.files} - {"..", "__pycache__"}:
            (packages / name).symlink_to(one.locate_file(name))
    return folder / "bin"


def paste(script, cwd, env):
    """Runs the script in a shell, and returns the folder and the environment that it leaves."""
    for old, new in REPLACED.items():
        script = script.replace(old, new)
    assert "pip install" not in script
    command = ["bash", "-ec", f'{script}pwd; echo "$PATH"']
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    *_, cwd, path = done.stdout.splitlines()
    return cwd, env | {"PATH": path}


def test_the_guide_runs_and_prints_what_it_shows(tmp_path):
    (tmp_path / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")
    path = f"{python_with_pytest(tmp_path / 'active')}:/usr/bin:/bin"
    # With no STACKQUAL_HOME, the default home folder is used.
    cwd, env = ROOT, environment("", HOME=str(tmp_path), XDG_DATA_HOME="", PATH=path)

    exits = []
    for commands, shown in steps():
        # A block's last line may run stackqual. Forking it saves the time of its imports.
        script, *arguments = re.split("^stackqual ", commands, flags=re.M)
        cwd, env = paste(script, cwd, env)
        assert shutil.which("stackqual", path=env["PATH"])
        for line, text in zip(arguments, shown, strict=True):
            done = run_forked(shlex.split(line), cwd, env)
            assert is_printed(text, NO_SANDBOX.sub("", done.stdout)), done.stdout + done.stderr
            exits.append((done.args[0], done.returncode))
    assert exits == [("init", 0), ("check", 1), ("repro", 1), ("check", 0)]


@pytest.mark.parametrize("shown", ["FAIL a\n…", "PASS a", "PASS a\n…\nStack: FAIL", "…\nPASS a"])
def test_output_that_was_not_printed_is_noticed(shown):
    assert not is_printed(shown, "PASS a\nPASS b\nStack: PASS\n")
