"""The one doorway to git: pygit2 for objects and refs, the git program for the rest."""
