"""What the sandbox shows of the user's editable packages and package mirrors."""

import configparser
import tomllib
from pathlib import Path

import pytest

from stackqual_workers.executors.environment import sources_digest
from stackqual_workers.sandbox.toolchain import Registries, editable_sources
from tests.support.editable import install_editable

CARGO, PIP = "/.cargo/config.toml", "/etc/pip.conf"
TOKEN = "s3cr3tS3CR3Ts3cr3tS3CR3T"


def place(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("")
    return folder


@pytest.fixture
def packages(tmp_path):
    env = place(tmp_path / "env", "bin/python3")
    (env / "pyvenv.cfg").write_text("include-system-site-packages = false\n")
    return env / "lib/python3.11/site-packages"


def shown(tmp_path, own="calc"):
    env = {"PATH": str(tmp_path / "env/bin"), "OWN_PYTHON_PACKAGES": own}
    return [str(path.relative_to(tmp_path)) for path in editable_sources(env)]


def test_only_what_can_be_imported_of_a_dependency_is_shown(tmp_path, packages):
    flat = place(tmp_path / "flat", ".git/config", ".env", "a/__init__.py", "b.py", "notes/plan")
    install_editable(packages, "flat", flat)
    mapped = place(tmp_path / "mapped", "setup.py", "lib/c/__init__.py", "lib/d.py", "lib/e.py")
    finder = f"MAPPING = {{'c': '{mapped}/lib/c', 'd': '{mapped}/lib/d'}}\nOTHER = '{tmp_path}'\n"
    install_editable(packages, "mapped", mapped, ("finder.py", finder))
    assert shown(tmp_path) == ["flat/a", "flat/b.py", "mapped/lib/c", "mapped/lib/d.py"]


def test_no_package_of_the_projects_own_clone_is_shown(tmp_path, packages):
    clone = place(tmp_path / "clone", ".git/config", "one/calc.py", "two/plugin.py")
    install_editable(packages, "my_calc", clone / "one")
    install_editable(packages, "plugin", clone / "two")
    assert shown(tmp_path, "other") == ["clone/one", "clone/two"]
    assert shown(tmp_path, "My.Calc") == []
    assert editable_sources({"PATH": str(tmp_path / "env/bin")}) == []


def test_an_edit_to_a_dependency_counts_and_its_place_and_bytecode_do_not(tmp_path):
    one = place(tmp_path / "one/a", "__init__.py")
    two = place(tmp_path / "two/a", "__init__.py", "__pycache__/__init__.pyc")
    assert sources_digest([one]) == sources_digest([two])
    (two / "__init__.py").write_text("EDITED = 1\n")
    assert sources_digest([one]) != sources_digest([two])


def copies(tmp_path, monkeypatch, name, text, network=True):
    monkeypatch.delenv("CARGO_HOME", raising=False)
    place(home := tmp_path / "home", name)
    (home / name).write_bytes(text.encode())
    registries = Registries([str(home)], network=network)
    mounts = registries.mounts(tmp_path, lambda _: False)
    return {path: Path(how[1]).read_text() for path, how in mounts.items()}, registries.paths


@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n\r\n")])
def test_cargo_gets_its_sources_and_no_credential(tmp_path, monkeypatch, start, end):
    lines = [
        'source.crates-io.replace-with = "local"',
        'source.local.directory = "crates"',
        'registries.open.index = "sparse+https://crates.example/index/"',
        f'registries.open.token = "{TOKEN}"',
        f'registries.closed.index = "https://me:{TOKEN}@crates.example/"',
        f'registries.keyed.index = "https://crates.example/{TOKEN}/"',
        'build.target-dir = "/shared"',
    ]
    files, paths = copies(tmp_path, monkeypatch, ".cargo/config.toml", start + end.join(lines))
    vendored = str(tmp_path / "home/crates")
    assert tomllib.loads(files[CARGO]) == {
        "source": {"crates-io": {"replace-with": "local"}, "local": {"directory": vendored}},
        "registries": {"open": {"index": "sparse+https://crates.example/index/"}},
    }
    assert vendored in paths


def test_pip_gets_its_index_and_no_credential_and_only_with_the_network(tmp_path, monkeypatch):
    text = (
        "[global]\nindex_url = https://wheels.example/simple\n"
        f"extra-index-url = https://me:{TOKEN}@wheels.example/own\nproxy = http://me:{TOKEN}@a\n"
    )
    files, _ = copies(tmp_path, monkeypatch, ".pip/pip.conf", text)
    (parser := configparser.RawConfigParser()).read_string(files[PIP])
    assert parser["global"]["index-url"] == "https://wheels.example/simple"
    assert TOKEN not in files[PIP]
    assert copies(tmp_path, monkeypatch, ".pip/pip.conf", text, network=False)[0] == {}
