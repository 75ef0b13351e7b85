"""In the sandbox, every side sees its files at the same absolute paths."""

import subprocess

from tests.support.project import CORPUS_GATE

BUILT = '[builds.default]\nrun = "./make"\n'
MAKE = "#!/bin/sh\nprintf '#!/bin/sh\\ncat %s/side\\n' \"$PWD\" > show; chmod +x show\n"


def test_a_path_that_is_hidden_in_an_output_is_no_change(boxed):
    # Compressed, as in bitcode or debug information, a path cannot be found and masked.
    tool = '#!/bin/sh\necho "$PWD $(realpath "$1" "$2") $TMPDIR $(cat show)" | gzip -n > "$2"\n'
    items = {f"corpus/{number}.txt": f"item {number:x}\n" for number in range(100, 130)}
    boxed.start(BUILT + CORPUS_GATE, tool=tool, make=MAKE, side="old", **items)
    boxed.pull(1, {"side": "new"}, body="Expect: no-change")
    checked = boxed.check(1)
    assert (checked["verdict"], checked.counts("corpus")) == ("pass", {"same": 33})


def test_a_program_of_the_target_reads_the_targets_files_and_not_the_pulls(boxed):
    gate = '[gates.judge]\nkind = "command"\nrun = "test $({base}/show) = $(./show)"\n'
    boxed.start(BUILT + gate, make=MAKE, side="old")
    boxed.pull(1, {"side": "new"})
    assert boxed.check(1).codes == ["gate_failed"]


def test_a_kept_script_runs_at_the_paths_of_the_sandbox(boxed, tmp_path):
    tool = '#!/bin/sh\n./show > "$2"; test "$(./show)" = old || { cat "$1"; exit 7; }\n'
    boxed.start(BUILT + CORPUS_GATE, tool=tool, make=MAKE, side="old")
    boxed.pull(1, {"side": "new"})
    keep = tmp_path / "kept"
    boxed.run_on_pulls("repro", 1, "--gate", "corpus", "--item", "a.txt", "--keep", keep)
    again = subprocess.run([keep / "candidate/run.sh"], capture_output=True, text=True)
    assert (again.returncode, again.stdout, again.stderr) == (7, "alpha\n", "")
    assert (keep / "candidate/again/output/a.txt").read_text() == "new"
