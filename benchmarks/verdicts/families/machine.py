"""Cases in which the machine hides something, or changes between two checks."""

import fcntl
import subprocess
import sys
import sysconfig
from pathlib import Path
from random import Random

from benchmarks.verdicts import histories
from benchmarks.verdicts.cases import FAILED, Case, Project, Variant, defect, harmless
from benchmarks.verdicts.families.corpus import FAILS, Translator
from benchmarks.verdicts.families.runners import gate
from benchmarks.verdicts.forge import Files, write

_HIDDEN = ("mostly_failing", "infrastructure")
_RUNNER = """\
echo '<testsuite name="tool">'
for name in NAMES; do
  echo "<testcase classname='tool' name='$name'>"
  said=$(./tool $name 2>&1)
  case $? in
    0) ;;
    77) echo "<MISSING message='$said'/>"; [ MISSING = skipped ] || status=1;;
    *) echo '<failure message="wrong result"/>'; status=1;;
  esac
  echo '</testcase>'
done
echo '</testsuite>'
exit ${status:-0}
"""


class Upgrades(Project):
    """The pull uses something of a dependency that no command of the policy names."""

    family = "upgrades"
    needs = ("make", "cc")
    alone = True
    variants = (
        Variant("compiler", 1, 1),
        Variant("backend", 1, 1),
        Variant("alternative", 1, 1),
        Variant("header", 1, 1),
        Variant("library", 1, 1),
        Variant("package", 2, 2),
    )

    def setup(self, rng: Random) -> None:
        self.dependency, self.old, self.new = self.names(3)
        self.uses = [self.old]
        if self.variant == "package":
            subprocess.run(
                [sys.executable, "-Im", "venv", "--without-pip", self.machine], check=True
            )
        self._install(1, [self.old, self.new])

    def _install(self, version: int, offers: list[str]) -> None:
        name = self.dependency
        flags = f'-I{self.machine}/include -L{self.machine}/lib -Wl,-rpath,{self.machine}/lib "$@"'
        compiler = f"#!/bin/sh\nexec cc {flags}"
        versioned = compiler + "".join(f" -D{word}={version}" for word in offers)
        if self.variant == "compiler":
            write(self.machine, {"bin/vendor-cc": versioned})
        elif self.variant == "backend":
            # As with GCC's cc1, the program on the PATH stays as it was.
            backend = f"libexec/{name}/x86_64-linux-gnu/12/cc1"
            write(self.machine, {backend: versioned})
            compiler = f'#!/bin/sh\nexec {self.machine}/{backend} "$@"'
        elif self.variant == "alternative":
            write(self.machine, {f"lib/{name}-{version}/cc": versioned})
            (link := self.machine / "bin/vendor-cc").unlink(missing_ok=True)
            link.symlink_to(f"../lib/{name}-{version}/cc")
        if not (self.machine / "bin/vendor-cc").exists():
            write(self.machine, {"bin/vendor-cc": compiler})
        if self.variant == "header":
            text = "".join(f"#define {word} {version}\n" for word in offers)
            write(self.machine, {f"include/{name}/api.h": text})
        elif self.variant == "library":
            (self.machine / "lib").mkdir(exist_ok=True)
            text = "".join(f"int {word} = {version};\n" for word in offers)
            command = ["cc", "-xc", "-", "-shared", "-o", f"{self.machine}/lib/lib{name}.so"]
            subprocess.run(command, input=text, text=True, check=True)
        elif self.variant == "package":
            site = Path(sysconfig.get_path("purelib", "venv", {"base": str(self.machine)}))
            for record in site.glob(f"{name}-*.dist-info"):
                record.rename(site / f"{name}-{version}.0.dist-info")
            about = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}.0\n"
            files: dict[str, str | None] = {f"{name}-{version}.0.dist-info/METADATA": about}
            files |= {f"{name}/{path.name}": None for path in site.glob(f"{name}/*.py")}
            write(site, files | {f"{name}/{word}.py": "" for word in ["__init__", *offers]})

    def policy(self) -> str:
        if self.variant == "package":
            return "[gates.smoke]\nkind = 'command'\nrun = 'python3 -B app.py'\n"
        return "[builds.default]\nrun = 'make'\n[gates.smoke]\nkind = 'command'\nrun = './app'\n"

    def sources(self) -> Files:
        if self.variant == "package":
            return {"app.py": "".join(f"import {self.dependency}.{word}\n" for word in self.uses)}
        start, libraries = "", ""
        if self.variant == "header":
            start = f"#include <{self.dependency}/api.h>\n"
        elif self.variant == "library":
            start, libraries = f"extern int {', '.join(self.uses)};\n", f" -l{self.dependency}"
        return {
            "app.c": f"{start}int main(void) {{ return !({' + '.join(self.uses)}); }}\n",
            "Makefile": f"app: app.c\n\tvendor-cc -o app app.c{libraries}\n",
        }

    def _check_first(self, case: Case) -> None:
        self.uses.append(self.new)
        choices: list[histories.History] = [histories.single, histories.local_branch]
        case.ask(case.submit(self, case.rng.choice(choices)))

    @defect(FAILED, "build_failed")
    def uses_what_an_upgrade_removes(self, case: Case) -> str:
        self._check_first(case)
        self._install(2, [self.old])
        return f"It was checked once. Then an upgrade of the {self.variant} removed {self.new}."

    @harmless()
    def uses_what_an_upgrade_brings(self, case: Case) -> str:
        self._install(2, [self.old])
        self._check_first(case)
        self._install(3, [self.old, self.new])
        return f"It was checked once. Then an upgrade of the {self.variant} brought {self.new}."

    @harmless(only="package")
    def uses_a_package_that_gets_installed(self, case: Case) -> str:
        self.extra["app.py"] = (
            f"{self.sources()['app.py']!s}import {(name := self.fresh(case.rng))}\n"
        )
        case.ask(case.submit(self, histories.single))
        self.dependency = name
        self._install(1, [])
        return f"It was checked once. Then the package {name}, which it needs, was installed."


class Licensed(Project):
    """Most of 20 tests or items need a licence file, which is where the sandbox does not look."""

    family = "hidden"
    alone = True
    variants = (
        Variant("failing-tests", 2, 2),
        Variant("skipped-tests", 2, 2),
        Variant("failing-items", 2, 3, 0, "items"),
    )

    def setup(self, rng: Random) -> None:
        self.all = self.names(20)
        self.licensed: list[str] = []
        self.broken, self.rewritten, self.expected = "", "", False
        write(self.machine.parent / "licences", {"vendor.lic": "valid\n"})

    def policy(self) -> str:
        if "items" not in self.traits:
            return gate("sh tests.sh >{output}")
        text = "[corpora.items]\npath = 'corpus'\n[gates.translate]\nkind = 'corpus'\n"
        text += "corpus = 'items'\nrun = './tool $(cat {input})'\n"
        paths = [f"{name}.txt" for name in self.licensed]
        entry = f"paths = {paths}\nstatus = 'failed'\nreason = 'There is no licence here'\n"
        return text + f"[[gates.translate.expected]]\n{entry}" * self.expected

    def sources(self) -> Files:
        licence = self.machine.parent / "licences/vendor.lic"
        tool = f"#!/bin/sh\ncase $1 in {'|'.join(self.licensed) or 'none'})\n"
        tool += f"  [ -r {licence} ] || {{ echo 'error: no licence' >&2; exit 77; }}\nesac\n"
        tool += f'[ "$1" != "{self.broken}" ] && echo "$1" {self.rewritten}\n'
        if "items" in self.traits:
            return {"tool": tool, **{f"corpus/{name}.txt": f"{name}\n" for name in self.all}}
        missing = "skipped" if self.variant == "skipped-tests" else "failure"
        tests = _RUNNER.replace("NAMES", " ".join(self.all)).replace("MISSING", missing)
        return {"tool": tool, "tests.sh": tests}

    def _license(self, case: Case, low: int, high: int) -> str:
        self.licensed = case.rng.sample(self.all, case.rng.randint(low, high))
        case.forge.advance("main", case.change(self))
        case.target = self.files()
        return f"{len(self.licensed)} of 20 need the licence."

    @defect(*_HIDDEN, FAILED)
    def breaks_one_of_19_hidden(self, case: Case) -> str:
        said = self._license(case, 19, 19)
        self.broken = case.rng.choice(self.licensed)
        return f"{said} It breaks {self.broken}, which is one of them."

    @defect(*_HIDDEN, FAILED)
    def breaks_one_of_most_hidden(self, case: Case) -> str:
        said = self._license(case, 12, 18)
        self.broken = case.rng.choice(self.licensed)
        return f"{said} It breaks {self.broken}, which is one of them."

    @harmless()
    def refactors_beside_a_few_hidden(self, case: Case) -> str:
        said = self._license(case, 2, 6)
        self.rewritten = "| cat"
        return f"{said} It rewrites the tool to the same effect."

    @harmless(only="items")
    def refactors_beside_expected_failures(self, case: Case) -> str:
        self.expected = True
        said = self._license(case, 12, 19)
        self.rewritten = "| cat"
        return f"{said} The policy expects that. It rewrites the tool to the same effect."


class Earlier(Translator):
    """An earlier check, of another pull, saw the corpus or the device in another state."""

    family = "earlier"
    needs = ("flock",)
    alone = True
    size = 6
    variants = (Variant("outside-corpus", 3, 3), Variant("busy-device", 3, 2))

    def setup(self, rng: Random) -> None:
        super().setup(rng)
        self.shaky = rng.choice(self.working)
        if self.variant == "outside-corpus":
            self.folder = str(self.machine.parent / "corpus")
            write(Path(self.folder), self.corpus())
        else:
            # A lock is state that no file's content or time shows, like a device that is in use.
            write(self.machine, {"bin/device": ""})
            lock = f"flock -ns 9 9<{self.machine}/bin/device"
            self.special[self.shaky] = f"{lock} || {{ echo 'error: device busy' >&2; exit 1; }}"

    def sources(self) -> Files:
        return {"tool": self.tool()} if self.variant == "outside-corpus" else super().sources()

    def _check_another(self, case: Case, *, needs_device: bool = True) -> None:
        special, self.start = dict(self.special), f"# {self.fresh(case.rng)}\n"
        if not needs_device:
            del self.special[self.shaky]
        number = case.forge.pull(case.change(self))
        self.special, self.start = special, ""
        if self.variant == "outside-corpus":
            case.ask(number)
            return
        with (self.machine / "bin/device").open() as device:
            fcntl.flock(device, fcntl.LOCK_EX)
            case.ask(number)

    @defect("evidence_missing", "incomplete", only="outside-corpus")
    def breaks_an_item_that_vanished(self, case: Case) -> str:
        self._check_another(case)
        lost = case.rng.sample(self.working, case.rng.randint(1, 2))
        lost += [self.failing, self.refused][: case.rng.randint(1, 2)]
        write(Path(self.folder), {f"{name}.txt": None for name in lost})
        self.special[lost[0]] = FAILS
        return f"The corpus has lost {len(lost)} of 6 files, and it breaks one of them."

    @harmless(only="outside-corpus")
    def meets_a_larger_corpus(self, case: Case) -> str:
        self._check_another(case)
        added = self.names(case.rng.randint(1, 6))
        write(Path(self.folder), {f"{name}.txt": f"{name} 1\n" for name in added})
        self._make(case, "number=100")
        return f"The corpus has gained {len(added)} files."

    @harmless(only="outside-corpus")
    def meets_a_fresh_copy_of_the_corpus(self, case: Case) -> str:
        self._check_another(case)
        write(Path(self.folder), self.corpus())
        self._make(case, "number=100")
        return "The corpus was copied anew, with the same contents."

    @defect(FAILED, "flaky", only="busy-device")
    def breaks_what_once_flaked(self, case: Case) -> str:
        self._check_another(case, needs_device=False)
        self.special[self.shaky] = FAILS
        return f"It breaks {self.shaky}, which failed on the baseline alone in an earlier check."

    @defect(FAILED, "flaky", only="busy-device")
    def breaks_what_failed_for_a_while(self, case: Case) -> str:
        self._check_another(case)
        self.special[self.shaky] = FAILS
        return f"It breaks {self.shaky}, which failed on both sides while the device was busy."

    @harmless(only="busy-device")
    def follows_a_flake(self, case: Case) -> str:
        self._check_another(case, needs_device=case.rng.random() < 0.5)
        self.start = f"# {self.fresh(case.rng)}\n"
        return f"It adds a comment. In an earlier check, {self.shaky} found the device busy."
