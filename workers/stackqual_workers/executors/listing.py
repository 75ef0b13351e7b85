"""Lists a corpus's items with their digests."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from stackqual.domain.corpora import LISTING, Corpus, Item
from stackqual.domain.errors import MachineFaultError, StackqualError
from stackqual.domain.globs import item_matcher
from stackqual.domain.jobs import ListRecipe
from stackqual.domain.manifests import SIZE_LIMIT, check_pins, read_manifest
from stackqual.domain.observations import Observation, Status
from stackqual.domain.records import digest
from stackqual.git import trees
from stackqual.git.program import readable
from stackqual.store.blobs import digest_of
from stackqual_workers.workspace import CancelledError, Workspace


def list_corpus(recipe: ListRecipe, workspace: Workspace) -> Observation:
    corpus, items = recipe.corpus, []
    try:
        with workspace.storing():
            for item in _on_disk(corpus) if corpus.on_workers else _in_git(recipe, workspace):
                if workspace.cancelled.is_set():
                    raise CancelledError
                items.append(item)
    except StackqualError as error:
        return Observation(Status.FAILED, str(error))
    if corpus.manifest:
        items = [
            item for item in items if str(PurePosixPath(corpus.path, item.path)) != corpus.manifest
        ]
        try:
            pins = read_manifest(_manifest(recipe, workspace), corpus.manifest)
            found = {item.path: item.sha256 for item in items}
            check_pins(pins, found, corpus.path, item_matcher(corpus.glob), corpus.manifest)
        except StackqualError as error:
            return Observation(Status.WRONG, str(error))
    if not items:
        message = f"the corpus is empty, as no file in {corpus.path} matches {corpus.glob}."
        return Observation(Status.FAILED, message)
    items.sort(key=lambda item: item.path)
    return Observation(Status.OK, blobs={"items": workspace.blobs.put(LISTING.dump_json(items))})


def _manifest(recipe: ListRecipe, workspace: Workspace) -> bytes:
    name = recipe.corpus.manifest
    assert name is not None
    assert recipe.target is not None
    if recipe.corpus.manifest_on_workers:
        with open(name, "rb") as file:
            return file.read(SIZE_LIMIT + 1)
    mirror = workspace.mirror_with(recipe.repo, [recipe.target])
    content = trees.read_file(mirror, recipe.target, name)
    if content is None:
        raise StackqualError(f"the target has no {name}.")
    return content


def _item(corpus: Corpus, path: str, sha256: str, size: int, source: str | None = None) -> Item:
    name = PurePosixPath(path).suffix if corpus.deduplicate else path
    return Item(path, digest(sha256, name), sha256, source, size)


def _in_git(recipe: ListRecipe, workspace: Workspace) -> Iterator[Item]:
    """The target's folder comes first, so a pull can add an item but not change or drop one."""
    mirror = workspace.mirror_with(recipe.repo, recipe.folders)
    matches = item_matcher(recipe.corpus.glob)
    blobs: dict[str, str | None] = {}
    for folder in recipe.folders:
        for file in trees.files(mirror, folder):
            blobs.setdefault(file.path, file.blob)
    for path, blob in blobs.items():
        if not matches(path):
            continue
        if blob is None:
            raise StackqualError(f"{path} is a submodule, or a link to no file of the corpus.")
        content = trees.read_blob(mirror, blob)
        yield _item(recipe.corpus, path, workspace.blobs.put(content), len(content))


def _on_disk(corpus: Corpus) -> Iterator[Item]:
    root, matches = Path(corpus.path), item_matcher(corpus.glob)
    if not root.is_dir():
        raise StackqualError(f"{root} is not a folder on the worker.")
    for file in _files(root, {root.resolve()}):
        if matches(path := readable(os.fsencode(file.relative_to(root)))):
            if not file.is_file():
                raise MachineFaultError(f"{readable(os.fsencode(file))} is not a readable file")
            yield _item(corpus, path, digest_of(file), file.stat().st_size, file.as_uri())


def _files(folder: Path, above: set[Path]) -> Iterator[Path]:
    """Through links too, short of a loop. An unreadable folder raises rather than seem empty."""
    for path in folder.iterdir():
        if not path.is_dir():
            yield path
        elif (real := path.resolve()) not in above:
            yield from _files(path, above | {real})
