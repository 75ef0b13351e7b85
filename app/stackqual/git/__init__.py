"""All access to git: pygit2 for objects and refs, and the git program for the rest."""
