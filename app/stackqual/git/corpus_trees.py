"""Cuts a tree down to one corpus, so that a change elsewhere has it listed no second time."""

import pygit2

from stackqual.git import trees
from stackqual.git.checkouts import ATTRIBUTES
from stackqual.git.mirror import Mirror


def corpus_tree(mirror: Mirror, tree: str, path: str) -> str | None:
    """The folder at its own path, with the attribute files above it, which apply to its files."""
    folder = trees.folder_id(mirror, tree, path)
    if folder is None or path == ".":
        return folder
    names, above = path.split("/"), None
    for depth in range(len(names)):
        file = "/".join([*names[:depth], ATTRIBUTES.decode()])
        if attributes := trees.read_file(mirror, tree, file):
            blob = str(mirror.repository.create_blob(attributes))
            above = trees.with_entry(mirror, above, file, blob, pygit2.enums.FileMode.BLOB)
    return trees.graft(mirror, above, path, folder)
