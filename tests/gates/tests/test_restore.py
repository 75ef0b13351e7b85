"""Composing the baseline's tests with the candidate's code, from the texts of their files."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stackqual.core.claims import expectations_in
from stackqual.core.old_tests import RestoreRecipe
from stackqual.core.stack import Change
from stackqual.gates.tests.claims import aliases_of, claim_line, claims_for
from stackqual.gates.tests.restore.discovery import discover_tests
from stackqual.gates.tests.restore.merging import Part, merged, rust_items
from stackqual.gates.tests.restore.paths import sort_changes, unmarked
from stackqual.gates.tests.restore.restoration import FileVersions, Restoration, only_adds


def restored(old, edits, reported=(), only=None):
    """The restored files, and what was found. In ``edits``, None deletes a file."""
    files = {path: FileVersions(old.get(path), text) for path, text in edits.items()}
    changes = [Change(path=path, status="modified") for path in edits]
    found = sort_changes(changes, set(reported), {"ci.sh"})
    recipe = RestoreRecipe(token="", repo="", baseline="", candidate="", only=only, **vars(found))
    restoration = Restoration(recipe, files, {}, old)
    tree = old | edits | {path: old.get(path) for path in restoration.put_back}
    tree |= restoration.written
    return {path: text for path, text in tree.items() if text is not None}, restoration.summary()


def kind_of(path, reported=(), inside=()):
    change = Change(path=path, status="modified", inside=inside)
    found = sort_changes([change], set(reported), {"verify.py"})
    return "test" if found.tests else "mixed" if found.mixed else "code"


@pytest.mark.parametrize(
    ("path", "reported", "kind"),
    [
        ("tests/data/a.json", [], "test"),
        ("llvm/unittests/IR/A.cpp", [], "test"),
        ("db/log_test.cc", [], "test"),
        ("src/test/java/Helper.java", [], "test"),
        ("tests.c", [], "test"),
        ("checks/Inputs/a.o", ["checks/a.ll"], "test"),
        ("testing/helpers.py", [], "test"),
        ("pkg/test/helpers.py", ["pkg/test/test_a.py"], "test"),
        ("django/test/client.py", ["tests/test_a.py"], "code"),
        ("numpy/testing/utils.py", [], "code"),
        ("pkg/table.json", ["pkg/test_a.py"], "code"),
        ("src/latest.c", [], "code"),
        ("src/attest/Contest.java", [], "code"),
        ("third_party/gtest/test/a.cc", [], "code"),
        ("verify.py", [], "test"),
        ("check.py", [], "code"),
        ("pkg/core.py", ["pkg/core.py"], "mixed"),
        ("src/lib.rs", [], "mixed"),
        ("lib/CMakeLists.txt", [], "mixed"),
    ],
)
def test_code_is_never_taken_for_a_test(path, reported, kind):
    assert kind_of(path, reported) == kind


MAIN = "int main(void) {}\n"
FLAT = {"calc.c": MAIN, "lib.c": "", "t1.c": MAIN, "qa/t2.c": MAIN, "calc.py": "", "one.sh": ""}
FLAT |= {"cases/a.in": "", "cases/a.out": "", "data/units.json": "", "t1.ok": ""}
PRODUCT = "calc: calc.c lib.c $(wildcard data/*.json)\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("command", "file", "text", "tests"),
    [
        ("make check", "Makefile", PRODUCT + "P = t1\ncheck: calc $(P)\n", ["t1.c", "t1.ok"]),
        ("make test", "Makefile", PRODUCT + "test:\n\tcc qa/t2.c lib.c\n", ["qa/t2.c"]),
        ("make test", "Makefile", PRODUCT + "test:\n\tsh one.sh\n\tjq data/*.json\n", ["one.sh"]),
        ("make test", "Makefile", PRODUCT + "test:\n\tshellcheck *.sh; flake8 *.py\n", []),
        ("make test", "Makefile", "test: calc\n\t./calc\n\tpython3 calc.py\n", []),
        ("make test", "Makefile", "all: lib.o\ntest: calc\n\techo 1 | ./calc\n", []),
        ("make test", "Makefile", "all: lib.o\ntest: calc\n\tsh tests/run.sh\n", []),
        ("make test", "Makefile", "help:\n\tcat README.md\ntest: calc\n", []),
        ("sh ci.sh", "ci.sh", "for t in cases/*.in; do\n", ["cases/a.in", "cases/a.out"]),
        ("./ci.sh", "ci.sh", "sh build.sh\nsh two.sh\nsh calc.sh 1\n", ["two.sh"]),
        ("sh ci.sh", "ci.sh", "for t in *.c; do\n", []),
        ("ctest", "CMakeLists.txt", "foreach(t t2)\nadd_test(${t} ${t})\n", ["qa/t2.c"]),
        ("ctest", "CMakeLists.txt", "add_test(NAME smoke COMMAND calc)\n", []),
    ],
)
def test_what_only_the_tests_run_is_a_test_under_any_name(command, file, text, tests, newline):
    scripts = dict.fromkeys(["build.sh", "two.sh", "calc.sh"], "")
    tree = FLAT | scripts | {file: text.replace("\n", newline)}
    assert sorted(discover_tests(command, set(tree), set(FLAT), set(FLAT), tree.get)) == tests


def test_a_program_of_rust_tests_comes_back_from_any_folder():
    test = "#[test]\nfn zero() {}\n"
    old = {"qa/api.rs": test, "lib.rs": f"pub fn a() {{}}\n{test}"}
    assert restored(old, dict.fromkeys(old))[0] == {"qa/api.rs": test}


def test_a_submodule_keeps_its_own_tests():
    assert kind_of("zlib", inside=[Change(path="zlib/test/a.c", status="modified")]) == "code"
    assert kind_of("tests/kit", inside=[Change(path="tests/kit/a.c", status="added")]) == "test"


TESTS = {"tests/sum.c": "", "tests/mul.c": "", "calc.c": ""}
BUILD_FILES = {
    "CMakeLists.txt": (
        "add_library(calc calc.c%s)\n"
        "if(BUILD_TESTING)\n  add_test(NAME sum COMMAND sum)\n%sendif()\n",
        " new.c",
        "  add_executable(m\n    tests/mul.c)  # (\n  add_test(NAME mul COMMAND m)\n",
    ),
    "lib/CMakeLists.txt": (
        "test_big_endian(BIG%s)\nforeach(t sum%s)\n  add_test(${t} ${t})\nendforeach()\n",
        "2",
        " mul",
    ),
    "meson.build": (
        "lib = library('calc', 'calc.c'%s)\n%s",
        ", c_args: '-DBUG'",
        "m = executable('m', 'tests/mul.c')\ntest('mul', m)\n",
    ),
    "Makefile": ("CFLAGS = -O2%s\ncheck: all\n\t./sum\n%s", " -DTESTING", "\t./mul\n"),
    "GNUmakefile": (
        "all: calc.o%s\n.PHONY: unit\ntest: unit\nunit:\n\t./calc 1\n%s",
        " new.o",
        "\t./calc 2\n",
    ),
    "Makefile.am": ("SUBDIRS = src%s \\\n\tdoc%s\n", " new", " \\\n\ttests"),
    "Cargo.toml": ('[package]\nversion = "1%s"\n%s', ".1", '[[test]]\nname = "mul"\n'),
    "ci.sh": ("make%s\n%s", " BUG=1", "sh tests/mul.sh\n"),
}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("path", BUILD_FILES)
def test_a_build_file_keeps_the_new_code_and_gets_its_old_tests(path, newline):
    text, code, test = (part.replace("\n", newline) for part in BUILD_FILES[path])
    tree, found = restored({**TESTS, path: text % ("", test)}, {path: text % (code, "")})
    assert tree[path] == text % (code, test)
    assert {removal.file for removal in found.removals} == {path}

    _, found = restored({**TESTS, path: text % ("", "")}, {path: text % (code, test)})
    assert (found.edited, found.removals) == ((), ())


@pytest.mark.parametrize(
    ("path", "test"),
    [
        ("CMakeLists.txt", "add_test(NAME mul COMMAND m)\n"),
        ("src/lib.rs", "#[test] fn mul() {}\n"),
        ("tests/a.c", "void test_mul(void) { a(); }\n"),
    ],
)
def test_a_byte_order_mark_hides_no_test(path, test):
    tree, found = restored({**TESTS, path: f"\ufeff{test}"}, {path: "\ufeff\n"})
    assert test.strip() in tree[path]
    assert [one.name.removeprefix("test_") for one in found.removals] == ["mul"]


def test_a_test_that_is_filtered_out_of_a_pattern_comes_back():
    listing = "T = $(patsubst %%.c,%%,%s)\ntest: $(T)\n"
    old = listing % "$(wildcard tests/*.c)"
    new = listing % "$(filter-out %mul.c,$(wildcard tests/*.c))"
    tree, found = restored({**TESTS, "Makefile": old}, {"Makefile": new})
    assert (tree["Makefile"], len(found.removals)) == (old, 1)


@pytest.mark.parametrize(
    ("call", "renames"),
    [("minus(3, 2)", {"test_sub": "test_less"}), ("minus(3, 3)", {}), ("add(3, 2)", {})],
)
def test_a_test_may_be_renamed_with_the_function_that_it_calls(call, renames):
    module = "def test_add():\n    assert add(1, 2)\ndef test_%s():\n    assert %s\n"
    old, new = module % ("sub", "sub(3, 2)"), module % ("less", call)
    _, found = restored({"test_a.py": old}, {"test_a.py": new})
    assert {name.rpartition("::")[2]: other for name, other in found.reworded} == renames
    assert found.renames == ()


def test_an_old_test_is_built_with_the_sources_that_the_product_has_now():
    rule = "test: tests.c calc.c%s\n\tcc -o t tests.c calc.c%s && ./t\n%s"
    old = {"tests.c": "", "calc.c": "", "Makefile": rule % ("", "", "\t./t --slow\n")}
    tree, _ = restored(old, {"new.c": "", "Makefile": rule % (" new.c", " new.c", "")})
    assert tree["Makefile"] == rule % (" new.c", " new.c", "\t./t --slow\n")


@pytest.mark.parametrize(
    ("recipe", "names"),
    [
        ("\t#./mul 6\n", ["mul"]),
        ("\t-./mul 6\n", ["mul"]),
        ("\t./mul 6 || true\n", ["mul"]),
        ("ifdef SLOW\n\t./mul 6\nendif\n", [""]),
        ("\t./mul 7\n", []),
    ],
)
def test_a_recipe_that_no_longer_heeds_a_test_takes_it_out(recipe, names):
    old = {**TESTS, "Makefile": "test:\n\t./sum\n\t./mul 6\n"}
    _, found = restored(old, {"Makefile": f"test:\n\t./sum\n{recipe}"})
    assert (found.edited, [one.name for one in found.removals]) == (("Makefile",), names)


def test_the_shells_test_command_is_not_the_name_of_a_test():
    old = {"Makefile": "test:\n\ttest -e a\n\ttest -e b\n"}
    _, found = restored(old, {"Makefile": "test:\n\ttest -e a\n"})
    assert [one.name for one in found.removals] == [""]


PROGRAM = """void test_sum(void) {
    TEST(sum(1, 2) == 3);
}
void parses(void) {
}
int main(void) {
    test_sum();
    RUN_TEST(parses);
}
"""


@pytest.mark.parametrize(
    ("old", "new", "names"),
    [
        ("    test_sum();", "    // test_sum();", ["test_sum"]),
        ("    RUN_TEST(parses);", "#if 0\n    RUN_TEST(parses);\n#endif", ["parses"]),
        ("sum(1, 2) == 3", "add(1, 2) > 0", []),
        ("test_sum", "test_add", []),
        ("sum(", "add(", ["test_sum"]),
    ],
)
def test_a_case_that_a_program_no_longer_runs(old, new, names):
    _, found = restored({"tests.c": PROGRAM}, {"tests.c": PROGRAM.replace(old, new)})
    assert (found.edited, [one.name for one in found.removals]) == (("tests.c",), names)


MODULE = "from a import b\n\ndef test_b():\n    x = b()\n    assert x\n"


@pytest.mark.parametrize(
    ("path", "old", "new", "harmless"),
    [
        ("test.py", "x\n", "x\n\n@mark(\n    1,\n)\ndef test_c():\n    return\n", True),
        ("test.py", "import b", "import b, c  # Both.", True),
        ("test.py", "    assert x\n", "    assert x\n    assert x > 1\n", True),
        ("test.py", "def test_b", "@skip\ndef test_b", False),
        ("test.py", "    assert x", "    x = 1\n    assert x", False),
        ("test.py", "assert x\n", "assert x\ndef test_b():\n    pass\n", False),
        (
            "test.c",
            "int main(void) {",
            "void test_c(void) {\n}\nint main(void) {\n    test_c();",
            True,
        ),
        ("test.c", "    test_sum();", "    return 0;\n    test_sum();", False),
        ("test.out", "x\n", "x\ny\n", False),
    ],
)
def test_only_an_addition_needs_no_run_of_the_old_tests(path, old, new, harmless):
    text = PROGRAM if path == "test.c" else MODULE
    head, _, tail = text.rpartition(old)
    assert only_adds(path, text, head + new + tail) is harmless


def test_a_function_is_renamed_only_if_it_keeps_its_body():
    old, new = {"test.py": MODULE}, MODULE.replace("test_b", "test_c")
    assert restored(old, {"test.py": new})[1].renames == (("test.py::test_b", "test_c"),)
    assert restored(old, {"test.py": new.replace("assert x", "assert not x")})[1].renames == ()


def test_new_files_go_unless_only_some_tests_are_restored():
    old = {"tests/a.py": "a", "tests/b.py": "b", "tests/c.py": "c"}
    edits = {"tests/a.py": "A", "tests/b.py": "B", "tests/c.py": None, "tests/d.py": "D"}
    assert restored(old, edits)[0] == old
    assert restored(old, edits, only=("tests/a.py",))[0] == old | {
        "tests/b.py": "B",
        "tests/d.py": "D",
    }
    assert restored(old, {"tests/new/conftest.py": ""})[1].edited == ()
    assert restored(old, {"tests/conftest.py": ""})[1].edited == ("tests/conftest.py",)


CRATE = """#![allow(unused)]
const BRACE: char = '}';
fn f<'a>(x: &'a str) -> &'a str { r#"}"# /* } /* } */ */ }
pub mod inner {
    pub fn g() -> i32 { %s }%s
}
#[cfg(any(test, feature = "x"))]
fn both() -> i32 { %s }%s
"""
INNER = "\n    #[test]\n    fn one() { assert_eq!(g(), 1); }"
OUTER = "\n#[cfg(test)]\nmod tests {\n    #[test]\n    fn two() {}\n}"


@pytest.mark.parametrize(
    ("inner", "outer"),
    [
        ("", ""),
        (INNER.replace("#[test]", "#[test] #[ignore]"), OUTER.replace("two", "three")),
        (INNER.replace("#[test]", ""), OUTER.replace("cfg(test)", "cfg(any())")),
    ],
)
def test_rust_keeps_the_new_code_and_gets_its_old_tests(inner, outer):
    old, new = CRATE % (1, INNER, 1, OUTER), CRATE % (2, inner, 2, outer)
    tree, found = restored({"src/lib.rs": old}, {"src/lib.rs": new})
    assert (tree["src/lib.rs"], found.edited) == (CRATE % (2, INNER, 2, OUTER), ("src/lib.rs",))


def test_rust_tests_that_are_added_moved_or_expected_to_panic():
    old = {"src/lib.rs": CRATE % (1, INNER, 1, "")}
    assert restored(old, {"src/lib.rs": CRATE % (2, INNER, 2, OUTER)})[1].edited == ()
    moved = {"src/lib.rs": CRATE % (1, "", 1, ""), "src/g.rs": INNER}
    assert restored(old, moved)[1].moved == ("one",)
    assert restored(old, moved | {"src/g.rs": INNER.replace("1", "2")})[1].moved == ()
    panics = CRATE % (2, INNER.replace("#[test]", "#[test] #[should_panic]"), 1, "")
    assert restored(old, {"src/lib.rs": panics})[1].inverted == ("one",)


def test_an_old_doctest_runs_under_a_name_that_leads_back():
    old = 'class A:\n    def f(self):\n        """>>> 1\n        1"""\n        return 1\n'
    new = "class A:\n    def f(self):\n        return 2\n"
    module = {}
    exec(restored({"a.py": old}, {"a.py": new}, ["a.py"])[0]["a.py"], module)
    ((name, text),) = module["__test__"].items()
    assert (unmarked(f"a.__test__.{name}"), text[:5], module["A"]().f()) == ("a.A.f", ">>> 1", 2)


def test_marks_under_which_a_failure_is_reported_as_a_pass():
    lit = {"test/a.ll": "; RUN: a\n"}
    assert restored(lit, {"test/a.ll": "; XFAIL: *\n; RUN: a\n"})[1].inverted == ("test/a.ll",)
    assert restored(lit, {"test/a.ll": "; RUN: b\n"})[1].inverted == ()
    listed = "add_test(a a)\nadd_test(b b)\n"
    inverts = listed + "set_tests_properties(b PROPERTIES WILL_FAIL ON)\n"
    marks = restored({"CMakeLists.txt": listed}, {"CMakeLists.txt": inverts})[1].inverted
    assert ("a" in marks, "b" in marks) == (False, True)


PARTS = st.lists(st.sampled_from("abcXYZ").map(lambda one: Part(one, one.isupper(), one)))


@given(PARTS, PARTS)
def test_a_merge_has_exactly_the_old_tests_and_the_new_code(old, new):
    text = merged(old, new)
    assert [*filter(str.isupper, text)] == [part.text for part in old if part.is_test]
    assert [*filter(str.islower, text)] == [part.text for part in new if not part.is_test]


SCRAPS = [
    *"{}()[];\"'#\\\n\t :=/*",
    "#[test]",
    "fn a",
    "mod b",
    "///",
    "```",
    "test",
    "if(",
    "\ufeff",
]
TEXTS = st.lists(st.sampled_from(SCRAPS), max_size=30).map("".join)


@given(st.sampled_from([*BUILD_FILES, "a.rs", "a.py", "a.cc", "test.c"]), TEXTS, TEXTS)
def test_any_text_can_be_read(path, old, new):
    assert "".join(item.text for item in rust_items(old)) == old
    assert restored({path: old}, {path: old}, [path])[1].edited == ()
    assert path in restored({path: old}, {path: new}, [path])[0]


SUITE = {
    "tests.test_a.TestSum::test_x[1-2]": "tests/test_a.py",
    "tests.test_a::test_y": "tests/test_a.py",
    "LLVM :: CodeGen/add.ll": "test/CodeGen/add.ll",
    "LLVM :: CodeGen/sub.ll": "test/CodeGen/sub.ll",
    "doc-tests of c::src/lib.rs - Pair<T>::swap": "src/lib.rs",
    "src/lib.rs::tests::__init__": "src/lib.rs",
    "calc:unit / big sums": None,
    "Small/Each.works/0": None,
    "unit::Sum: adds 1, 2 and 3 (fast)": None,
}
NAMES = list(SUITE)


@pytest.mark.parametrize(
    ("words", "covered"),
    [
        *((name, [number]) for number, name in enumerate(NAMES)),
        (f"{NAMES[4]}, {NAMES[8]} because they are obsolete", [4, 8]),
        ("tests/test_a.py::TestSum::test_x", [0]),
        ("test_*", [0, 1]),
        ("`test_y` - unlike test_x", [1]),
        ("LLVM :: CodeGen/a*.ll", [2]),
        ("test/CodeGen", [2, 3]),
        ("src/lib.rs - Pair<T>::swap", [4]),
        ("big sums and Small/*", [6, 7]),
        ("test", [2, 3]),
        ("other; test_x, test_y are fine", []),
    ],
)
def test_a_claim_names_tests_as_reports_or_tools_print_them(words, covered):
    tests = {name: aliases_of(name, file) for name, file in SUITE.items()}
    claims = claims_for(expectations_in([f"Expect: breaks {words}"]), tests)
    assert sorted(map(NAMES.index, claims)) == covered


@given(st.lists(st.text("ab :-,.*_[]<>{}`#/", min_size=1, max_size=12), min_size=1, max_size=3))
def test_the_advised_line_covers_the_first_test(names):
    tests = {f"t{name}": aliases_of(f"t{name}", None) for name in names}
    assert f"t{names[0]}" in claims_for(expectations_in([claim_line(tests)]), tests)
