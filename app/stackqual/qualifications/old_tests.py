"""Writes the tree that has the candidate's code and the baseline's tests.

This module does the reading and writing in git. ``gates.tests.restore`` decides what to restore.
"""

from stackqual.core.old_tests import Restored, RestoreRecipe
from stackqual.gates.tests.restore.discovery import discover_tests
from stackqual.gates.tests.restore.restoration import FileVersions, Restoration
from stackqual.git import diffs, trees
from stackqual.git.diffs import raw_changes
from stackqual.git.mirror import Mirror
from stackqual.git.program import readable

_REGULAR_MODES = (b"100644", b"100755")
_ABSENT_MODE = b"000000"
_Changes = dict[str, tuple[list[bytes], bytes]]
"""For each changed path, the fields of git's raw diff and the path's original bytes."""


def with_old_tests(mirror: Mirror, recipe: RestoreRecipe) -> tuple[str, Restored]:
    """Write the tree, and return its id together with a description of what was restored."""
    changes = _changes(mirror, recipe)
    restoration = _restoration(mirror, recipe, changes)
    rows = []
    # Removals come first, because a file may be replaced by a folder of the same name.
    for path in sorted(restoration.put_back, key=lambda path: changes[path][0][0] != _ABSENT_MODE):
        (old_mode, _, old_id, _, _), raw = changes[path]
        rows.append(b"%s %s\t%s" % (old_mode, old_id, raw))
    for path, text in restoration.written.items():
        (_, new_mode, *_), raw = changes[path]
        blob = mirror.repository.create_blob(text.encode(errors="surrogateescape"))
        rows.append(b"%s %s\t%s" % (new_mode, str(blob).encode(), raw))
    tree = trees.with_rows(mirror, recipe.candidate, rows) if rows else recipe.candidate
    return tree, restoration.summary()


def edits_of_tests(mirror: Mirror, recipe: RestoreRecipe) -> Restored:
    """The description that ``with_old_tests`` would return, without writing anything."""
    return _restoration(mirror, recipe, _changes(mirror, recipe)).summary()


def _changes(mirror: Mirror, recipe: RestoreRecipe) -> _Changes:
    found = raw_changes(mirror, recipe.baseline, recipe.candidate)
    return {readable(raw): (fields, raw) for fields, raw in found}


def _restoration(mirror: Mirror, recipe: RestoreRecipe, changes: _Changes) -> Restoration:
    pairs = diffs.file_pairs(mirror, recipe.baseline, recipe.candidate)
    sizes = {one.id: one.size for pair in pairs for one in (pair.old, pair.new) if one}
    paths = {readable(path) for _, path in trees.rows_of(mirror, recipe.baseline)}
    wired = _tests_in_build_files(mirror, recipe, paths, changes) if recipe.command else set()
    relevant = {*recipe.tests, *recipe.mixed, *wired}
    files = {}
    for path, ((old_mode, new_mode, old_id, new_id, _), _) in changes.items():
        sides = (old_mode, old_id.decode()), (new_mode, new_id.decode())
        is_text = path in relevant and all(
            mode == _ABSENT_MODE or (mode in _REGULAR_MODES and sizes[id] <= diffs.LARGE_FILE_BYTES)
            for mode, id in sides
        )
        old, new = (
            None if mode == _ABSENT_MODE else _text(mirror, id) if is_text else ""
            for mode, id in sides
        )
        files[path] = FileVersions(old, new, is_text)
    renamed = {p.old.path: p.new.path for p in pairs if p.old and p.new and p.old.path != p.path}
    return Restoration(recipe, files, renamed, paths, wired)


def _tests_in_build_files(
    mirror: Mirror, recipe: RestoreRecipe, paths: set[str], changes: _Changes
) -> set[str]:
    """The changed files that the build files run as tests.

    The baseline's build files decide for existing files, and the candidate's for added ones.
    """

    def tests_of(tree: str, among: set[str]) -> set[str]:
        def read(path: str) -> str:
            return (trees.read_file(mirror, tree, path) or b"").decode("utf-8-sig", "replace")

        return discover_tests(recipe.command, among, changes.keys(), edited, read)

    added = changes.keys() - paths
    deleted = {path for path, ((_, mode, *_), _) in changes.items() if mode == _ABSENT_MODE}
    edited = changes.keys() - added - deleted
    found = tests_of(recipe.baseline, paths)
    return found | (added and added & tests_of(recipe.candidate, (paths - deleted) | added))


def _text(mirror: Mirror, blob: str) -> str:
    return trees.read_blob(mirror, blob).decode(errors="surrogateescape")
