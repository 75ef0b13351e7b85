"""What the service freezes for pulls that change submodules."""

from stackqual.admin.repositories import register
from stackqual.db.tables import QualificationRow
from stackqual.git import trees
from tests.support.elsewhere import announce_elsewhere
from tests.support.modules import library, link
from tests.support.project import CORPUS_GATE, NAME, Project


def test_a_change_that_no_gate_can_see_is_incomplete_unless_the_policy_skips_it(desk):
    project = desk.project
    project.commit({"stackqual.toml": f'skip_checkout = "theme"\n{CORPUS_GATE}'})
    link(project, "stray", "1" * 40)
    link(project, "theme", "1" * 40, "../absent")
    for number, path, codes in [(1, "stray", ["incomplete"]), (2, "theme", []), (3, None, [])]:
        project.git("checkout", "-q", "-B", "bump", "main")
        if path:
            link(project, path, "2" * 40)
        project.pull(number, {f"f{number}": ""}, "bump")
        desk.announce(number)
        assert [reason.code for reason in desk.stack(number).reasons] == codes


def test_another_repositorys_candidate_comes_with_its_submodules(desk, tmp_path):
    (tmp_path / "other").mkdir()
    gears, widgets = Project(tmp_path / "other"), desk.project
    gears.start()
    link(gears, "lib", library(tmp_path / "other/lib", {"f": "text"}).head(), "../lib")
    gears.pull(7, {"api": "x"})
    register(desk.context, "acme/gears", str(gears.path))
    announce_elsewhere(desk, gears, "acme/gears", 7)
    widgets.pull(1, {"uses": "x"}, body="Depends on acme/gears#7")
    desk.announce(1)
    found = desk.stack(1)
    with desk.context.database.read() as session:
        tree = session.get_one(QualificationRow, found.id).inputs.trees[-1]
    path = ".prerequisites/acme/gears/lib/f"
    assert trees.read_file(desk.context.mirror(NAME), tree, path) == b"text"
