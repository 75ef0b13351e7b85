"""The branches and texts that ghstack, spr and Graphite push for a stack, in a ``Project``."""

GHSTACK = "Stack from [ghstack](https://example.org/ghstack) (oldest at bottom):"


class Tool:
    """It keeps the author's own commits on the branch ``work``, one for each pull."""

    def __init__(self, project, target="main"):
        self.project, self.target = project, target
        self.changes = {}
        self.pushed = {}

    def submit(self, changes=(), only=None):
        """Add or amend commits, rebase them onto the target, and push all or ``only`` some."""
        project = self.project
        self.changes |= dict(changes)
        project.git("checkout", "-q", "-B", "work", self.target)
        for number, files in self.changes.items():
            parent, commit = project.head(), project.commit(files, f"Change {number}")
            if only is None or number in only:
                self.push(number, parent, commit)
        project.git("checkout", "-q", "main")

    def write(self, branch, tree_of, parents, message):
        options = [word for parent in dict.fromkeys(parents) if parent for word in ("-p", parent)]
        commit = self.project.git("commit-tree", f"{tree_of}^{{tree}}", *options, "-m", message)
        self.project.git("update-ref", f"refs/heads/{branch}", commit)
        self.pushed[branch] = commit
        return commit

    def record(self, number, base, branch, body="", comment=None):
        head = self.project.head(branch)
        self.project.git("update-ref", f"refs/pull/{number}/head", head)
        self.project.pulls[number] = {
            "number": number,
            "title": f"Change {number}",
            "body": body,
            "state": "OPEN",
            "isDraft": False,
            "baseRefName": base,
            "headRefName": branch,
            "headRefOid": head,
            "isCrossRepository": False,
            "mergeCommit": None,
            "author": {"login": "author"},
            "comments": [{"author": {"login": "author"}, "body": comment}] if comment else [],
        }


class Ghstack(Tool):
    def push(self, number, parent, commit):
        base, head, orig = (f"gh/author/{number}/{kind}" for kind in ("base", "head", "orig"))
        parents = self.pushed.get(base), self.project.head(self.target)
        below = self.write(base, parent, parents, "Update (base update)\n\n[ghstack-poisoned]")
        self.write(head, commit, (self.pushed.get(head), below), "Update\n\n[ghstack-poisoned]")
        self.project.git("update-ref", f"refs/heads/{orig}", commit)
        rows = (f"* {'__->__ ' * (n == number)}#{n}" for n in reversed(self.changes))
        self.record(number, base, head, "\n".join([GHSTACK, *rows]))

    def land(self, number, state="MERGED"):
        """`ghstack land` has GitHub take the pull for merged. PyTorch's bot closes it."""
        trailer = f"Pull-Request: https://github.com/acme/widgets/pull/{number}"
        self.project.commit(self.changes.pop(number), f"Change {number}\n\n{trailer}")
        pull = self.project.pulls[number]
        pull |= {"state": state, "mergeCommit": {"oid": pull["headRefOid"]}}
        self.project.git("branch", "-q", "-D", pull["baseRefName"], pull["headRefName"])


class Spr(Tool):
    """It writes no list of the stack."""

    prefix = "users/author/spr/"

    def push(self, number, parent, commit):
        head, fork = f"{self.prefix}change-{number}", self.project.head(self.target)
        base, below = self.target, fork
        if parent != fork:
            base = f"{self.prefix}{self.target}.change-{number}"
            message = "[spr] changes introduced through rebase\n\nCreated using spr 1.3.7"
            below = self.write(base, parent, (self.pushed.get(base), fork), message)
        message = "[spr] initial version\n\nCreated using spr 1.3.7"
        self.write(head, commit, (self.pushed.get(head, fork), below), message)
        self.record(number, base, head)


class Graphite(Tool):
    """As while it merges a stack: each upper pull is on a branch that holds its parent's head."""

    def push(self, number, parent, commit):
        base = self.target
        if parent != self.project.head(self.target):
            self.project.git("branch", "-f", base := f"graphite-base/{number}", parent)
        self.project.git("branch", "-f", f"pr{number}", commit)
        rows = [f"* **#{n}**{' 👈' * (n == number)}" for n in reversed(self.changes)]
        foot = f"* `{self.target}`\n\nThis stack of pull requests is managed by Graphite."
        self.record(number, base, f"pr{number}", comment="\n".join([*rows, foot]))
