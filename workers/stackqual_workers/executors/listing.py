"""Lists a corpus's items with their digests, in their old forms and their new ones."""

import os
import platform
import stat
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path, PurePosixPath

from stackqual.domain.corpora import LISTING, Corpus, File, Item, Sides
from stackqual.domain.errors import MachineFaultError, StackqualError
from stackqual.domain.globs import item_matcher, path_matcher
from stackqual.domain.jobs import ListRecipe
from stackqual.domain.manifests import SIZE_LIMIT, check_pins, lost_items, read_manifest
from stackqual.domain.observations import Observation, Status
from stackqual.domain.records import digest
from stackqual.domain.wording import counted, listed
from stackqual.git import checkouts, trees
from stackqual.git.program import readable
from stackqual.store.blobs import digest_of
from stackqual_workers.executors.neighbours import Neighbourhood
from stackqual_workers.workspace import CancelledError, Workspace

_Items = dict[str, Item]


def list_corpus(recipe: ListRecipe, workspace: Workspace) -> Observation:
    corpus = recipe.corpus
    try:
        with workspace.storing():
            target, baseline, candidate = _sides(recipe, workspace)
    except StackqualError as error:
        return Observation(Status.FAILED, str(error))
    if corpus.manifest:
        try:
            pins = read_manifest(_manifest(recipe, workspace), corpus.manifest)
            found = {path: item.sha256 for path, item in (candidate | baseline | target).items()}
            check_pins(pins, found, corpus.path, item_matcher(corpus.glob), corpus.manifest)
        except StackqualError as error:
            return Observation(Status.WRONG, str(error))
    # A pull can add an item, but cannot keep an old form from being run.
    old = candidate | target | baseline
    items = [_with_new_form(old[path], candidate.get(path)) for path in sorted(old)]
    if not items:
        message = f"the corpus is empty, as no file in {corpus.path} matches {corpus.glob}."
        return Observation(Status.FAILED, message)
    if corpus.on_workers and not corpus.manifest and (loss := _loss(recipe, items, workspace)):
        return Observation(Status.WRONG, loss)
    listing = LISTING.dump_json(items, exclude_defaults=True)
    return Observation(Status.OK, blobs={"items": workspace.blobs.put(listing)})


def _loss(recipe: ListRecipe, items: list[Item], workspace: Workspace) -> str | None:
    """Nothing in git says what such a corpus should hold, so it is held against what it had."""
    corpus, seen = recipe.corpus, workspace.machine.seen
    if seen is None:
        return None
    key = digest("seen", recipe.repo, corpus.path, corpus.glob, recipe.worker)
    before, now = seen.recall(key), {item.path: item.sha256 for item in items}
    if lost := lost_items(before, now, path_matcher(corpus.removed)):
        return (
            f"{corpus.path} on {platform.node()} has lost {len(lost):,} of the "
            f"{counted(len(before), 'item')} that it had: {listed(lost)}."
        )
    if now != before:
        seen.remember(key, now)
    return None


def _with_new_form(old: Item, new: Item | None) -> Item:
    if new is None:
        return replace(old, removed=True)
    return old if new.key == old.key else replace(old, edited=new)


def _manifest(recipe: ListRecipe, workspace: Workspace) -> bytes:
    name = recipe.corpus.manifest
    assert name is not None
    assert recipe.target is not None
    if recipe.corpus.manifest_on_workers:
        with open(name, "rb") as file:
            return file.read(SIZE_LIMIT + 1)
    mirror = workspace.mirror_with(recipe.repo, [recipe.target])
    if trees.read_file(mirror, recipe.target, name) is None:
        raise StackqualError(f"the target has no {name}.")
    (content,) = checkouts.read_checked_out(mirror, recipe.target, [name])
    return content


def _sides(recipe: ListRecipe, workspace: Workspace) -> list[_Items]:
    """The items of the target, the baseline and the candidate."""
    corpus, sides, folder = recipe.corpus, recipe.sides, recipe.corpus.folder
    if corpus.on_workers:
        return [_on_disk(corpus, workspace)] * 3
    if sides is None:
        sides, folder = Sides.of(recipe.folders or [None]), ""
    in_git = cache(partial(_in_git, recipe, workspace, folder and f"{folder}/"))
    return [in_git(tree) if tree else {} for tree in sides]


def _in_git(recipe: ListRecipe, workspace: Workspace, prefix: str, tree: str) -> _Items:
    mirror, is_item = workspace.mirror_with(recipe.repo, [tree]), _item_test(recipe.corpus)
    entries = {
        path.removeprefix(prefix): entry
        for raw, entry in checkouts.listing_of(mirror, tree).items()
        if (path := readable(raw)).startswith(prefix)
    }
    leads_to_file = {file.path for file in trees.files(mirror, tree) if file.blob}
    for path in filter(is_item, entries):
        if prefix + path not in leads_to_file:
            raise StackqualError(f"{path} is a submodule, or a link to no file of the corpus.")
    read = [path for path, entry in entries.items() if entry.is_file or is_item(path)]
    contents = checkouts.read_checked_out(mirror, tree, [prefix + path for path in read])
    files = {}
    for path, content in zip(read, contents, strict=True):
        _go_on(workspace)
        executable = entries[path].mode == "100755"
        files[path] = File(path, workspace.blobs.put(content), None, len(content), executable)
    for path, entry in entries.items():
        if entry.mode == checkouts.LINK and path not in files:
            link = trees.read_blob(mirror, entry.id)
            files[path] = File(path, workspace.blobs.put(link), link=readable(link))
    return _items(recipe.corpus, files, files.__getitem__, workspace)


def _on_disk(corpus: Corpus, workspace: Workspace) -> _Items:
    root, is_item = Path(corpus.path), _item_test(corpus)
    if not root.is_dir():
        raise StackqualError(f"{root} is not a folder on the worker.")
    files = {}
    for file in _files(root, {root.resolve()}):
        path = readable(os.fsencode(file.relative_to(root)))
        if file.is_file() and os.access(file, os.R_OK):
            if is_item(path) or ".git" not in path.split("/"):
                files[path] = str(file)
        elif is_item(path):
            raise MachineFaultError(f"{readable(os.fsencode(file))} is not a readable file")

    def file_at(path: str) -> File:
        _go_on(workspace)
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
    paths = list(filter(_item_test(corpus), files))
    neighbourhood = Neighbourhood(corpus, files.keys(), paths, file_at, workspace.blobs)
    return {path: neighbourhood.item(path) for path in paths}


def _item_test(corpus: Corpus) -> Callable[[str], bool]:
    matches, manifest = item_matcher(corpus.glob), PurePosixPath(corpus.manifest or "")
    inside = manifest.is_relative_to(corpus.path) and str(manifest.relative_to(corpus.path))
    return lambda path: path != inside and matches(path)


def _go_on(workspace: Workspace) -> None:
    if workspace.cancelled.is_set():
        raise CancelledError


def _files(folder: Path, above: set[Path]) -> Iterator[Path]:
    """Through links too, short of a loop. An unreadable folder raises rather than seem empty."""
    for path in folder.iterdir():
        if not path.is_dir():
            yield path
        elif (real := path.resolve()) not in above:
            yield from _files(path, above | {real})
