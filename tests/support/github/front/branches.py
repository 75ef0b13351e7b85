"""Does on the fake what the user would do on GitHub for each change to their branches."""

from collections import defaultdict


class Branches:
    def __init__(self, github, say):
        self._github, self._copy, self._say = github, github.project, say
        self._default, self._seen = github.default_branch, None
        self.heads = defaultdict(list)
        """All that each pull has had, so that a stack outlasts an amended layer."""

    def follow(self):
        github, now = self._github, self._copy.branches()
        if now == self._seen or self._default not in now:
            return
        target, before = now[self._default], github.refs.get(f"refs/heads/{self._default}")
        with github.lock:
            if target != before:
                github.move_branch(self._default, target)
                self._say(f"{self._default} is at {target[:7]}")
            for branch, number in self._open().items():
                self._end(number, now.get(branch), target, before)
            ahead = {branch: self._copy.commits(head, target) for branch, head in now.items()}
            for branch in sorted(filter(ahead.get, ahead), key=lambda name: len(ahead[name])):
                self._update(branch, ahead[branch])
        self._seen = now

    def _open(self):
        pulls = self._github.pulls.items()
        return {pull["head"]["ref"]: number for number, pull in pulls if pull["state"] == "open"}

    def _end(self, number, head, target, before):
        """A pull is merged once the target holds it, and closed if nothing of it is left."""
        github, commits = self._github, self._copy.commits
        if head and commits(head, target):
            return
        if head and head != github.head(number) and commits(head, before):
            github.move_head(number, head)  # Committed and merged between two looks.
        if commits(github.head(number), target):
            github.close_pull(number)
            self._say(f"#{number} is closed")
        else:
            github.mark_merged(number, target)
            self._say(f"#{number} is merged")
        ended = github.pulls[number]
        for child in self._open().values():
            if self._base_of(child) == ended["head"]["ref"]:
                github.edit(child, base=self._base_of(number))
        github.move_branch(ended["head"]["ref"], None)

    def _update(self, branch, ahead):
        github, head, number = self._github, ahead[0], self._open().get(branch)
        if number and github.head(number) == head:
            return
        base, own = self._place(branch, ahead)
        if not own:  # A branch that was only just made, on top of another.
            return
        messages = [self._copy.message(commit) for commit in reversed(own)]
        text = {"title": messages[0][0], "body": "\n\n".join(b for _, b in messages if b) or None}
        if number:
            github.move_head(number, head)
            changed = {name: to for name, to in text.items() if github.pulls[number][name] != to}
            github.edit(number, base=base != self._base_of(number) and base, **changed)
            self._say(f"#{number} is now at {head[:7]}")
        else:
            github.open_branch(number := len(github.pulls) + 1, branch, head, base, **text)
            self._say(f"#{number} is opened, from {branch} into {base}: {text['title']}")
        self.heads[number].append(head)

    def _place(self, branch, ahead):
        """The nearest open pull beneath it, or the default branch; and its commits above that."""
        below = {
            head: other
            for other, number in self._open().items()
            if not self._rests_on(other, branch)
            for head in self.heads[number]
        }
        for index, commit in enumerate(ahead):
            if commit in below:
                return below[commit], ahead[:index]
        return self._default, ahead

    def _rests_on(self, upper, lower):
        pulls = self._open()
        while upper != lower and upper in pulls:
            upper = self._base_of(pulls[upper])
        return upper == lower

    def _base_of(self, number):
        return self._github.pulls[number]["base"]["ref"]
