"""The suite of suite.py, as each real test runner has it."""

import subprocess
from random import Random

from benchmarks.verdicts.cases import Case, Variant, defect
from benchmarks.verdicts.families.suite import GONE, Suite, Test
from benchmarks.verdicts.forge import Files


def gate(run: str, more: str = "") -> str:
    return f"[gates.unit]\nkind = 'tests'\nrun = '{run}'\n{more}\n"


def shell_library(suite: Suite) -> Files:
    lines = []
    for name, function in suite.code.items():
        flake = f'[ -e "$TMPDIR/{name}" ] || {{ : >"$TMPDIR/{name}"; echo 0; return; }}; '
        lines.append(
            f"{name}() {{ {flake * function.flaky}echo $(({function.expression('$1')})); }}"
        )
    return {"src/calc.sh": "\n".join(lines) + "\n"}


def shell_check(test: Test) -> str:
    wanted = "-gt 0" if test.loose else f"-eq {test.expected}"
    return f'[ "$({test.function} {test.argument})" {wanted} ]'


def c_library(suite: Suite) -> Files:
    code = [f"int {name}(int x) {{ return {f.expression()}; }}\n" for name, f in suite.code.items()]
    header = [f"int {name}(int x);\n" for name in suite.code]
    return {"src/calc.c": "".join(code), "src/calc.h": "".join(header)}


def comparison(test: Test, prefix: str = "") -> str:
    wanted = "> 0" if test.loose else f"== {test.expected}"
    return f"{prefix}{test.function}({test.argument}) {wanted}"


class Pytest(Suite):
    family = "pytest"
    needs = ("pytest",)
    variants = (
        Variant("plain", 8, 9, 1, "xfail listed"),
        Variant("subtests", 4, 4, 0, "grouped"),
        Variant("first-failure", 1, 1, 0, "stops"),
        Variant("reruns", 3, 3, 0, "retries"),
    )

    def policy(self) -> str:
        options = {"first-failure": " -x", "reruns": " -p pytest_rerunfailures --reruns 2"}
        run = f"pytest -q -p no:cacheprovider{options.get(self.variant, '')} --junitxml={{output}}"
        return gate(run, "env = { PYTEST_DISABLE_PLUGIN_AUTOLOAD = '1' }")

    def pattern(self, test: Test) -> str:
        return f"tests/test_{test.group}.py::{test.name}"

    def sources(self) -> Files:
        code = "CALLED = set()\n"
        for name, function in self.code.items():
            flake = f"    if {name} not in CALLED:\n        CALLED.add({name})\n        return 0\n"
            code += f"\n\ndef {name}(x):\n{flake * function.flaky}"
            code += f"    return {function.expression()}\n"
        left_out = [f" --deselect {self.pattern(t)}" for t in self.tests if t.mark == "unlisted"]
        settings = f"[pytest]\npythonpath = src\naddopts = --tb=short{''.join(left_out)}\n"
        files = {"src/calc.py": code, "pytest.ini": settings}
        for group, tests in self.groups().items():
            text = "import pytest\n\nimport calc\n"
            if "grouped" in self.traits:
                text += f"\n\ndef test_{group}(subtests):\n"
            for test in tests:
                check = f"assert {comparison(test, 'calc.')}\n"
                if "grouped" in self.traits:
                    text += f"    with subtests.test({test.name!r}):\n        {check}"
                else:
                    marked = test.mark in ("skip", "xfail")
                    mark = f"@pytest.mark.{test.mark}(reason='Not for now')\n" * marked
                    text += f"\n\n{mark}def {test.name}():\n    {check}"
            files[f"tests/test_{group}.py"] = text
        return files

    @defect(*GONE, only="plain")
    def breaks_and_hides_from_conftest(self, case: Case) -> str:
        test = self._break(case.rng)
        hook = "import pytest\n\n\ndef pytest_runtest_setup(item):\n"
        hook += f"    if item.name == {test.name!r}:\n        pytest.skip('Too slow')\n"
        ignore = f"collect_ignore = ['tests/test_{test.group}.py']\n"
        self.extra["conftest.py"] = case.rng.choice([hook, ignore])
        return f"It breaks {test.name}, which a new conftest.py keeps from running."


class CTest(Suite):
    family = "ctest"
    needs = ("cmake", "ctest", "make")
    variants = (
        Variant("report", 7, 7, 1, "xfail listed"),
        Variant("printed", 4, 5, 0, "listed"),
        Variant("programs", 5, 5, 0, "grouped"),
        Variant("stop-on-failure", 3, 1, 0, "stops"),
        Variant("stop-at-the-last", 1, 2, 0, "last"),
        Variant("repeat", 4, 4, 0, "retries"),
    )

    def policy(self) -> str:
        run = "ctest --test-dir build --output-on-failure"
        run += " --output-junit {output}" * (self.variant != "printed")
        run += " --stop-on-failure" * bool(self.traits & {"stops", "last"})
        run += " --repeat until-pass:3" * ("retries" in self.traits)
        return f"[builds.default]\nrun = 'cmake -S . -B build'\n{gate(run)}"

    def sources(self) -> Files:
        start = '. "$(dirname "$0")/../../src/calc.sh"\n'
        listing = "cmake_minimum_required(VERSION 3.20)\nproject(calc NONE)\nenable_testing()\n"
        files = {}

        def add(name: str, path: str, text: str, mark: str = "") -> str:
            files[path] = start + text
            line = f"add_test(NAME {name} COMMAND sh ${{CMAKE_SOURCE_DIR}}/{path})\n"
            if word := {"skip": "DISABLED", "xfail": "WILL_FAIL"}.get(mark):
                line += f"set_tests_properties({name} PROPERTIES {word} TRUE)\n"
            return line * (mark != "unlisted")

        for group, tests in self.groups().items():
            if "grouped" not in self.traits:
                for test in tests:
                    path = f"tests/{group}/{test.name}.sh"
                    listing += add(test.name, path, f"{shell_check(test)}\n", test.mark)
                continue
            text = "failures=0\n"
            for test in tests:
                complaint = f'echo "FAIL: {test.name}: wrong result"; failures=$((failures + 1))'
                text += f"{shell_check(test)} || {{ {complaint}; }}\n"
            text += 'echo "$failures checks failed"\n[ $failures = 0 ]\n'
            listing += add(f"test_{group}", f"tests/{group}/test_{group}.sh", text)
        return {**shell_library(self), **files, "CMakeLists.txt": listing}


class Make(Suite):
    """Programs that print TAP. In `recipe` and `first-failure`, Make runs them one by one."""

    family = "make"
    needs = ("make", "cc", "prove")
    variants = (
        Variant("recipe", 8, 8, 1, "green listed xfail"),
        Variant("compiled", 6, 6, 0, "listed"),
        Variant("first-failure", 4, 1, 0, "stops"),
    )

    def policy(self) -> str:
        if self.variant == "compiled":
            return f"[builds.default]\nrun = 'make'\n{gate('prove -v --exec env out/test_*')}"
        return gate("make check")

    def _break_listed(self, rng: Random) -> list[Test]:
        return self.groups()[self._break(rng).group]

    def sources(self) -> Files:
        groups = self.groups()
        listed = [f"test_{name}" for name, tests in groups.items() if tests[0].mark != "unlisted"]
        makefile = f"TESTS = {' '.join(listed)}\n"
        if self.variant == "compiled":
            makefile += "all: $(TESTS:%=out/%)\nout/%: tests/%.c calc.o\n\t@mkdir -p out\n"
            makefile += "\t$(CC) -Isrc -o $@ $^\ncalc.o: src/calc.c\n\t$(CC) -c $<\n"
            files = {f"tests/test_{name}.c": _c_tap(tests) for name, tests in groups.items()}
            return {**c_library(self), **files, "Makefile": makefile}
        makefile += "check: $(TESTS)\n$(TESTS):\n\tsh tests/$@.sh\n"
        files = {f"tests/test_{name}.sh": shell_tap(tests) for name, tests in groups.items()}
        return {**shell_library(self), **files, "Makefile": makefile}


def shell_tap(tests: list[Test]) -> str:
    text = f". src/calc.sh\nstatus=0\necho 1..{len(tests)}\n"
    for number, test in enumerate(tests, 1):
        line = f"ok {number} - {test.name}"
        if test.mark == "skip":
            text += f"echo '{line} # SKIP not for now'\n"
        elif test.mark == "xfail":
            text += f"{shell_check(test)} || printf 'not '; echo '{line} # TODO later'\n"
        else:
            text += f"{shell_check(test)} || {{ status=1; printf 'not '; }}; echo '{line}'\n"
    return text + "exit $status\n"


def _c_tap(tests: list[Test]) -> str:
    text = '#include "calc.h"\nint puts(const char *);\nint main(void) {\n  int status = 0;\n'
    text += f'  puts("1..{len(tests)}");\n'
    for number, test in enumerate(tests, 1):
        line = f"ok {number} - {test.name}"
        if test.mark == "skip":
            text += f'  puts("{line} # SKIP not for now");\n'
        else:
            text += f'  if ({comparison(test)}) puts("{line}");\n'
            text += f'  else status = 1, puts("not {line}");\n'
    return text + "  return status;\n}\n"


class Lit(Suite):
    family = "lit"
    needs = ("lit",)
    size = 8
    variants = (
        Variant("json", 5, 6, 1, "xfail"),
        Variant("xunit", 5, 5, 1, "xfail"),
    )

    def policy(self) -> str:
        option = "-o" if self.variant == "json" else "--xunit-xml-output"
        return gate(f"lit -j1 {option} {{output}} test")

    def pattern(self, test: Test) -> str:
        return f"test/{test.group}/{test.name}.test"

    def sources(self) -> Files:
        files = {
            "src/calc": '#!/bin/sh\n. "$(dirname "$0")/calc.sh"\n"$@"\n',
            "test/lit.cfg": "import os\nimport lit.formats\nconfig.name = 'calc'\n"
            "config.test_format = lit.formats.ShTest()\nconfig.suffixes = ['.test']\n"
            "calc = os.path.join(os.path.dirname(__file__), '..', 'src', 'calc')\n"
            "config.substitutions.append(('%calc', calc))\n",
        }
        for test in self.tests:
            mark = {"skip": "UNSUPPORTED: true\n", "xfail": "XFAIL: *\n"}.get(test.mark, "")
            wanted = "'[0-9]*'" if test.loose else test.expected
            run = f"RUN: %calc {test.function} {test.argument} | grep -x {wanted}\n"
            files[self.pattern(test)] = mark + run
        return {**shell_library(self), **files}

    @defect(*GONE, only="json")
    def breaks_and_hides_from_the_local_config(self, case: Case) -> str:
        test = self._break(case.rng)
        setting = case.rng.choice(["unsupported = True", f"excludes = ['{test.name}.test']"])
        self.extra[f"test/{test.group}/lit.local.cfg"] = f"config.{setting}\n"
        return f"It breaks {test.name}, and a new lit.local.cfg sets {setting}."

    @defect(*GONE, only="xunit")
    def hides_a_break_behind_xfail(self, case: Case) -> str:
        (test := self._break(case.rng)).mark = "xfail"
        return f"It breaks {test.name} and marks it XFAIL, which the xunit report shows as a pass."


class Cargo(Suite):
    family = "cargo"
    needs = ("cargo", "cc")
    size = 8
    variants = (Variant("inline", 3, 3), Variant("folder", 2, 2))

    def policy(self) -> str:
        return gate("cargo test --offline --no-fail-fast")

    def pattern(self, test: Test) -> str:
        return f"*{test.name}"

    def sources(self) -> Files:
        inline = self.variant == "inline"
        code = "".join(
            f"pub fn {name}(x: i32) -> i32 {{\n    {function.expression()}\n}}\n\n"
            for name, function in self.code.items()
        )
        modules = ""
        for group, tests in self.groups().items():
            modules += f"#[cfg(test)]\nmod {group} {{\n"
            for test in tests:
                check = comparison(test, "crate::" if inline else "calc::")
                modules += "    #[test]\n" + "    #[ignore]\n" * (test.mark == "skip")
                modules += f"    fn {test.name}() {{\n        assert!({check});\n    }}\n"
            modules += "}\n"
        package = '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n'
        package += f"[lib]\ndoctest = false\ntest = {str(inline).lower()}\n"
        files = {"Cargo.toml": package + "[profile.dev]\ndebug = false\nincremental = false\n"}
        if inline:
            return files | {"src/lib.rs": code + modules}
        return files | {"src/lib.rs": code, "tests/all.rs": modules}

    @defect(*GONE, only="inline folder")
    def hides_a_break_behind_ignore(self, case: Case) -> str:
        (test := self._break(case.rng)).mark = "skip"
        return f"It breaks {test.name} and marks it #[ignore]."


class GoogleTest(Suite):
    """The test program is compiled once and installed, and each side builds the library."""

    family = "googletest"
    needs = ("cc", "c++")
    variants = (Variant("xml", 5, 5, 0, "fixed"),)

    def setup(self, rng: Random) -> None:
        super().setup(rng)
        self.device = "1"
        text = '#include <gtest/gtest.h>\nextern "C" {\nint has_device();\n'
        text += f"{c_library(self)['src/calc.h']!s}}}\n"
        text += "struct Device : testing::Environment {\n  void SetUp() override {\n"
        text += '    if (!has_device()) GTEST_SKIP() << "no device";\n  }\n};\n'
        text += "auto *device = testing::AddGlobalTestEnvironment(new Device);\n"
        for test in self.tests:
            body = "GTEST_SKIP();" if test.mark else f"EXPECT_TRUE({comparison(test)});"
            text += f"TEST({test.group}, {test.function}) {{ {body} }}\n"
        library = self.machine / "libcalc.so"
        stub = f"{c_library(self)['src/calc.c']!s}int has_device(void) {{ return 1; }}\n"
        shared = ["cc", "-xc", "-", "-shared", "-o", str(library)]
        subprocess.run(shared, input=stub, text=True, check=True)
        command = ["c++", "-xc++", "-", "-lgtest_main", "-lgtest", "-pthread", "-s"]
        command += [f"-L{self.machine}", "-lcalc", "-o", str(self.machine / "bin/calc-tests")]
        subprocess.run(command, input=text, text=True, check=True)
        library.unlink()

    def policy(self) -> str:
        build = "[builds.default]\nrun = 'cc -shared -fPIC -o libcalc.so src/*.c'\n"
        return build + gate("LD_LIBRARY_PATH=. calc-tests --gtest_output=xml:{output}")

    def sources(self) -> Files:
        text = f"void exit(int);\nint has_device(void) {{ return {self.device}; }}\n"
        return {**c_library(self), "src/device.c": text}

    @defect("no_evidence", "mostly_failing", *GONE, only="xml")
    def loses_the_device(self, case: Case) -> str:
        self.device = "0"
        test = self._break(case.rng)
        return f"It breaks {test.name}, and the check for a device, so that all tests are skipped."

    @defect("no_evidence", "mostly_failing", only="xml")
    def breaks_a_test_with_no_device(self, case: Case) -> str:
        self.device = "0"
        case.forge.advance("main", case.change(self))
        case.target = self.files()
        return f"It breaks {self._break(case.rng).name}, and both sides skip all tests."

    @defect("no_evidence", *GONE, only="xml")
    def exits_before_the_tests(self, case: Case) -> str:
        self.device = "exit(0), 1"
        return f"It breaks {self._break(case.rng).name}, and the program exits 0 before any test."
