"""Where the user's Cargo and pip take packages from, without the rest of their settings.

Those files may hold tokens, so the sandbox gets copies with only the addresses that have none.
"""

import configparser
import json
import os
import re
import tomllib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

# Cargo reads this from any folder above the tree, wherever its own home is.
_CARGO, _PIP = "/.cargo/config.toml", "/etc/pip.conf"
_ADDRESSES = ("registry", "index")
_PIP_FILES = ("/etc/xdg/pip/pip.conf", _PIP)
_PIP_FILES_IN_HOME = (".pip/pip.conf", ".config/pip/pip.conf")
_PLAIN_URL = re.compile(r"(?:sparse\+)?https?://[\w.:-]+(?P<path>(?:/[\w.+~-]*)*)")
# Some registries take their token as a part of the path.
_TOKEN = re.compile(r"[A-Za-z0-9]{16}|[^/]{32}")


class Registries:
    def __init__(self, homes: Iterable[str], *, network: bool) -> None:
        self._copies: dict[str, str] = {}
        self._cargo_file: Path | None = None
        self.paths: list[str] = []
        """The vendored crates and the certificates that they name."""
        for home in map(Path, list(homes)[:1]):
            # A file that its own tool would refuse sets nothing.
            with suppress(OSError, RuntimeError, ValueError, AttributeError, TypeError):
                self._add_cargo(Path(os.environ.get("CARGO_HOME") or home / ".cargo"))
            if network:
                with suppress(ValueError, configparser.Error):
                    self._add_pip(home)

    def mounts(self, folder: Path, shows: Callable[[str], bool]) -> dict[str, tuple[str, ...]]:
        """The copies are written to that folder. A file that the operator lists counts whole."""
        files = {path: folder / os.path.basename(path) for path in self._copies}
        for path, file in files.items():
            file.write_text(self._copies[path], errors="surrogateescape")
        if self._cargo_file and shows(str(self._cargo_file)):
            files[_CARGO] = self._cargo_file
        return {path: ("--ro-bind", str(file)) for path, file in files.items() if not shows(path)}

    def _add_cargo(self, folder: Path) -> None:
        file = folder / ("config" if (folder / "config").exists() else "config.toml")
        self._cargo_file = file.resolve(strict=True)
        settings = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        kept: dict[tuple[str, ...], Any] = {}
        folders = []
        for table in ("source", "registries"):
            for name, keys in settings.get(table, {}).items():
                for key, value in keys.items():
                    if key in ("directory", "local-registry"):
                        folders.append(value := str(folder.parent / value))
                    elif not (key == "replace-with" or (key in _ADDRESSES and _is_plain(value))):
                        continue
                    kept[table, name, key] = value
        # Cargo refuses a replacement that is not defined.
        defined = {name for _, name, key in kept if key != "replace-with"}
        kept = {at: to for at, to in kept.items() if at[2] != "replace-with" or to in defined}
        if authorities := settings.get("http", {}).get("cainfo"):
            kept["http", "cainfo"] = str(folder.parent / authorities)
            folders.append(kept["http", "cainfo"])
        if kept:
            self.paths += folders
            self._copies[_CARGO] = "".join(
                f"{'.'.join(map(_quoted, at))} = {_quoted(value)}\n" for at, value in kept.items()
            )

    def _add_pip(self, home: Path) -> None:
        parser = configparser.RawConfigParser()
        parser.read([*_PIP_FILES, *(home / name for name in _PIP_FILES_IN_HOME)], "utf-8-sig")
        settings = {
            key.replace("_", "-"): value
            for section in filter(parser.has_section, ("global", "install"))
            for key, value in parser.items(section)
        }
        kept = {
            key: " ".join(filter(_is_plain, settings.get(key, "").split()))
            for key in ("index-url", "extra-index-url")
        }
        kept["trusted-host"] = " ".join(settings.get("trusted-host", "").split())
        kept["cert"] = os.path.expanduser(settings.get("cert", ""))
        if lines := [f"{key} = {value}\n" for key, value in kept.items() if value]:
            self.paths.append(kept["cert"])
            self._copies[_PIP] = "".join(["[global]\n", *lines])


def _is_plain(url: str) -> bool:
    plain = _PLAIN_URL.fullmatch(url)
    return bool(plain and not _TOKEN.search(plain["path"]))


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
