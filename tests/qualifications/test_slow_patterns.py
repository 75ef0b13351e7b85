"""A regex of the policy that never ends stops neither the service nor other pulls."""

from tests.support.project import wait_for
from tests.support.service import Service

POLICY = """
[gates.style]
kind = "source"
patterns = [{ never = '(\\w+\\s*)+= NULL' }, { never = '(a|aa)+$' }]
"""


def test_it_is_cut_off_and_named_while_the_service_answers(project):
    project.start(POLICY)
    project.pull(1, {"a.c": "a" * 80 + "b\n"})
    project.pull(2, {"b.c": "// An ordinary comment that says why it is compared with == NULL.\n"})
    with Service(project) as service:
        service.announce(1, 2)

        def ended():
            assert service.http.get("/healthz").status_code == 200
            return service.document(1)["verdict"]

        assert wait_for(ended) == "inconclusive"
        [reason] = service.document(1)["reasons"]
        assert reason["code"] == "policy_invalid"
        assert "'(a|aa)+$'" in reason["message"]
        assert service.verdict(2)["verdict"] == "pass"
