"""Nothing of one pull's tree or artifacts may stand in for another's."""

from stackqual.core.observations import Observation, Status
from stackqual.github.context import ServiceContext
from stackqual.settings import Settings
from stackqual_workers import artifacts


def test_one_pulls_attributes_do_not_convert_the_next_ones_files(project):
    project.env["STACKQUAL_WORK_TREES"] = "1"
    project.start('[gates.unix]\nkind = "command"\nrun = "test $(wc -c < text) = 2"', text="a\n")
    project.branch("converts", {".gitattributes": "text eol=crlf\n"})
    assert project.check().codes == ["gate_failed"]
    project.branch("innocent", {"README": "x"}, "main")
    assert project.check()["verdict"] == "pass"


def test_artifacts_share_a_key_only_if_they_differ_in_the_build_folder_alone(tmp_path):
    def key(name, file="@/lib", link="@/lib"):
        (tree := tmp_path / name).mkdir()
        (tree / "file").write_text(file.replace("@", str(tree)))
        (tree / "link").symlink_to(link.replace("@", str(tree)))
        made = artifacts.collect(Observation(Status.OK), tree, str(tree), ("*",), context.blobs)
        return made.detail["artifacts"]

    with ServiceContext(Settings(home=tmp_path / "home")) as context:
        assert key("a") == key("b")
        keys = [key("c"), key("d", file="{tree}/lib"), key("e", link="{tree}/lib")]
        keys += [key("f", file="@ {tree}"), key("g", file="{tree} @")]
    assert len(set(keys)) == len(keys)
