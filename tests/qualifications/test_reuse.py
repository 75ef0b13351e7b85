"""Evidence belongs to its inputs: it is reused under the same key, and under no other."""

from tests.support.programs import program
from tests.support.project import CORPUS_GATE, tool

COUNTING = tool('cat "$1" >> $MARKS/runs')
BUILD = """
[builds.default]
run = "echo built >> $MARKS/builds; mkdir bin; cp tool bin/tool"
"""
BUILT_GATE = CORPUS_GATE.replace("{tree}/tool", "{tree}/bin/tool")


def cost(project):
    return len(project.marked("builds")), len(project.marked("runs"))


def test_only_what_changed_is_run_again(project):
    project.start(BUILD + BUILT_GATE, tool=COUNTING, **{"corpus/twin.txt": "alpha\n"})
    project.branch("work", {"README": "one"})
    first = project.check()
    assert cost(project) == (2, 6)

    assert project.check()["candidate"] == first["candidate"]
    project.git("commit", "--amend", "-m", "Reworded")
    assert project.check()["verdict"] == "pass"
    assert cost(project) == (2, 6)

    project.commit({"README": "two"})
    project.check()
    assert cost(project) == (3, 9)

    project.check("--rerun")
    assert cost(project) == (3, 15)


def test_a_stack_costs_one_build_for_each_layer_and_one_more(project):
    project.start(BUILD + BUILT_GATE)
    below = "main"
    for layer in range(1, 11):
        project.branch(f"layer{layer}", {f"file{layer}": "x"}, below)
        below = f"layer{layer}"
    assert project.check()["stack_verdict"] == "pass"
    assert len(project.marked("builds")) == 11
    project.commit({"file10": "y"})
    project.check()
    assert len(project.marked("builds")) == 12


def test_unchanged_artifacts_run_no_item(project):
    project.start(BUILD + 'artifacts = ["bin/*"]' + BUILT_GATE, tool=COUNTING)
    project.branch("work", {"README": "one"})
    assert project.check().counts("corpus") == {"same": 3}
    assert cost(project) == (2, 3)


def test_item_gates_see_the_artifacts_and_nothing_else(project):
    """The built tool reaches into its build folder for a file that is not an artifact."""
    build = """[builds.default]
        run = '''mkdir bin; printf '#!/bin/sh\\nexec %s/tool "$@"' $PWD > bin/tool
                 chmod +x bin/tool'''
        artifacts = ["bin/*"]"""
    project.start(build + BUILT_GATE)
    project.branch("work", {"tool": tool("exit 1")})
    assert project.check().codes == ["no_evidence"]


def test_a_library_found_by_runpath_is_that_sides_own(project):
    program("cc", "gcc")
    build = """[builds.default]
        run = '''mkdir bin lib && cc -shared -fPIC lib.c -o lib/libx.so &&
                 cc main.c -Llib -lx -Wl,-rpath,$PWD/lib -o bin/tool'''
        artifacts = ["bin/*", "lib/*"]"""
    main = '#include <stdio.h>\nint x(void); int main(void) { puts("out"); return x(); }'
    gate = BUILT_GATE.replace(', "{output}"', "")
    project.start(build + gate, **{"main.c": main, "lib.c": "int x(void) { return 0; }"})
    project.branch("work", {"lib.c": "int x(void) { return 1; }"})
    assert project.check().counts("corpus") == {"regressed": 3}


def test_only_the_inputs_key_the_build_and_gates_see_the_whole_tree(project):
    build = """[builds.default]
        run = "echo built >> $MARKS/builds; test ! -e README && mkdir bin && cp tool bin"
        inputs = ["tool"]
        [gates.docs]
        kind = "command"
        run = "test -x bin/tool && grep -q good README"
    """
    project.start(build, README="good")
    project.branch("work", {"README": "bad"})
    assert project.check().codes == ["gate_failed"]
    assert len(project.marked("builds")) == 1


def test_a_changed_corpus_program_or_fingerprint_is_never_judged_on_old_evidence(project):
    corpus, helper, version = (project.marks / name for name in ("corpus", "helper", "version"))
    corpus.mkdir()
    (corpus / "one").write_text("one\n")
    helper.write_text('#!/bin/sh\nexec "$@"')
    helper.chmod(0o755)
    version.write_text("1")
    gate = BUILT_GATE.replace('path = "corpus"', f'path = "{corpus}"')
    gate = gate.replace("run = [", f'run = ["{helper}", ')
    project.start(f'{BUILD}fingerprint = "cat {version}"\n{gate}', tool=COUNTING)
    project.branch("work", {"README": "one"})
    project.check()
    assert cost(project) == (2, 2)

    (corpus / "one").write_text("two\n")
    project.check()
    assert cost(project) == (2, 4)
    helper.write_text('#!/bin/sh\n"$@"')
    project.check()
    assert cost(project) == (2, 6)
    version.write_text("2")
    project.check()
    assert cost(project) == (4, 8)


def test_what_a_gate_uses_of_the_target_is_in_its_key(project):
    policy = 'builds.default = { run = "true", artifacts = ["tool"] }' + CORPUS_GATE
    policy = policy.replace("run = [", 'run = ["{base}/wrap", ')
    project.start(policy, wrap='#!/bin/sh\nexec "$@"')
    project.branch("work", {"README": "one"})
    assert project.check()["verdict"] == "pass"
    project.git("checkout", "main")
    project.commit({"wrap": "#!/bin/sh\nexit 1"})
    assert project.check("work").codes == ["no_evidence"]


def test_a_machine_fault_is_never_reused(project):
    policy = CORPUS_GATE + "infrastructure = { output = 'GPU reset' }"
    project.start(policy)
    broken = 'if grep -q alpha "$1" && [ ! -e $MARKS/mended ]; then echo GPU reset; exit 1; fi'
    project.branch("work", {"tool": tool(broken)})
    document = project.check()
    assert (document.exit, document.codes) == (3, ["infrastructure"])
    assert document.counts("corpus") == {"same": 2, "unknown": 1}
    (project.marks / "mended").touch()
    assert project.check()["verdict"] == "pass"


def test_a_missing_system_tool_is_the_machines_fault(project):
    project.start()
    project.branch("work", {"tool": tool("no-such-assembler || exit")})
    document = project.check()
    assert document.codes == ["infrastructure"]
    assert "no-such-assembler is not installed" in document.message
