"""The CPU time of checking a stack of pulls on a C++ project, beside that of one cold build."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from measure import cpu_of, git, print_table

STACK_TARGET, REVISION_TARGET = 1.3, 0.1
CMAKE = """\
cmake_minimum_required(VERSION 3.16)
project(generated CXX)
file(GLOB sources src/*.cpp)
add_executable(program ${sources})
target_include_directories(program PRIVATE include)
target_compile_options(program PRIVATE -O1 -g1)
enable_testing()
add_test(NAME runs COMMAND program)
"""
HEADER = """\
#pragma once
#include <algorithm>
#include <map>
#include <string>
#include <vector>
std::vector<int (*)(int)>& units();
"""
MAIN = """\
#include "common.h"
std::vector<int (*)(int)>& units() { static std::vector<int (*)(int)> all; return all; }
int main() { for (auto unit : units()) if (unit(10) <= 0) return 1; }
"""
UNIT = """\
#include "common.h"
namespace {
struct Row { std::string name; int weight; };
int run(int count) {
  std::vector<Row> rows;
  for (int n = 0; n < count; n++) rows.push_back({std::to_string(n % 7), n + NUMBER});
  std::sort(rows.begin(), rows.end(), [](auto& a, auto& b) { return a.weight > b.weight; });
  std::map<std::string, int> sums;
  for (auto& row : rows) sums[row.name] += row.weight;
  return sums.begin()->second;
}
const bool registered = (units().push_back(run), true);
}
"""
DIGESTS = "find . -type f '(' -name '*.cpp.o' -o -name program ')' | sort | xargs sha256sum"
GATE = f'\n[gates.digests]\nkind = "command"\nrun = "{DIGESTS}"\n'


class Project:
    """A generated project, the policy that ``init`` writes for it, and a branch for each pull."""

    def __init__(self, folder: Path, files: int, pulls: int, incremental: bool) -> None:
        self.folder, self.repo, self.home = folder, folder / "repo", folder / "home"
        for name in ("src", "include"):
            (self.repo / name).mkdir(parents=True)
        (self.repo / "CMakeLists.txt").write_text(CMAKE)
        (self.repo / "include/common.h").write_text(HEADER)
        (self.repo / "src/main.cpp").write_text(MAIN)
        for number in range(1, files):
            self._write_unit(number, number)
        git(self.repo, "init", "-q", "-b", "main")
        self._commit()
        self._stackqual("init")
        policy = (self.repo / "stackqual.toml").read_text()
        if incremental:
            policy = re.sub(r"(?m)^caches = .*", "incremental = true", policy)
        (self.repo / "stackqual.toml").write_text(policy + GATE)
        self.build = tomllib.loads(policy)["builds"]["default"]
        self._commit()
        self.branches = [f"pull{number}" for number in range(1, pulls + 1)]
        for number, branch in enumerate(self.branches, 1):
            git(self.repo, "checkout", "-q", "-b", branch)
            self._write_unit(number, 1000 + number)
            self._commit()

    def revise(self) -> None:
        self._write_unit(len(self.branches), 2000)
        git(self.repo, "commit", "-qa", "--amend", "--no-edit")

    def check(self, branch: str) -> list[str]:
        """The digests of what stackqual built for that pull."""
        document = json.loads(self._stackqual("check", branch, "--json"))
        if document["verdict"] != "pass" or not document["sandboxed"]:
            sys.exit(f"{branch} did not pass in the sandbox: {document['reasons']}")
        (log,) = [gate["log"] for gate in document["gates"] if gate["name"] == "digests"]
        return next(self.home.glob(f"blobs/**/*{log[2:]}")).read_text().splitlines()[1:-1]

    def plain_build(self, commit: str) -> list[str]:
        """With no cache and no stackqual, at the sandbox's path. Only the first one is cold."""
        if not (tree := self.folder / "plain").exists():
            git(self.folder, "clone", "-q", "--shared", self.repo, tree)
        git(tree, "checkout", "-q", "--detach", commit)
        machine = [word for path in Path("/").iterdir() for word in ("--dev-bind-try", path, path)]
        command = ["bwrap", *machine, "--bind", tree, "/stackqual/tree"]
        script = f"cd /stackqual/tree && ({self.build['run']}) > /dev/null && {DIGESTS}"
        env = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8", **self.build.get("env", {})}
        printed = subprocess.check_output([*command, "sh", "-c", script], env=env, text=True)
        return printed.splitlines()

    def _write_unit(self, number: int, value: int) -> None:
        (self.repo / f"src/unit{number:03}.cpp").write_text(UNIT.replace("NUMBER", str(value)))

    def _commit(self) -> None:
        git(self.repo, "add", ".")
        git(self.repo, "commit", "-qm", "Change")

    def _stackqual(self, *arguments: str) -> str:
        env = {k: v for k, v in os.environ.items() if not k.startswith("STACKQUAL_")}
        env |= {"STACKQUAL_HOME": str(self.home), "STACKQUAL_SANDBOX": "required"}
        command = [sys.executable, "-m", "stackqual", *arguments]
        done = subprocess.run(command, cwd=self.repo, env=env, capture_output=True, text=True)
        return done.stdout or sys.exit(done.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=300)
    parser.add_argument("--pulls", type=int, default=10)
    parser.add_argument("--incremental", action="store_true", help="in place of the caches")
    options = parser.parse_args()
    if not 0 < options.pulls < options.files:
        parser.error("each pull needs a file of its own")
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder), options.files, options.pulls, options.incremental)
        top = project.branches[-1]
        stack, _ = cpu_of(lambda: project.check(top))
        built = {git(project.repo, "rev-parse", b): project.check(b) for b in project.branches}
        first_revision = git(project.repo, "rev-parse", top)
        project.revise()
        revision, digests = cpu_of(lambda: project.check(top))
        built[git(project.repo, "rev-parse", top)] = digests
        cold, plain = cpu_of(lambda: project.plain_build(first_revision))
        same = sum(project.plain_build(commit) == digests for commit, digests in built.items())

    rows = [
        ("Work", "CPU s", "Of a cold build", "Target"),
        ("One cold build", f"{cold:.1f}", "", ""),
    ]
    measured = {
        f"{options.pulls} pulls, from an empty home": (stack, STACK_TARGET),
        "The top pull's next revision": (revision, REVISION_TARGET),
    }
    for work, (seconds, target) in measured.items():
        rows.append((work, f"{seconds:.1f}", f"{seconds / cold:.2f}", str(target)))
    print_table(rows)
    print(
        f"{same} of {len(built)} trees have the same {len(plain)} files as a build with no cache."
    )
    if same < len(built) or any(seconds > target * cold for seconds, target in measured.values()):
        sys.exit("A target was missed.")


if __name__ == "__main__":
    main()
