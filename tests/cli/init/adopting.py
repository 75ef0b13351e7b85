"""A project takes up the policy that ``init`` writes, and changes are judged by it."""

import re

from stackqual.cli.init.policy import write_policy
from stackqual.cli.init.project import Project


def adopt(project, files):
    project.commit(files)
    written = write_policy(Project(project.path), force=False)
    project.commit({}, "Add a policy")
    return " ".join(written.warnings)


def judge(project, *changes):
    """One stack with a layer for each, from main's work tree. Their verdicts, and the report."""
    for number, files in enumerate(changes):
        project.branch(f"layer{number}", files, "HEAD")
    project.git("checkout", "-q", "main")
    done = project.run("check", f"layer{number}")
    assert done.returncode != 2, done.stderr
    print(report := done.stdout)  # For pytest to show if the test fails.
    table = re.findall(r"^layer\d +([A-Z]+) ", report, re.MULTILINE)
    return table or report.split()[:1], report
