"""The command line as data. `python -m tests.cli.released` writes it down as the released one."""

import json
import tempfile
from pathlib import Path
from typing import Literal, get_args, get_origin

from stackqual.cli.remote import RemoteQualification
from stackqual.settings import Settings
from tests.cli.program import COMMANDS, PROGRAM
from tests.support.project import NAME, Project, tool

FIXTURE = Path(__file__).parents[1] / "released/commands.json"


def commands():
    return {name: _parameters(one) for name, one in {"stackqual": PROGRAM, **COMMANDS}.items()}


def _parameters(command):
    found, position = {}, 0
    for param in command.params:
        facts = {"required": param.required, "default": _plain(param.default)}
        if choices := param.type_descriptor.choices:
            facts["choices"] = [str(choice) for choice in choices]
        if param.envvar:
            facts["variable"] = param.envvar
        if param.param_type_name == "argument":
            found[f"argument {(position := position + 1)}"] = facts
            continue
        facts["takes"] = "nothing" if param.is_flag else "values" if param.multiple else "a value"
        found |= dict.fromkeys([*param.opts, *param.secondary_opts], facts)
    return found


def settings():
    found = {}
    for name, field in Settings.model_fields.items():
        default = "by the machine" if field.default_factory else _plain(field.default)
        facts = {"required": field.is_required(), "default": default}
        if get_origin(field.annotation) is Literal:
            facts["choices"] = list(get_args(field.annotation))
        found[f"STACKQUAL_{name.upper()}"] = facts
    return found


def _plain(value):
    if isinstance(value, tuple):
        return ",".join(value)
    return value if isinstance(value, int | float | None) else str(value)


def outputs(project):
    """What each command that has ``--json`` prints, about a branch that fails."""
    project.start()
    project.branch("work", {"tool": tool('grep -q alpha "$1" && exit 1')})
    project.run("repo", "add", NAME, "--url", project.path)
    project.run("token", "create", "ci", "--role", "viewer", "--scope", NAME)
    asked = [name for name, one in commands().items() if "--json" in one and name != "status"]
    return {name: json.loads(project.run(*name.split(), "--json").stdout) for name in asked}


def fields(printed):
    """The top ones, and those of the objects in a list among them."""
    found = {name: sorted(_fields(document)) for name, document in printed.items()}
    # It needs a service. tests/web/test_status.py sees that it prints this.
    return found | {
        "status": sorted(RemoteQualification.model_json_schema(mode="serialization")["properties"])
    }


def _fields(document):
    for name, value in document.items():
        yield name
        if value and isinstance(value, list) and isinstance(value[0], dict):
            yield from (f"{name}[].{inner}" for inner in value[0])


def broken(released, now, where=""):
    """What would stop a script from working. An addition does not, unless it is required."""
    if isinstance(released, dict):
        for name, was in released.items():
            if name in now:
                yield from broken(was, now[name], f"{where} {name}".strip())
            else:
                yield f"{where} {name} is gone".strip()
        for name in now.keys() - released.keys():
            if isinstance(now[name], dict) and now[name].get("required") is True:
                yield f"{where} {name} is new and required".strip()
    elif isinstance(released, list):
        yield from (f"{where} lacks {one}" for one in released if one not in now)
    elif released != now and not (where.endswith("required") and released):
        yield f"{where} was {released!r} and is {now!r}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        printed = fields(outputs(Project(Path(folder))))
    surface = {"commands": commands(), "settings": settings(), "json": printed}
    FIXTURE.write_text(json.dumps(surface, indent=1) + "\n")
