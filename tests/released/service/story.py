"""What a team does on GitHub and through the API, until every table has rows."""

import time
from contextlib import closing
from sqlite3 import connect

from tests.released.service import AS_ADMIN, UNFINISHED, sample
from tests.support.project import NAME, wait_for

API = f"/api/v1/repos/{NAME}"


class Story:
    def __init__(self, github, service, lab):
        self.github, self.service, self.lab = github, service, lab

    def play(self):
        for step in (
            self.land_one,
            self.review_one,
            self.decide_on_one,
            self.leave_some_inconclusive,
            self.sign_in,
            self.stop_in_an_outage,
        ):
            print(time.strftime("%T"), step.__name__.replace("_", " "), flush=True)
            step()

    def land_one(self):
        github = self.github
        github.open(1, {"README": "Widgets\n"}, title="Add a README")
        self.judged(1, "pass")
        github.review(1, "approved")
        github.squash_merge(1)

    def review_one(self):
        github = self.github
        github.open(2, sample.FAILS_FOCUSED, title="Speed up the kernel ⚡", body="Twice as fast.")
        self.judged(2, "fail")
        reviewed = github.force_push(2, sample.FAILS_FULL)
        self.attest(self.judged(2, "fail"), "fail")
        raised = {"severity": "P1", "title": "It drops alpha", "body": "See `a.txt`."}
        self.ask("POST", "pulls/2/findings", **raised, head=reviewed, file="src/tool", line=2)
        self.ask("POST", "pulls/2/findings/1/replies", body="Agreed.")
        self.ask("POST", "pulls/2/findings", severity="P3", title="No large items")
        self.ask("POST", "pulls/2/findings/2/accept", body="Later.", link="https://example.com/1")
        thread = github.remark(
            github.review(2, "commented"), "src/count", 3, "P2: The bank is lost"
        )
        mended = github.push(2, sample.MENDED)
        github.resolve_thread(thread)
        self.attest(self.judged(2, "inconclusive"), "pass")
        self.ask("POST", "pulls/2/findings/1/repair", commit=mended, test="a.txt", gate="corpus")
        self.ask("POST", "pulls/2/findings/1/resolve", body="Verified.")
        self.ask("POST", "pulls/2/approvals", head=mended, reason="It reads well.")
        passed = self.judged(2, "pass")
        self.ask("POST", "references", name="first", qualification=passed["id"], reason="A record.")
        github.enqueue(2)

    def decide_on_one(self):
        github = self.github
        broken = {"src/tool": sample.script('grep -q alpha "$1" && exit 1\ncp "$1" "$2"')}
        head = github.open(3, broken, base="pr2", body="Depends on #2")
        self.judged(3, "fail")
        waiver = {"head": head, "reason": "Known."}
        self.ask("POST", "pulls/3/waivers", **waiver, gate="corpus", items=["a.txt"])
        self.ask("POST", "pulls/3/waivers", **waiver, gate="hardware")
        self.ask("PUT", "pulls/3/snapshot", reason="Not to be merged.")
        self.judged(3, "fail")

    def leave_some_inconclusive(self):
        github = self.github
        head = github.open(4, {"4": "4\n"}, by="stranger", fork=True, body="Depends on #99")
        github.comment(4, f"/stackqual approve {head}", by="reviewer")
        self.judged(4, "inconclusive")
        github.open(5, {"unserved": "5\n"})
        self.judged(5, "inconclusive")
        head = github.open(6, {"gives": "6\n"})
        self.judged(6, "pass")
        self.ask("POST", "pulls/6/own-policy", head=head, reason="Read and understood.")
        self.ask("POST", "pulls/4/edges", pull=f"{NAME}#6", action="add", reason="It uses that.")
        self.judged(6, "pass")
        github.open(7, {"needs": "7\n"}, draft=True)
        self.judged(7, "inconclusive")

    def sign_in(self):
        used, _unused = (self.service.project.run("token", "link").stdout for _ in range(2))
        self.service.http.get(used[used.index("/-/") :].strip())

    def stop_in_an_outage(self):
        github = self.github
        wait_for(lambda: not self.rows("jobs") and not self.rows("pulls WHERE stale"))
        github.open(UNFINISHED, {"slow": "8\n"})
        github.deliver(self.service.url)
        slow = "jobs WHERE spec LIKE '%sleep%' AND spec LIKE '%\"action\":\"gate\"%' AND running"
        wait_for(lambda: self.rows(f"{slow} > 0") and self.rows(f"{slow} = 0"))
        github.down = True
        github.review(6, "approved", by="admin")
        github.comment(6, "P1: Written while GitHub could not be asked", by="maintainer")
        github.deliver(self.service.url)
        wait_for(lambda: self.rows("unweighed_reviews"))
        wait_for(lambda: self.rows("report_pauses") and not self.rows("qualifications WHERE dirty"))

    def judged(self, number, verdict):
        """The document of the pull's present head."""
        self.github.deliver(self.service.url)
        address = f"{API}/pulls/{number}/qualification?wait=300&head={self.github.head(number)}"
        found = self.service.http.get(address, timeout=None).json()
        assert found.get("verdict") == verdict, found.get("reasons", found)
        return found

    def attest(self, document, outcome):
        result = {"gate": "hardware", "commit": document["candidate"]["commit"], "outcome": outcome}
        result |= {"baseline": "pass", "host": "rack-1", "device": "gfx1250", "image": "rocm:7"}
        result |= {"summary": "512 compared", "link": "https://example.com/runs/1", "log": "done"}
        self.ask("POST", f"pulls/{document['number']}/attestations", self.lab, **result)

    def ask(self, method, path, headers=AS_ADMIN, /, **body):
        answer = self.service.http.request(method, f"{API}/{path}", json=body, headers=headers)
        assert answer.is_success, f"{path}: {answer.text}"

    def rows(self, where):
        with closing(connect(self.service.project.home / "stackqual.db")) as database:
            return database.execute(f"SELECT count(*) FROM {where}").fetchone()[0]
