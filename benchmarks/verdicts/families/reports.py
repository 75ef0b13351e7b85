"""Reports with the oddities of tools that are too slow to run here, or are not installed.

A shell script runs the suite's tests for real, and writes the report in the tool's shape.
"""

from benchmarks.verdicts.cases import Variant
from benchmarks.verdicts.families.runners import gate, shell_check, shell_library
from benchmarks.verdicts.families.suite import Suite, Test
from benchmarks.verdicts.forge import Files

_RUNNER = """\
. src/calc.sh
status=0
open() { printf '<testcase classname="%s" name="%s" file="%s">' "$group" "$1" "$file"; }
skip() { open "$1"; echo '<skipped/></testcase>'; }
failure='<failure message="wrong result">wrong result</failure>'
CHECK
run() {
  echo '<testsuites><testsuite name="calc">'
  for file in tests/*.sh; do group=$(basename "$file" .sh); . "./$file"; done
  echo '</testsuite></testsuites>'
}
"""
_ONCE = 'check() { open "NAME"; eval "$2" || { status=1; echo "$failure"; }; END; }'
_PLAIN = _ONCE.replace("END", "echo '</testcase>'")
_CHECKS = {
    "colour": _ONCE.replace("NAME", "$1").replace(
        "END", r"printf '<system-out>\033[32mdone&#27;[0m</system-out></testcase>\n'"
    ),
    "empty-name": _PLAIN.replace("NAME", "$1"),
    "addresses": _PLAIN.replace("NAME", "$1/0x55$(od -An -N5 -tx1 /dev/urandom | tr -d ' ')"),
    "link": _PLAIN.replace("NAME", "$1"),
    # gotestsum lists each try as a test case of the same name.
    "gotestsum": """check() {
  for try in 1 2 3; do
    open "$1"
    eval "$2" && { echo '</testcase>'; return; }
    echo "$failure</testcase>"
  done
  status=1
}""",
    # Surefire lists the tries inside one test case.
    "surefire": """check() {
  open "$1"
  if eval "$2"; then :
  elif eval "$2"; then echo '<flakyFailure message="wrong result"/>'
  else status=1; echo "$failure"'<rerunFailure message="wrong result"/>'
  fi
  echo '</testcase>'
}""",
}


class Reports(Suite):
    family = "reports"
    variants = (
        Variant("colour", 3, 4),
        Variant("empty-name", 3, 4),
        Variant("addresses", 3, 4),
        Variant("link", 3, 4),
        Variant("gotestsum", 5, 5, 0, "retries"),
        Variant("surefire", 4, 4, 0, "retries"),
    )

    def policy(self) -> str:
        if self.variant == "link":
            return gate("sh run-tests.sh", "reports = ['testlogs/**/test.xml']")
        return gate("sh run-tests.sh {output}")

    def pattern(self, test: Test) -> str:
        return f"*{test.name}*"

    def sources(self) -> Files:
        runner = _RUNNER.replace("CHECK", _CHECKS[self.variant])
        if self.variant == "link":
            runner += 'mkdir -p "$HOME/.cache/testlogs/calc"\n'
            runner += 'ln -sfn "$HOME/.cache/testlogs" testlogs\nset testlogs/calc/test.xml\n'
        files = {"run-tests.sh": runner + 'run >"$1"\nexit $status\n'}
        for group, tests in self.groups().items():
            files[f"tests/{group}.sh"] = "".join(
                f"skip {t.name}\n" if t.mark else f"check {t.name} '{shell_check(t)}'\n"
                for t in tests
            )
        if self.variant == "empty-name":
            files["tests/unnamed.sh"] = "check '' true\n"
        return {**shell_library(self), **files}
