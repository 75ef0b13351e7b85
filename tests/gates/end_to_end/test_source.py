"""The source gate, through the command line."""

GATE = """
[builds.default]
run = "echo >> $MARKS/builds"

[gates.source]
kind = "source"

[[gates.source.patterns]]
once = '0xBF86'
paths = ["src"]
reason = "Take it from isa.h."
"""


def test_only_the_layer_that_repeats_a_constant_fails_and_nothing_is_built(project):
    project.start(GATE, **{"src/isa.h": "#define OP 0xBF86\n"})
    project.pull(1, {"src/m32.c": "\nemit(0xBF86);\n", ".gitattributes": "* -diff\n"})
    project.pull(2, {"src/m32.c": "\nemit(0xBF86);\nmore();\n"}, start="pr1", base="pr1")
    document = project.check(2)
    assert (document["verdict"], document["stack_verdict"]) == ("pass", "fail")
    printed = " ".join(project.run_on_pulls("check", 1).stdout.split())
    assert "src/m32.c:2: '0xBF86' is also in src/isa.h:1: emit(0xBF86);" in printed
    assert "Next: Take it from isa.h." in printed
    assert project.marked("builds") == []


def test_paths_that_match_no_file_do_not_pass(project):
    project.start(GATE, **{"source/isa.h": ""})
    project.branch("work", {"source/m32.c": "0xBF86\n"})
    document = project.check()
    assert document.codes == ["no_evidence"]
    assert "nothing matches src" in document.message
