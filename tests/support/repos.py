"""Real git repositories, with pinned authors and dates so that commit ids repeat."""

import os
import subprocess


class Repo:
    def __init__(self, path):
        self.path = path
        self.clock = 1_700_000_000
        path.mkdir(parents=True)
        self.git("init", "-q", "-b", "main")

    def git(self, *arguments):
        self.clock += 60
        env = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        for role in ("AUTHOR", "COMMITTER"):
            env[f"GIT_{role}_NAME"] = "Test"
            env[f"GIT_{role}_EMAIL"] = "test@example.com"
            env[f"GIT_{role}_DATE"] = f"{self.clock} +0000"
        command = ["git", "-c", "maintenance.auto=false", *arguments]  # a process less each commit
        done = subprocess.run(command, cwd=self.path, env=env, capture_output=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.decode().strip()

    def commit(self, files, message="Change"):
        """Write the files (None deletes, a shebang makes executable) and return the commit."""
        for name, content in files.items():
            path = self.path / name
            if content is None:
                path.unlink()
                continue
            data = content.encode() if isinstance(content, str) else content
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
            path.chmod(0o755 if data.startswith(b"#!") else 0o644)
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", message)
        return self.head()

    def branch(self, name, files, start="main", message=None):
        """Start a branch with one commit, or start it again as a force-push would."""
        self.git("checkout", "-q", "-B", name, start)
        return self.commit(files, message or f"Work on {name}")

    def head(self, ref="HEAD"):
        return self.git("rev-parse", ref)
