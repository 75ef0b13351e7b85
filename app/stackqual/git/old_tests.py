"""Writes the tree that has the candidate's code and the baseline's tests."""

from stackqual.domain.old_tests.records import Restored, RestoreRecipe
from stackqual.domain.old_tests.restoring import Restoration, Versions
from stackqual.domain.old_tests.wiring import wired_tests
from stackqual.git import diffs, trees
from stackqual.git.changes import raw_changes
from stackqual.git.mirror import Mirror
from stackqual.git.program import readable

_PLAIN = (b"100644", b"100755")
_NONE = b"000000"
_Changes = dict[str, tuple[list[bytes], bytes]]


def with_old_tests(mirror: Mirror, recipe: RestoreRecipe) -> tuple[str, Restored]:
    changes = _changes(mirror, recipe)
    restoration = _restoration(mirror, recipe, changes)
    rows = []
    # Files go before others come, since a file may give way to a folder of its name.
    for path in sorted(restoration.put_back, key=lambda path: changes[path][0][0] != _NONE):
        (old_mode, _, old_id, _, _), raw = changes[path]
        rows.append(b"%s %s\t%s" % (old_mode, old_id, raw))
    for path, text in restoration.written.items():
        (_, new_mode, *_), raw = changes[path]
        blob = mirror.repository.create_blob(text.encode(errors="surrogateescape"))
        rows.append(b"%s %s\t%s" % (new_mode, str(blob).encode(), raw))
    tree = trees.with_rows(mirror, recipe.candidate, rows) if rows else recipe.candidate
    return tree, restoration.findings()


def edits_of_tests(mirror: Mirror, recipe: RestoreRecipe) -> Restored:
    """What ``with_old_tests`` finds, with nothing written."""
    return _restoration(mirror, recipe, _changes(mirror, recipe)).findings()


def _changes(mirror: Mirror, recipe: RestoreRecipe) -> _Changes:
    found = raw_changes(mirror, recipe.baseline, recipe.candidate)
    return {readable(raw): (fields, raw) for fields, raw in found}


def _restoration(mirror: Mirror, recipe: RestoreRecipe, changes: _Changes) -> Restoration:
    pairs = diffs.pairs(mirror, recipe.baseline, recipe.candidate)
    sizes = {one.id: one.size for pair in pairs for one in (pair.old, pair.new) if one}
    paths = {readable(path) for _, path in trees.rows_of(mirror, recipe.baseline)}
    wired = _wired(mirror, recipe, paths, changes) if recipe.command else set()
    wanted = {*recipe.tests, *recipe.mixed, *wired}
    files = {}
    for path, ((old_mode, new_mode, old_id, new_id, _), _) in changes.items():
        sides = (old_mode, old_id.decode()), (new_mode, new_id.decode())
        is_text = path in wanted and all(
            mode == _NONE or (mode in _PLAIN and sizes[id] <= diffs.LARGE) for mode, id in sides
        )
        old, new = (
            None if mode == _NONE else _text(mirror, id) if is_text else "" for mode, id in sides
        )
        files[path] = Versions(old, new, is_text)
    renamed = {p.old.path: p.new.path for p in pairs if p.old and p.new and p.old.path != p.path}
    return Restoration(recipe, files, renamed, paths, wired)


def _wired(mirror: Mirror, recipe: RestoreRecipe, paths: set[str], changes: _Changes) -> set[str]:
    """The baseline says which of its files are tests, and the candidate which of the new ones."""

    def tests_of(tree: str, among: set[str]) -> set[str]:
        def read(path: str) -> str:
            return (trees.read_file(mirror, tree, path) or b"").decode("utf-8-sig", "replace")

        return wired_tests(recipe.command, among, changes.keys(), edited, read)

    added = changes.keys() - paths
    deleted = {path for path, ((_, mode, *_), _) in changes.items() if mode == _NONE}
    edited = changes.keys() - added - deleted
    found = tests_of(recipe.baseline, paths)
    return found | (added and added & tests_of(recipe.candidate, (paths - deleted) | added))


def _text(mirror: Mirror, blob: str) -> str:
    return trees.read_blob(mirror, blob).decode(errors="surrogateescape")
