"""A project in shell with a gate of every kind, and the changes that break them."""

POLICY = r"""
approvals = 1

[builds.default]
run = "sh build.sh"
artifacts = ["bin/*"]
fingerprint = "echo toolchain 1"

[corpora.items]
path = "corpus"

[corpora.absent]
path = "/srv/no-such-corpus"

[gates.lint]
kind = "command"
run = "! grep TODO src/*"

[gates.unit]
kind = "tests"
run = "sh src/tests > {output}"
paths = ["src/**"]

[gates.table]
kind = "generated"
run = "sh src/updater > table.txt"
paths = ["src/**"]

[gates.style]
kind = "source"
paths = ["src/**"]
patterns = [{ never = "TODO", reason = "Finish it." }]

[gates.corpus]
kind = "corpus"
corpus = "items"
run = ["{tree}/bin/tool", "{input}", "{output}"]
refused = { exit = 3 }
paths = ["src/**"]

[gates.rewriter]
kind = "rewriter"
corpus = "items"
run = ["{tree}/bin/tool", "{input}", "{output}"]
checks = ["idempotent"]
paths = ["src/**"]

[gates.numerics]
kind = "numerical"
corpus = "items"
format = "text"
matrix = { bank = [0, 1] }
run = ["{tree}/bin/count", "{input}", "{bank}"]
reference = ["{base}/bin/count", "{input}", "{bank}"]
paths = ["src/**"]

[gates.speed]
kind = "benchmark"
run = ["{tree}/bin/cycles"]
measure = "values"
better = "lower"
warmup = 0
repeats = 8
paths = ["src/**"]

[gates.hardware]
kind = "external"
paths = ["src/**"]

[gates.gpu]
kind = "command"
run = "true"
worker = ["gpu"]
paths = ["unserved"]

[gates.far]
kind = "corpus"
corpus = "absent"
run = ["cat", "{input}"]
stage = "focused"
paths = ["unserved"]

[[require]]
paths = ["src/count"]
kinds = ["numerical"]
""" + "".join(
    f'[gates.slow{n}]\nkind = "command"\nrun = "sleep ${{HOLD:-0}} # {n}"\npaths = ["slow"]\n'
    for n in range(3)
)


def script(body):
    return f"#!/bin/sh\n{body}\n"


def suite(body=""):
    cases = f'<testcase classname="tool" name="copies">{body}</testcase><testcase name="starts"/>'
    return script(f"echo '<testsuite name=\"all\">{cases}</testsuite>'\nexit {int(bool(body))}")


SOUND = {
    "src/tool": script('cp "$1" "$2"'),
    "src/count": script('wc -c < "$1"\necho "$2"'),
    "src/cycles": script("echo kernel 100 cycles"),
    "src/tests": suite(),
    "src/updater": script("echo 1"),
}
START = SOUND | {
    "build.sh": "test -e needs && ! test -e gives && echo 'no file gives' && exit 1\n"
    "mkdir -p bin && cp src/tool src/count src/cycles bin && echo built\n",
    "table.txt": "1\n",
}
FAILS_FOCUSED = {
    "src/tests": suite('<failure message="it differs">1 != 2</failure>'),
    "src/updater": script("echo 2 # TODO "),
}
FAILS_FULL = SOUND | {
    "src/tool": script(
        'grep -q alpha "$1" && echo "error: née alpha" && exit 1\ngrep -q beta "$1" && exit 3\n'
        'cat "$1" "$1" > "$2"'
    ),
    "src/count": script('wc -c < "$1"\necho 0'),
    "src/cycles": script("echo kernel 150 cycles"),
}
MENDED = SOUND | {"src/cycles": script("echo kernel 50 cycles")}
