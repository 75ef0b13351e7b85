"""Lists the items of a corpus, and checks that none is missing.

Each item is listed in the baseline's version, and also in the candidate's if that differs. The
corpus must have the items that its manifest pins. A corpus on the workers that has no manifest must
have the items that it had before.
"""

import os
import platform
import posixpath
import re
import stat
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path, PurePosixPath

from stackqual.core.corpora import LISTING, Corpus, File, Item, Sides
from stackqual.core.errors import MachineFaultError, StackqualError
from stackqual.core.jobs import ListRecipe
from stackqual.core.observations import Observation, Status
from stackqual.core.patterns import item_matcher, path_matcher
from stackqual.core.records import digest
from stackqual.core.text import counted, listed
from stackqual.db.blobs import digest_of
from stackqual.git import checkout, trees
from stackqual.git.program import readable
from stackqual_workers.executors.neighbours import Neighbourhood
from stackqual_workers.workspace import Workspace

_Items = dict[str, Item]
_MANIFEST_SIZE_LIMIT = 64 << 20
_GNU_LINE = re.compile(r"(?P<escaped>\\)?(?P<sha256>[0-9a-fA-F]{64})(?: [ *]|[ \t]+)(?P<path>.+)")
_BSD_LINE = re.compile(
    r"(?P<escaped>\\)?SHA(?:2-)?256 ?\((?P<path>.+)\) ?= (?P<sha256>[0-9a-fA-F]{64})"
)
_QUOTED_OR_COMMENTED = re.compile(r"""["'](.+)["'](?:\s+#.*)?|(.*?\S)\s+#.*""")
_OUTSIDE = re.compile(r"(?:\.\.|[A-Za-z]:)?/")
_ESCAPES = {"n": "\n", "r": "\r", "\\": "\\"}


def list_corpus(recipe: ListRecipe, workspace: Workspace) -> Observation:
    corpus = recipe.corpus
    try:
        with workspace.storing():
            target, baseline, candidate = _items_of_sides(recipe, workspace)
    except StackqualError as error:
        return Observation(Status.FAILED, str(error))
    if corpus.manifest:
        try:
            pins = read_manifest(_manifest_content(recipe, workspace), corpus.manifest)
            found = {path: item.sha256 for path, item in (candidate | baseline | target).items()}
            check_pins(pins, found, corpus.path, item_matcher(corpus.glob), corpus.manifest)
        except StackqualError as error:
            return Observation(Status.WRONG, str(error))
    # A pull can add an item, but cannot stop the baseline's version of an item from running.
    old = candidate | target | baseline
    items = [_with_candidate_version(old[path], candidate.get(path)) for path in sorted(old)]
    if not items:
        message = f"the corpus is empty, as no file in {corpus.path} matches {corpus.glob}."
        return Observation(Status.FAILED, message)
    if loss := _check_for_lost_items(recipe, items, workspace):
        return Observation(Status.WRONG, loss)
    listing = LISTING.dump_json(items, exclude_defaults=True)
    return Observation(Status.OK, blobs={"items": workspace.blobs.put(listing)})


def read_manifest(content: bytes, name: str) -> dict[str, str]:
    """Parses the output of ``sha256sum``, and maps each path to its pinned digest."""
    if len(content) > _MANIFEST_SIZE_LIMIT:
        raise StackqualError(f"{name} is larger than 64 MiB, the limit for a manifest.")
    pins: dict[str, str] = {}
    # Names that are not UTF-8 are escaped in the same way as the items' names.
    lines = re.split(r"\r\n|\r|\n", content.decode("utf-8-sig", "backslashreplace"))
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line or line.startswith("#"):
            continue
        if "\0" in line:
            raise StackqualError(
                f"line {number} of {name} has a NUL; save it as UTF-8, without sha256sum's -z."
            )
        if not (entry := _GNU_LINE.fullmatch(line) or _BSD_LINE.fullmatch(line)):
            raise StackqualError(
                f"line {number} of {name} is not a SHA-256 and a path, as sha256sum prints them: "
                f"{line[:80]!r}."
            )
        path, sha256 = entry["path"], entry["sha256"].lower()
        if entry["escaped"]:
            path = re.sub(r"\\([nr\\])", lambda escape: _ESCAPES[escape[1]], path)
        if pins.setdefault(posixpath.normpath(path), sha256) != sha256:
            raise StackqualError(f"line {number} of {name} gives {path} a second pin.")
    return pins


def check_pins(
    pins: Mapping[str, str],
    found: Mapping[str, str],
    folder: str,
    is_item: Callable[[str], bool],
    name: str,
) -> None:
    """Raises unless every pinned item is in ``found`` with its pinned digest.

    Items without a pin are allowed, because they only add evidence.
    """
    folder = posixpath.normpath(folder)
    # `sha256sum * > SUMS` may list the manifest itself.
    own = posixpath.normpath(name).removeprefix(f"{folder}/")
    pinned_items = []
    for path, sha256 in _relative_pins(pins, found, folder):
        if path == own:
            continue
        # A manifest may list other files, but a misspelt item must not pass for one of them.
        if path not in found and _OUTSIDE.match(path):
            raise StackqualError(f"{name} pins {path}; its paths should start from {folder}.")
        if is_item(path):
            pinned_items.append((path, sha256))
        elif (bare := _QUOTED_OR_COMMENTED.fullmatch(path)) and is_item(bare[1] or bare[2]):
            raise StackqualError(f"{name} pins {path}; a path takes no quotes and no comment.")
    if not pinned_items:
        raise StackqualError(f"{name} pins no item; its paths should start from {folder}.")
    missing = [path for path, _ in pinned_items if path not in found]
    altered = [path for path, sha256 in pinned_items if found.get(path, sha256) != sha256]
    problems = [f"missing: {listed(missing, 5)}"] * bool(missing)
    problems += [f"with another SHA-256: {listed(altered, 5)}"] * bool(altered)
    if problems:
        raise StackqualError(f"the corpus is not as {name} pins it; {'; '.join(problems)}.")


def _check_for_lost_items(
    recipe: ListRecipe, items: list[Item], workspace: Workspace
) -> str | None:
    """Describes the items that a corpus on the workers has lost, or else remembers its items.

    Without a manifest, nothing in git says what such a corpus should contain, so it is compared
    with its last listing.
    """
    corpus, seen = recipe.corpus, workspace.machine.seen
    if seen is None or corpus.manifest or not corpus.on_workers:
        return None
    key = digest("seen", recipe.repo, corpus.path, corpus.glob, recipe.worker)
    before, now = seen.recall(key), {item.path: item.sha256 for item in items}
    if lost := _lost_items(before, now, path_matcher(corpus.removed)):
        return (
            f"{corpus.path} on {platform.node()} has lost {len(lost):,} of the "
            f"{counted(len(before), 'item')} that it had: {listed(lost)}."
        )
    if now != before:
        seen.remember(key, now)
    return None


def _with_candidate_version(old: Item, new: Item | None) -> Item:
    if new is None:
        return replace(old, removed=True)
    return old if new.key == old.key else replace(old, edited=new)


def _manifest_content(recipe: ListRecipe, workspace: Workspace) -> bytes:
    name = recipe.corpus.manifest
    assert name is not None
    assert recipe.target is not None
    if recipe.corpus.manifest_on_workers:
        with open(name, "rb") as file:
            return file.read(_MANIFEST_SIZE_LIMIT + 1)
    mirror = workspace.mirror_with(recipe.repo, [recipe.target])
    if trees.read_file(mirror, recipe.target, name) is None:
        raise StackqualError(f"the target has no {name}.")
    (content,) = checkout.read_checked_out(mirror, recipe.target, [name])
    return content


def _items_of_sides(recipe: ListRecipe, workspace: Workspace) -> list[_Items]:
    """Returns the items of the target, the baseline and the candidate."""
    corpus, sides, folder = recipe.corpus, recipe.sides, recipe.corpus.folder
    if corpus.on_workers:
        return [_items_on_disk(corpus, workspace)] * 3
    if sides is None:
        sides, folder = Sides.of(recipe.folders or [None]), ""
    in_git = cache(partial(_items_in_git, recipe, workspace, folder and f"{folder}/"))
    return [in_git(tree) if tree else {} for tree in sides]


def _items_in_git(recipe: ListRecipe, workspace: Workspace, prefix: str, tree: str) -> _Items:
    mirror, is_item = workspace.mirror_with(recipe.repo, [tree]), _item_predicate(recipe.corpus)
    entries = {
        path.removeprefix(prefix): entry
        for raw, entry in checkout.listing_of(mirror, tree).items()
        if (path := readable(raw)).startswith(prefix)
    }
    leads_to_file = {file.path for file in trees.files(mirror, tree) if file.blob}
    for path in filter(is_item, entries):
        if prefix + path not in leads_to_file:
            raise StackqualError(f"{path} is a submodule, or a link to no file of the corpus.")
    read = [path for path, entry in entries.items() if entry.is_file or is_item(path)]
    contents = checkout.read_checked_out(mirror, tree, [prefix + path for path in read])
    files = {}
    for path, content in zip(read, contents, strict=True):
        workspace.raise_if_cancelled()
        executable = entries[path].mode == "100755"
        files[path] = File(path, workspace.blobs.put(content), None, len(content), executable)
    for path, entry in entries.items():
        if entry.mode == trees.LINK and path not in files:
            link = trees.read_blob(mirror, entry.id)
            files[path] = File(path, workspace.blobs.put(link), link=readable(link))
    return _items(recipe.corpus, files, files.__getitem__, workspace)


def _items_on_disk(corpus: Corpus, workspace: Workspace) -> _Items:
    root, is_item = Path(corpus.path), _item_predicate(corpus)
    if not root.is_dir():
        raise StackqualError(f"{root} is not a folder on the worker.")
    files = {}
    for file in _walk(root, {root.resolve()}):
        path = readable(os.fsencode(file.relative_to(root)))
        if file.is_file() and os.access(file, os.R_OK):
            if is_item(path) or ".git" not in path.split("/"):
                files[path] = str(file)
        elif is_item(path):
            raise MachineFaultError(f"{readable(os.fsencode(file))} is not a readable file")

    def file_at(path: str) -> File:
        workspace.raise_if_cancelled()
        status = (file := Path(files[path])).stat()
        executable = bool(status.st_mode & stat.S_IXUSR)
        return File(path, digest_of(file), file.as_uri(), status.st_size, executable)

    return _items(corpus, files, file_at, workspace)


def _items(
    corpus: Corpus,
    files: Mapping[str, object],
    file_at: Callable[[str], File],
    workspace: Workspace,
) -> _Items:
    paths = list(filter(_item_predicate(corpus), files))
    neighbourhood = Neighbourhood(corpus, files.keys(), paths, file_at, workspace.blobs)
    return {path: neighbourhood.item(path) for path in paths}


def _item_predicate(corpus: Corpus) -> Callable[[str], bool]:
    """Returns a function that says whether a path in the corpus is an item."""
    matches, manifest = item_matcher(corpus.glob), PurePosixPath(corpus.manifest or "")
    inside = manifest.is_relative_to(corpus.path) and str(manifest.relative_to(corpus.path))
    return lambda path: path != inside and matches(path)


def _walk(folder: Path, above: set[Path]) -> Iterator[Path]:
    """Yields every file below a folder, following links except those that form a loop.

    An unreadable folder raises an error, so that it is not mistaken for an empty one.
    """
    for path in folder.iterdir():
        if not path.is_dir():
            yield path
        elif (real := path.resolve()) not in above:
            yield from _walk(path, above | {real})


def _lost_items(
    before: Mapping[str, str], now: Mapping[str, str], is_declared_removed: Callable[[str], bool]
) -> list[str]:
    """Compares two maps of paths to digests. An item whose content has a new path is not lost."""
    arrived = Counter(sha256 for path, sha256 in now.items() if path not in before)
    lost = []
    for path, sha256 in before.items():
        if path not in now and not is_declared_removed(path):
            arrived[sha256] -= 1
            lost += [path] * (arrived[sha256] < 0)
    return lost


def _relative_pins(
    pins: Mapping[str, str], found: Mapping[str, str], folder: str
) -> Iterator[tuple[str, str]]:
    """Yields each pin with its path made relative to the corpus folder.

    A manifest's lines may have been written on Windows, or from the repository's root.
    """
    prefix = f"{folder}/"
    has_namesake = any(path.startswith(prefix) for path in pins.keys() & found.keys())
    for written, sha256 in pins.items():
        path = written if written in found else posixpath.normpath(written.replace("\\", "/"))
        inside = path.removeprefix(prefix)
        yield path if has_namesake or inside in pins else inside, sha256
