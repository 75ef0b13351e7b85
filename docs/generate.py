"""Writes the parts of the reference that the code already knows. Run it with ``make docs``."""

import json
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic import ByteSize
from typer.testing import CliRunner

from stackqual.cli.main import SECTIONS, app
from stackqual.core.reasons import Code
from stackqual.gates.policy_schema import policy_schema
from stackqual.gates.registry import KINDS
from stackqual.settings import Settings

DOCS = Path(__file__).parent
Schema = dict[str, Any]

_TYPE_NAMES = {"object": "table", "boolean": "true or false"}
_NESTED_TABLES = {
    "Match": "Matching a run",
    "Expected": "Expected items",
    "ExpectedTests": "Expected tests",
    "Rule": "Instruction rules",
    "Tolerance": "Tolerance",
    "Pattern": "Source patterns",
}
_HEADINGS = {
    "Build": "Builds",
    "Corpus": "Corpora",
    "Gate": "Every gate",
    "Requirement": "Requirements",
    "ProbeSettings": "The probe",
    **_NESTED_TABLES,
}
"""The section of each table in the policy's schema, other than those of the gate kinds."""

_EXPLAINED_IN = {
    "checkouts.md#skipping": "skip_checkout",
    "checkouts.md#urls-that-a-pull-names": "assumed",
    "fleet.md#environments": "STACKQUAL_FINGERPRINT",
    "fleet.md#labels": "no_worker worker STACKQUAL_LABELS",
    "fleet.md#the-stores": "STACKQUAL_DATABASE_URL STACKQUAL_BROKER_URL STACKQUAL_BLOB_URL",
    "fleet.md#when-a-part-dies": "STACKQUAL_LEASE_SECONDS",
    "gates.md#disassembly": "disassembler",
    "gates.md#external": "attested",
    "gates.md#formats-and-types": "format",
    "gates.md#how-measurements-are-judged": "threshold repeats",
    "gates.md#rules": "rules",
    "gates.md#tolerances": "tolerance",
    "github.md#enterprise": "STACKQUAL_GITHUB_URL",
    "github.md#polling": "STACKQUAL_POLL_SECONDS",
    "github.md#setting-up": "STACKQUAL_GITHUB_APP_ID STACKQUAL_GITHUB_TOKEN",
    "github.md#when-the-target-moves": "requalify STACKQUAL_REQUALIFY_SECONDS",
    "operations.md#build-caches": "STACKQUAL_CACHE_GB",
    "operations.md#retention": "STACKQUAL_RETENTION_DAYS",
    "policy.md#caches": "caches",
    "policy.md#corpora": "evidence_missing removed",
    "policy.md#incremental-builds": "incremental",
    "policy.md#manifests": "manifest",
    "policy.md#neighbours": "deduplicate",
    "review.md#approvals": "approvals",
    "review.md#findings": "finding_open",
    "review.md#own-policy": "own_policy",
    "review.md#snapshots": "reference_only",
    "review.md#waivers": "waived",
    "security.md#limits-on-processes-and-disk": "processes disk",
    "security.md#private-repositories": "unknown_prerequisite",
    "security.md#run-approvals": "approval_needed",
    "security.md#sign-in": "STACKQUAL_GITHUB_CLIENT_ID",
    "security.md#the-sandbox": "network STACKQUAL_SANDBOX",
    "security.md#tokens": "STACKQUAL_TOKEN",
    "stacks.md#dependencies-that-cannot-be-followed": "unresolved_dependency",
    "stacks.md#the-audit": "conflict undeclared_commits needs_rebase assumed",
    "stacks.md#the-probe": "missing_prerequisites unneeded_prerequisites probe",
    "stacks.md#when-the-target-is-unclear": "unknown_target",
    "tests.md#changed-expectations": "changed_expectations",
    "tests.md#tests-that-go-away": "unexpected_break tests_removed",
    "verdicts.md#claims": "expectation_unmet",
    "verdicts.md#failing-on-both-sides": "mostly_failing still_failing",
    "verdicts.md#intended-breaks": "unexpected_break expected_break",
    "verdicts.md#machine-faults": "infrastructure",
    "verdicts.md#reuse": "fingerprint",
    "verdicts.md#second-attempts": "flaky",
}
"""The policy keys, settings and reason codes whose entries link to each written section."""


def generated_files() -> dict[Path, str]:
    pages = {
        "policy-keys": ("Policy keys", _policy_keys()),
        "commands": ("Commands", _commands()),
        "settings": ("Settings", _settings()),
        "reasons": ("Reason codes", _reasons()),
    }
    warning = "<!-- `make docs` writes this page from the code. Change the text there. -->"
    return {
        DOCS / f"reference/{name}.md": "\n\n".join([warning, f"# {title}", *blocks]) + "\n"
        for name, (title, blocks) in pages.items()
    }


def _policy_keys() -> Iterator[str]:
    policy = policy_schema()
    tables = policy["definitions"]
    kinds = {name: tables[kind.__name__] for name, kind in KINDS.items()}
    assert tables.keys() == {*_HEADINGS, *(kind.__name__ for kind in KINDS.values())}

    def kinds_with(key: str) -> list[Schema]:
        return [kind for kind in kinds.values() if key in kind["properties"]]

    sections = {
        "The top level": policy,
        "Running commands": _common(
            "Builds, and gates that run a command, take these keys.",
            [tables["Build"], *kinds_with("run")],
        ),
        **{_HEADINGS[name]: tables[name] for name in ("Build", "Corpus")},
        **{_HEADINGS[name]: tables[name] for name in ("Requirement", "ProbeSettings")},
        "Every gate": _common(
            "A gate's `kind` is the name of one of the sections below. "
            "Every kind takes these keys.",
            kinds.values(),
        ),
        "Gates that run a command": _common(
            "Every gate that has a `run` takes these keys.", kinds_with("run")
        ),
        "Gates over a corpus": _common(
            "Gates that run a command on each item of a corpus take these keys.",
            kinds_with("corpus"),
        ),
        **{f"`{name}`": table for name, table in kinds.items()},
        **{heading: tables[name] for name, heading in _NESTED_TABLES.items()},
    }
    yield _wrapped(
        "This page lists every key of `stackqual.toml`. [Policy](policy.md) and [Gates](gates.md) "
        "explain how the keys work together, and [Verdicts](verdicts.md#concepts) defines the "
        "terms. Editors can use "
        "[the JSON Schema](../policy.schema.json), which also has the range of each number."
    )
    # A key that several tables share is described in the first section that has it.
    described: dict[tuple[str, str], tuple[str, str]] = {}
    for heading, table in sections.items():
        own, shared = [], dict[str, list[str]]()
        for key, schema in table["properties"].items():
            if key == "kind":  # It selects the section.
                continue
            default = "required" if key in table.get("required", ()) else _default(schema)
            where, usual = described.setdefault((key, schema["description"]), (heading, default))
            if where == heading:
                # The list of number types is long, so only `dtype` spells it out.
                allowed = "the same values as `dtype`" if key.endswith("_dtype") else None
                facts = "; ".join(filter(None, [allowed or _type_of(schema), default]))
                own.append(_entry(key, schema["description"], facts))
            else:
                differs = f" ({default or 'optional'})" if default != usual else ""
                shared.setdefault(where, []).append(f"`{key}`{differs}")
        yield f"## {heading}"
        yield from map(_wrapped, filter(None, [table.get("description")]))
        yield from filter(None, [_bullets(own)])
        if shared:
            yield "These keys are described in other sections:"
            yield _bullets(f"{_link(at)}: {', '.join(keys)}" for at, keys in shared.items())


def _common(description: str, tables: Iterable[Schema]) -> Schema:
    """A table of the keys that mean the same in all of these."""
    first, *others = tables
    same = {
        key: schema
        for key, schema in first["properties"].items()
        if all(
            other["properties"].get(key, {}).get("description") == schema["description"]
            for other in others
        )
    }
    return {"description": description, "properties": same, "required": first.get("required", ())}


def _default(schema: Schema) -> str:
    default = schema.get("default")
    if default in (None, [], {}):
        return ""
    return f"default `{json.dumps(_size(default) if _is_size(schema) else default)}`"


def _type_of(schema: Schema) -> str:
    if reference := schema.get("$ref"):
        return f"table, see {_link(_HEADINGS[reference.rpartition('/')[2]])}"
    if "const" in schema:
        return f"only `{schema['const']}`"
    if values := schema.get("enum"):
        return "one of " + ", ".join(f"`{value}`" for value in values)
    if _is_size(schema):
        return "size"
    if "anyOf" in schema:
        forms = sorted(map(_type_of, schema["anyOf"]), key=len)
        is_one_or_more = forms[1:] == [f"list; each is {forms[0]}"]
        return f"{forms[0]}, or a list" if is_one_or_more else " or ".join(forms)
    if schema["type"] == "array":
        return f"list; each is {_type_of(schema['items'])}".replace("; each is table", " of tables")
    if "$ref" in (schema.get("additionalProperties") or {}):
        return _type_of(schema["additionalProperties"]).replace("table", "tables by name", 1)
    names = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
    return " or ".join(_TYPE_NAMES.get(name, name) for name in names)


def _is_size(schema: Schema) -> bool:
    return any("[KkMmGgTt]" in form.get("pattern", "") for form in schema.get("anyOf", ()))


def _size(count: int) -> str:
    return ByteSize(count).human_readable().replace(".0", "")


def _commands() -> Iterator[str]:
    yield _wrapped(
        "This page has the `--help` of every command. [The command line](command-line.md) "
        "explains exit codes, output and how the commands behave."
    )
    for heading, commands in SECTIONS.items():
        yield f"## {heading}"
        for words in commands:
            shown = CliRunner().invoke(app, [*words.split(), "--help"], terminal_width=100)
            yield f"### `stackqual {words}`"
            yield f"```text\n{shown.output.rstrip()}\n```"


def _settings() -> Iterator[str]:
    yield _wrapped(
        "Settings are environment variables. An empty variable counts as unset, and a "
        "command-line option overrides its variable. Separate the entries of a list with commas "
        "or spaces. To catch typing mistakes, stackqual warns about any `STACKQUAL_` variable that "
        "is neither a setting nor named in `STACKQUAL_PASS_ENV`."
    )
    lines = []
    for name, field in Settings.model_fields.items():
        assert field.description, name
        default = ""
        if isinstance(field.default, int | float):
            default = f"{field.default:g}"
        elif isinstance(field.default, str | tuple):
            default = field.default if isinstance(field.default, str) else ",".join(field.default)
        facts = f"default `{default}`" if default else ""
        lines.append(_entry(f"STACKQUAL_{name.upper()}", field.description, facts))
    yield _bullets(lines)


def _reasons() -> Iterator[str]:
    yield _wrapped(
        "Every reason and note in a report has one of these codes. "
        "[Verdicts](verdicts.md) explains how they lead to a verdict."
    )
    reasons = [code for code in Code if not code.is_note]
    yield "## Reasons"
    yield "A reason decides the verdict. These reasons give FAIL:"
    yield _meanings(code for code in reasons if code.fails)
    yield "These reasons give INCONCLUSIVE:"
    yield _meanings(code for code in reasons if not code.fails)
    yield "## Notes"
    yield _wrapped(
        "A note gives information and does not decide the verdict. The reasons of a gate with "
        "`required = false` are also listed as notes."
    )
    yield _meanings(code for code in Code if code.is_note)


def _meanings(codes: Iterable[Code]) -> str:
    return _bullets(_entry(code, code.meaning) for code in codes)


def _entry(name: str, description: str, facts: str = "") -> str:
    sections = [at for at, names in _EXPLAINED_IN.items() if name in names.split()]
    links = " and ".join(f"[{_heading_at(at)}]({at})" for at in sections)
    shown = f" ({facts})" if facts else ""
    return f"**`{name}`**{shown}. {description}" + (f" See {links}." if links else "")


def _heading_at(address: str) -> str:
    page, _, anchor = address.partition("#")
    lines = (DOCS / "reference" / page).read_text(encoding="utf-8").splitlines()
    headings = (line.lstrip("# ") for line in lines if line.startswith("##"))
    return {_anchor(heading): heading for heading in headings}[anchor]


def _link(heading: str) -> str:
    return f"[{heading}](#{_anchor(heading)})"


def _anchor(heading: str) -> str:
    return heading.replace("`", "").replace(" ", "-").lower()


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(_wrapped(f"- {line}", indent="  ") for line in lines)


def _wrapped(text: str, indent: str = "") -> str:
    words = " ".join(text.replace("``", "`").split())
    return textwrap.fill(
        words, 100, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text, encoding="utf-8")
