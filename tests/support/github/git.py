"""The bare repository: its refs, and git's smart HTTP for fetching."""

import base64
import gzip
import os
import subprocess

from tests.support.github.fake import verb
from tests.support.github.routes import Answer, Refusal, route

_ENV = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_PROTOCOL": "version=2"}


@verb
def set_refs(github, refs):
    """Push commits of the project to the bare repository. None deletes a ref."""
    if not github.bare.exists():
        empty = "--bare", "--template=", "-b", github.default_branch
        github.project.git("init", "-q", *empty, str(github.bare))
    if github.lagging is not None:
        github.lagging |= {ref: sha for ref, sha in refs.items() if ref.startswith("refs/pull/")}
        refs = {ref: sha for ref, sha in refs.items() if ref not in github.lagging}
    if refs:
        specs = (f"+{sha or ''}:{ref}" for ref, sha in refs.items())
        github.project.git("push", "-q", str(github.bare), *specs)
        github.refs = {ref: sha for ref, sha in (github.refs | refs).items() if sha}


@verb
def lag(github):
    """Until ``catch_up``, ``refs/pull/N/head`` stays as it is, and forks' commits are absent."""
    github.lagging = {}


@verb
def catch_up(github):
    held, github.lagging = github.lagging, None
    github.set_refs(held)


def _ref(name, sha):
    return {"ref": name, "object": {"type": "commit", "sha": sha}}


@route("GET", "/repos/{repo}/git/matching-refs/{ref}", needs="contents:read")
def matching_refs(github, request, ref):
    return [_ref(*held) for held in sorted(github.refs.items()) if held[0][5:].startswith(ref)]


@route("GET", "/repos/{repo}/git/ref/{ref}", needs="contents:read")
def get_ref(github, request, ref):
    if f"refs/{ref}" not in github.refs:
        raise Refusal(404)
    return _ref(f"refs/{ref}", github.refs[f"refs/{ref}"])


@route("GET", r"/{repo}\.git/info/refs", api=False, auth=None)
def advertise(github, request):
    return _upload_pack(github, request, "advertisement", "--advertise-refs")


@route("POST", r"/{repo}\.git/git-upload-pack", api=False, auth=None)
def upload(github, request):
    return _upload_pack(github, request, "result")


def _upload_pack(github, request, kind, *options):
    if github.private:
        basic = base64.b64decode(request.headers.get("Authorization", "").partition(" ")[2])
        request.login = github.holder(basic.decode().partition(":")[2])
        if not request.login:
            raise Refusal(401, "Bad credentials", {"WWW-Authenticate": 'Basic realm="GitHub"'})
        if not github.role(request.login) or "contents" not in github.permissions:
            raise Refusal(404)
    zipped = request.headers.get("Content-Encoding") == "gzip"
    done = subprocess.run(
        ["git", "upload-pack", "--stateless-rpc", *options, github.bare],
        input=gzip.decompress(request.content) if zipped else request.content,
        env=os.environ | _ENV,
        capture_output=True,
    )
    return Answer(done.stdout, headers={"Content-Type": f"application/x-git-upload-pack-{kind}"})
