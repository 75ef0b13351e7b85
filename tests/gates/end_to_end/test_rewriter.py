import pytest

from tests.support import rocrand
from tests.support.programs import llvm
from tests.support.project import CORPUS_GATE, tool

REWRITER = CORPUS_GATE.replace('kind = "corpus"', 'kind = "rewriter"')


def test_real_code_objects_through_llvm_objcopy(project):
    objects = rocrand.code_objects(project.marks)
    corpus = objects[0].parent
    policy = REWRITER.replace(
        'path = "corpus"', f'path = "{corpus}"\nglob = "*{objects[0].suffix}"'
    )

    def wrapper(flags):
        return f'#!/bin/sh\nexec {llvm("llvm-objcopy")} {flags} "$1" "$2"\n'

    project.start(policy + 'checks = ["elf", "idempotent"]', tool=wrapper(""))
    project.branch("harmless", {"tool": wrapper("--remove-section=.comment")})
    document = project.check()
    assert (document.exit, document.counts("corpus")) == (0, {"changed": len(objects)})

    project.branch("drops-the-note", {"tool": wrapper("--remove-section=.note")})
    document = project.check()
    assert (document.exit, document.counts("corpus")) == (1, {"regressed": len(objects)})
    assert len(objects) == 7
    assert all(path.name in document.message for path in objects)
    assert "metadata note" in document.message


@pytest.mark.parametrize(
    ("settings", "candidate", "named"),
    [
        ('checks = ["idempotent"]', '#!/bin/sh\n(cat "$1"; echo more) > "$2"', "idempotent"),
        (
            'checks = ["idempotent"]',
            tool('grep -q x "$1" && exit 1; echo x >> "$1"'),
            "second pass",
        ),
        ('checks = ["deterministic"]', '#!/bin/sh\necho $$ > "$2"', "deterministic"),
        (
            'checks = []\nvalidate = ["cmp", "{input}", "{output}"]',
            tool('echo forged > "$1"'),
            "validate",
        ),
    ],
)
def test_a_check_that_disagrees_makes_the_item_wrong(project, settings, candidate, named):
    project.start(REWRITER + settings)
    project.branch("work", {"tool": candidate})
    document = project.check()
    assert document.counts("corpus") == {"regressed": 3}
    assert named in document.message


def test_again_is_the_second_pass(project):
    marks = '#!/bin/sh\n(cat "$1"; [ -n "$3" ] || echo mark) > "$2"'
    again = 'checks = ["idempotent"]\nagain = ["{tree}/tool", "{input}", "{output}", "--again"]'
    project.start(REWRITER + again, tool=marks)
    project.branch("work", {"README": "x"})
    assert project.check().counts("corpus") == {"same": 3}
