"""Edges from comments, maintainers and other repositories, at a real service."""

from tests.support.project import NAME, Project
from tests.support.service import Events, Service


def edges(document):
    return [(p["pull"], p["source"], p["quote"]) for p in document["prerequisites"]]


def test_a_maintainer_edits_edges_and_the_range(project):
    project.start()
    first = project.pull(1, {"one": "x"})
    project.pull(2, {"two": "x"}, start="pr1")
    project.pull(3, {"three": "x"}, start="pr2", base="pr2")
    with Service(project) as service:
        maintainer, url = service.token("maintainer"), service.pull_url(2)

        def send(method, path, number=2, headers=maintainer, **body):
            where = f"{service.pull_url(number)}/{path}"
            return service.http.request(method, where, json=body, headers=headers)

        def edit(pull, action, **more):
            return send("POST", "edges", pull=pull, action=action, **more)

        service.announce(1, 2, 3)
        assert service.verdict(2).codes == ["undeclared_commits"]
        assert edit(1, "add", headers={}).status_code == 401
        assert edit(1, "add", headers=service.token("reviewer")).status_code == 403
        for status, words, answer in [
            (400, "itself", edit("#2", "add")),
            (400, "cycle", edit(3, "add")),
            (404, "that stackqual knows", edit(99, "add")),
            (404, "no pull 99", edit(1, "add", number=99)),
            (400, "not a pull", edit("the scheduler patch", "add")),
            (400, "not a repository", edit("../x#1", "add")),
            (400, "action", edit(1, "drop")),
            (400, "does not depend directly", edit(1, "remove")),
            (404, "No maintainer", edit(1, "undo")),
            (400, "40 hex digits", send("PUT", "range", after="main")),
            (400, "does not contain", send("PUT", "range", after=project.head("pr3"))),
            (400, "is the head", send("PUT", "range", after=project.head("pr2"))),
            (404, "No range", send("DELETE", "range")),
        ]:
            assert answer.status_code == status, words
            assert words in answer.json()["error"]["message"]

        assert edit(1, "add", reason="uses <one>").json()["verdict"] is None
        service.announce(2)
        assert edges(service.verdict(2)) == [
            (f"{NAME}#1", "maintainer", "Added by a maintainer: uses <one>")
        ]
        assert service.verdict(3)["stack_verdict"] == "pass"
        assert "uses &lt;one&gt;" in service.http.get(f"/{NAME}/pull/2").text

        edit(1, "undo")
        service.deliver(service.comment(2, "Depends on #1"), "issue_comment")
        assert edges(service.verdict(2))[0][1] == "comment"
        edit(1, "remove")
        assert service.verdict(2).codes == ["undeclared_commits"]
        assert service.verdict(3)["stack_verdict"] == "inconclusive"
        assert service.http.get(f"{url}/edits").json()["edges"][0]["action"] == "remove"

        edit(1, "undo")
        before = [service.verdict(number)["id"] for number in (1, 2, 3)]
        assert send("PUT", "range", after=first).status_code == 202
        after = [service.verdict(number)["id"] for number in (1, 2, 3)]
        assert [old == new for old, new in zip(before, after, strict=True)] == [True, False, False]
        assert service.verdict(2).notes == ["assumed"]
        assert send("DELETE", "range").status_code == 202
        assert service.verdict(2).notes == []


def test_a_prerequisite_in_another_repository_blocks_ready_until_it_merges(project, tmp_path):
    project.start()
    project.pull(1, {"one": "x"}, body="Depends on Acme/Runtime#5")
    (tmp_path / "other").mkdir()
    other = Project(tmp_path / "other")
    other.start()
    other.pull(5, {"five": "x"})
    assert project.run("repo", "add", "acme/runtime", "--url", other.path).returncode == 0
    events = Events(other)
    with Service(project) as service:

        def announce():
            payload = events.payload(5)
            payload["repository"] = payload["pull_request"]["head"]["repo"] = {
                "full_name": "acme/runtime"
            }
            service.deliver(payload)

        service.announce(1)
        assert not service.verdict(1)["ready"]
        announce()
        assert (service.verdict(1)["verdict"], service.verdict(1)["ready"]) == ("pass", False)
        other.squash(5)
        announce()
        found = service.verdict(1)
        assert (found["ready"], found["prerequisites"][0]["merged"]) == (True, True)
