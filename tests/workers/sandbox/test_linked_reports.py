"""A link may lead to a report, and never to a file that the sandbox hides."""

POLICY = '[gates.unit]\nkind = "tests"\nrun = "sh suite"\nreports = ["logs/**/test.xml"]\n'
REPORT = '<testsuite><testcase name="{}"/></testsuite>'
SUITE = f"""mkdir -p $HOME/logs/a; ln -s $HOME/logs logs
echo '{REPORT.format("a")}' >logs/a/test.xml
"""


def test_only_what_the_command_could_read_is_read(boxed, tmp_path):
    (hidden := tmp_path / "hidden").mkdir()
    (hidden / "test.xml").write_text(REPORT.format("canary"))
    boxed.commit({"stackqual.toml": POLICY, "suite": SUITE})
    links = f"ln -s {hidden} logs/b; mkdir logs/c; ln -s {hidden}/test.xml logs/c/test.xml"
    boxed.branch("work", {"suite": SUITE + links})
    document = boxed.check()
    assert (document["verdict"], document.counts("unit")) == ("pass", {"same": 1})
