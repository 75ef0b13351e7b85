"""Cuts a tree down to one corpus, so that a change elsewhere has it listed no second time."""

import pygit2

from stackqual.git import trees
from stackqual.git.mirror import Mirror

_ATTRIBUTES = ".gitattributes"


def corpus_tree(mirror: Mirror, tree: str, path: str) -> str | None:
    """The folder at its own path, with the attribute files above it, which apply to its files."""
    folder = trees.folder_id(mirror, tree, path)
    if folder is None or path == ".":
        return folder
    repository, names, above = mirror.repository, path.split("/"), None
    for depth in reversed(range(len(names))):
        builder = repository.TreeBuilder()
        if above:
            builder.insert(names[depth], above, pygit2.enums.FileMode.TREE)
        if attributes := trees.read_file(mirror, tree, "/".join([*names[:depth], _ATTRIBUTES])):
            blob = repository.create_blob(attributes)
            builder.insert(_ATTRIBUTES, blob, pygit2.enums.FileMode.BLOB)
        above = str(builder.write())
    return trees.graft(mirror, above, path, folder)
