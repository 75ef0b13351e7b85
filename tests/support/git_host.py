"""A server of several repositories over git's smart HTTP, with the Git LFS batch API."""

import base64
import gzip
import json
import os
import subprocess

from tests.support.github import Answer
from tests.support.github.server import Server
from tests.support.modules import library

TOKEN = "the-secret-token"


class GitHost:
    def __init__(self, folder):
        self.folder, self.private, self.requests = folder, set(), []
        self.protocol = 2
        self.server = Server(self._answer)
        self.url = self.server.url

    def add(self, name, files):
        repo = library(self.folder / name, files)
        repo.url = f"{self.url}/{name}.git"
        return repo

    def asked(self, name):
        return [request for request in self.requests if request.path.startswith(f"/{name}.git/")]

    def _answer(self, request):
        self.requests.append(request)
        name, _, rest = request.path[1:].partition(".git/")
        git_dir, given = self.folder / name / ".git", request.headers.get("Authorization") or ""
        if name in self.private and not base64.b64decode(given[6:]).endswith(TOKEN.encode()):
            return Answer(b"", 401, {"WWW-Authenticate": 'Basic realm="host"'})
        if not git_dir.is_dir():
            return Answer(b"", 404)
        if rest == "info/lfs/objects/batch":
            objects = [
                self._offer(name, one, given) for one in json.loads(request.content)["objects"]
            ]
            kind = {"Content-Type": "application/vnd.git-lfs+json"}
            return Answer(json.dumps({"objects": objects}).encode(), headers=kind)
        if rest.startswith("lfs/"):
            return Answer((git_dir / rest).read_bytes())
        return self._upload_pack(request, git_dir, advertise=rest == "info/refs")

    def _offer(self, name, wanted, authorization):
        place = "lfs/objects/{0:.2}/{1}/{0}".format(wanted["oid"], wanted["oid"][2:4])
        if not (self.folder / name / ".git" / place).exists():
            return wanted | {"error": {"code": 404, "message": "Object does not exist"}}
        header = {"Authorization": authorization} if authorization else {}
        link = {"href": f"{self.url}/{name}.git/{place}", "header": header}
        return wanted | {"actions": {"download": link}}

    def _upload_pack(self, request, git_dir, advertise):
        zipped = request.headers.get("Content-Encoding") == "gzip"
        done = subprocess.run(
            ["git", "upload-pack", "--stateless-rpc", *["--advertise-refs"] * advertise, git_dir],
            input=gzip.decompress(request.content) if zipped else request.content,
            env=os.environ | {"GIT_PROTOCOL": f"version={self.protocol}"},
            capture_output=True,
        )
        old = b"001e# service=git-upload-pack\n0000" * (advertise and self.protocol == 0)
        kind = "advertisement" if advertise else "result"
        headers = {"Content-Type": f"application/x-git-upload-pack-{kind}"}
        return Answer(old + done.stdout, headers=headers)
