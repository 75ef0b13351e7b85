"""``schema``: the policy's JSON Schema, for editors."""

from stackqual.cli.options import UnusedHome
from stackqual.cli.terminal import print_json


def schema(home: UnusedHome = None) -> None:
    """Print the policy's JSON Schema, for editors.

    Save it beside stackqual.toml, and make `#:schema ./stackqual.schema.json` that file's first
    line. Taplo and Even Better TOML then complete, explain and check its keys.

    Examples:
      stackqual schema > stackqual.schema.json
    """
    from stackqual.gates.policy_schema import policy_schema

    print_json(policy_schema())
