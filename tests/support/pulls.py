"""Pulls held in memory, and a forge that backs them with a real repository."""

from stackqual.core.pulls import Pull
from stackqual.git.mirror import Mirror
from stackqual.stacks.resolve import resolve_stack
from tests.support.repos import Repo

REPO = "acme/widgets"


def name(number):
    return f"{REPO}#{number}"


def make_pull(number, body="", **fields):
    defaults = {"base_branch": "main", "head_branch": f"pr{number}", "head": f"{number:040x}"}
    return Pull(number=number, body=body, **{"repo": REPO} | defaults | fields)


class MemoryPulls:
    def __init__(self, pulls, mirror=None):
        self.pulls = sorted(pulls, key=lambda pull: -(pull.number or 0))
        self.names = {pull.name.lower(): pull for pull in self.pulls}
        self.open = [pull for pull in self.pulls if pull.state == "open"]
        self.mirror = mirror

    def named(self, name):
        return self.names.get(name.lower())

    def from_branch(self, branch):
        return [pull for pull in self.pulls if pull.head_branch == branch and not pull.from_fork]

    def in_native_stack(self, id):
        return [pull for pull in self.pulls if pull.native_stack and pull.native_stack.id == id]

    def with_head(self, commits):
        return [pull for pull in self.open if set(pull.heads) & set(commits)]

    def merged_at(self, commits):
        return [pull for pull in self.pulls if pull.state == "merged" and pull.head in commits]

    def sharing(self, commits):
        return self.open

    def with_tip_patch(self, patches):
        tips = self.mirror.tip_patches(head for pull in self.open for head in pull.heads)
        return [pull for pull in self.open if any(tips.get(h) in patches for h in pull.heads)]


class Forge(Repo):
    """Pull N comes from the branch prN."""

    def __init__(self, folder, files):
        super().__init__(folder / "origin")
        self.commit(files, "Start")
        self.mirror = Mirror(folder / "mirror.git")
        self.pulls = {}

    def open(self, number, files, on="main", body="", base=None):
        """Open a pull with one commit on top of ``on``, which is also its base branch."""
        self.branch(f"pr{number}", files, on)
        return self.record(number, body=body, base_branch=base or on)

    def push(self, number, files, message="More work"):
        self.git("checkout", "-q", f"pr{number}")
        self.commit(files, message)
        return self.record(number)

    def rewrite(self, number, files, on="main"):
        """Force-push one commit, with the subject of the pull's first."""
        self.branch(f"pr{number}", files, on)
        return self.record(number)

    def run(self, number, *command):
        """Run a git command on the pull's branch and push the result."""
        self.git("checkout", "-q", f"pr{number}")
        self.git(*command)
        return self.record(number)

    def record(self, number, **fields):
        head = self.head(f"pr{number}")
        old = self.pulls.get(number) or make_pull(number, head=head)
        earlier = tuple(commit for commit in old.heads if commit != head)
        self.pulls[number] = old.model_copy(
            update={"head": head, "earlier_heads": earlier} | fields
        )
        return head

    def edit(self, number, **fields):
        self.pulls[number] = self.pulls[number].model_copy(update=fields)

    def advance(self, files, branch="main"):
        return self.branch(branch, files, branch, "Move on")

    def merge(self, number, how="merge", into="main"):
        self.git("checkout", "-q", into)
        if how == "merge":
            self.git("merge", "-q", "--no-ff", f"pr{number}")
        elif how == "squash":
            self.git("merge", "-q", "--squash", f"pr{number}")
            self.git("commit", "-q", "-m", f"Squash #{number}")
        else:
            self.git("cherry-pick", f"{into}..pr{number}")
        self.edit(number, state="merged", landing=self.head())

    def resolve(self, number):
        url = str(self.path)
        heads = [head for pull in self.pulls.values() for head in pull.heads]
        self.mirror.fetch_commits(url, [*heads, self.head("main")])
        return resolve_stack(
            self.mirror,
            MemoryPulls(self.pulls.values(), self.mirror),
            self.pulls[number],
            default_branch="main",
            base_of=lambda b: self.head(b) if b == "main" else self.mirror.fetch_branch(url, b),
        )

    def files(self, composed):
        """The files at the top of a composed tree."""
        tree = self.mirror.repository[composed.tree]
        return {entry.name: entry.data.decode() for entry in tree if entry.type_str == "blob"}


def codes(reasons):
    return [str(reason.code) for reason in reasons]
