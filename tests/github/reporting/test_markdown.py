"""The report's text, read back by a Markdown parser and by stackqual's own readers."""

import re

from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from stackqual.core.document import Qualification
from stackqual.core.pulls import Comment, Pull
from stackqual.github.command_syntax import command_lines
from stackqual.github.reports import BODY_BYTES
from stackqual.qualifications.exports import ChangeLinks, as_markdown, as_report, prose
from stackqual.stacks.declarations.reader import declared_by, unresolved_mentions

HEAD, BASE = "1" * 40, "2" * 40
PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
SECTIONS = [
    *("stackqual: FAIL", "What changed", "Commits", "Suites", "Items, from baseline to candidate"),
    *("Other gates", "Artifacts", "Where it ran", "Attested, not measured"),
    *("Waivers", "Gates not run"),
]
PIECES = [
    *("@octocat", "@acme/team", "#12", "GH-12", "acme/other#3", "Fixes #4", "deadbeef12", ":tada:"),
    *("Depends on #7", "Depends on the other pull", "\n/stackqual rerun\n", "www.evil.example"),
    *("![x](http://evil.example/x)", "[a](b)", "<img src=x>", "</details>", "<!--", "-->", "&#64;"),
    *("`", "``", "`" * 90, "|", "\\|", "\\", "**", "_", "~~", "$x$", "\n\n# ", "\r", "\n> ", "- "),
    *(" ", "word", "\x00", "\x1b[31m", "\u202e", "\u2028", "💥"),
]


def document(text="x", many=1, **more):
    """Every text that is not stackqual's own is ``text``."""
    reason = {"code": "gate_failed", "message": text, "next_step": text}
    group = {"transition": "regressed", "signature": text, "count": 2, "paths": [text] * 5}
    gate = {"name": text, "kind": "corpus", "outcome": "fail", "required": True, "summary": text}
    tests = {"tests": 12, "passed": 7, "failed": 2, "skipped": 1, "unsupported": 2}
    said = dict.fromkeys(("host", "device", "image", "by", "summary", "link"), text)
    lab = {"attestations": [said | {"outcome": "fail", "baseline": "pass"}]}
    place = {"item": text, "cell": {text: text}, "function": f"f{text}"}
    pattern = {"id": "1", "title": text, "kind": "instructions", "items": 2, "functions": 3}
    pattern["example"] = place | {"diff": text}
    metric = {"name": text, "baseline": 0, "candidate": 86, "helped": 0, "hurt": 2}
    metric["worst"] = [place | {"baseline": 0, "candidate": 58}]
    changes = {"changed": 5, "noisy": 1, "unread": 1, "common_patterns": 9, "rare_patterns": 9}
    changes["patterns"] = [pattern, pattern | {"rare": True}] * 3
    changes["metrics"] = [metric] * 5 * many
    changing = {"changes": changes, "changed_items": [{"item": text}] * 20}
    gates = [
        gate | {"kind": "external", "attested": True, "detail": lab},
        gate | {"kind": "tests", "detail": tests, "counts": {"total": 12}},
        gate
        | {"counts": {"total": 2685, "regressed": 2, "same": 2683}, "groups": [group] * many}
        | changing,
        gate | {"kind": "command"},
        gate | {"outcome": "not_run"},
    ]
    fields = {
        "repo": "acme/widgets",
        "number": 1,
        "pull": "acme/widgets#1",
        "draft": False,
        "title": text,
        "head": HEAD,
        "base": BASE,
        "target": text,
        "state": "finished",
        "verdict": "fail",
        "sandboxed": False,
        "reasons": [reason] * many,
        "notes": [reason] * many + [reason | {"code": "waived"}],
        "waivers": [{"id": 1, "gate": text, "items": [text], "reason": text, "by": text}] * many,
        "approvals": {"required": 2, "by": [text]},
        "gates": gates * many,
        "prerequisites": [{"pull": "a/b#2", "head": BASE, "source": "text", "merged": False}]
        * many,
        "outsiders": [{"pull": "a/b#2", "head": BASE, "author": text, "approved_by": text}] * many,
        "builds": [{"name": text, "side": "candidate", "status": "ok", "artifacts": "3" * 64}]
        * many,
        "environments": [
            {"id": "4" * 12, "hosts": [text], "unsandboxed_because": text, "fingerprint": [text]}
            | {"tools": [{"name": text, "version": text, "sha256": "5" * 64}]}
        ]
        * many,
    }
    return Qualification(**fields | more)


def structure(markdown):
    return [(t.type, t.content * (t.type == "html_block")) for t in PARSER.parse(markdown)]


def headings(markdown):
    return re.findall(r"<h\d>(.*)</h\d>", PARSER.render(markdown))


def test_the_report_gives_its_parts_in_order():
    text = as_markdown(document("unit"), "https://ci.example/acme/widgets/pull/1")
    assert headings(text) == SECTIONS
    assert "| `unit` | fail | 7 / 10 | 2 | 1 | 2 |" in text
    assert "| `unit` | fail | 2,685 | 2 | 0 | 0 | 0 | 0 | 0 | 0 | 0 | 2,683 |" in text
    assert f"`unit` approved running `{BASE}` of `a/b#2`" in text
    assert text.index("not sandboxed") < text.index(HEAD) < text.index("3" * 64)
    assert '<a href="https://ci.example/acme/widgets/pull/1">' in PARSER.render(text)
    for sandboxed in True, None:
        assert "not sandboxed" not in as_markdown(document(sandboxed=sandboxed, environments=[]))


def test_what_people_decided_is_never_folded_away():
    text = as_markdown(document("unit"))
    top = text.partition("<details>")[0]
    assert "**Waived.**" in top
    assert "**Approvals: 1 of 2 required**, by `unit`." in top
    assert "**Attested by a lab, not measured:** `unit`." in top
    assert "> `unit` waived `unit` of `unit`: unit" in text


def test_the_export_is_uncut():
    long = "word " * 300 + "end"
    reasons = [{"code": "finding_open", "message": long, "next_step": "Repair it."}] * 60
    text = as_report(document(reasons=reasons))
    assert (headings(text), text.count(long)) == (SECTIONS, 60)


def test_advice_stays_readable_and_can_be_copied():
    advice = f"Someone reads it, then comments: `/stackqual approve {HEAD}`."
    assert prose(advice, 200) == advice
    assert prose("Gate unit fails 2 of 2,685 a/b.s.", 200) == "Gate unit fails 2 of 2,685 `a/b.s`."


@settings(max_examples=60)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join))
@example(" ".join(PIECES))
@example("Depends on the other pull")
@example("Depends on #7")
def test_other_peoples_text_stays_text(hostile):
    text = as_markdown(document(hostile))
    assert structure(text) == structure(as_markdown(document()))
    for token in (child for block in PARSER.parse(text) for child in block.children or ()):
        assert token.type in ("text", "code_inline", "strong_open", "strong_close")
        if token.type == "text":
            assert not re.search(r"[@#`$<&]|GH-\d|www\.|:\w+:|[0-9a-f]{7}", token.content)
    assert text.replace("\n", "").isprintable()
    assert command_lines(text) == []
    # With a token, the report may bear the name of the pull's author.
    said = Comment(author="robot", body=text)
    pull = Pull(
        repo="acme/widgets",
        number=1,
        author="robot",
        comments=[said],
        base_branch="main",
        head_branch="pr1",
        head=HEAD,
    )
    assert (declared_by(pull), unresolved_mentions(pull)) == ((), ())


def test_the_changes_lead_to_the_gates_page_or_else_to_a_command():
    found = document("asm", id=7)
    text = as_markdown(found, links=ChangeLinks("https://ci.example/"))
    assert "`asm` 0 → 86, 2 hurt; worst is `fasm` in `asm` (`asm=asm`), 0 → 58" in text
    assert "1 noisy item" in text
    assert "(<https://ci.example/qualifications/7/gates/asm>)" in text
    assert "`stackqual diff 1 --gate asm --name acme/widgets`" in as_markdown(found)


def test_a_long_report_is_cut_without_losing_a_section():
    text = as_markdown(document("💥 a " * 2000, many=12), limit=BODY_BYTES)
    assert BODY_BYTES / 10 < len(text.encode()) <= BODY_BYTES
    assert headings(text) == SECTIONS
    assert text.count("<details>") == text.count("</details>") == 1
    assert "…and 11 more." in text
