"""A copy of the user's branches. Their repository is only ever fetched from."""

import os
import subprocess


class Unusable(Exception):
    """Its message is for the user."""


def git(folder, *arguments, allowed=(0,)):
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    command = ["git", "-C", folder, "-c", f"core.hooksPath={os.devnull}", *arguments]
    done = subprocess.run(command, env=env, capture_output=True, text=True, errors="replace")
    if done.returncode not in allowed:
        raise Unusable(f"{folder}: {done.stderr.strip().removeprefix('fatal: ')}")
    return done.stdout.strip()


class Copy:
    """It is the fake's ``project``."""

    def __init__(self, source, path):
        self.source, self.path = source, path
        if git(source, "rev-parse", "--is-shallow-repository") == "true":
            raise Unusable(f"{source} is a shallow clone; run `git fetch --unshallow` there.")
        git(path.parent, "init", "-q", "--bare", "--template=", path)

    def git(self, *arguments, **options):
        return git(self.path, *arguments, **options)

    def branches(self):
        """Each branch's commit, as it is now."""
        self.git("fetch", "-q", "--prune", "--no-tags", self.source, "+refs/heads/*:refs/heads/*")
        listing = self.git(
            "for-each-ref", "--format=%(refname:strip=2) %(objectname)", "refs/heads"
        )
        return dict(line.rsplit(" ", 1) for line in listing.splitlines())

    def default_branch(self):
        named = git(self.source, "symbolic-ref", "-q", "refs/remotes/origin/HEAD", allowed=(0, 1))
        likely = named.removeprefix("refs/remotes/origin/"), "main", "master"
        branches = self.branches()
        return next((name for name in likely if name in branches), None)

    def commits(self, head, *without):
        """Newest first."""
        return self.git("rev-list", "--topo-order", head, "--not", *without).split()

    def message(self, commit):
        """Its subject and its body."""
        subject, _, body = self.git("show", "-s", "--format=%s%n%b", commit).partition("\n")
        return subject, body.strip()
