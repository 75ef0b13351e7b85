"""Stable Cargo writes no JUnit XML, so its tests count as one command."""

from collections.abc import Iterator

from stackqual.services.starters.project import Project
from stackqual.services.starters.starter import Starter, inside, lacking

# HOME starts empty for each command, so the build fetches into the tree. And a target folder that
# the user's configuration shares between trees would give one side the other's programs.
_CARGO = "CARGO_HOME=target/home cargo"
_OPTIONS = "--workspace --target-dir target"


def starters(project: Project) -> Iterator[Starter]:
    for folder in project.folders_with("Cargo.toml"):
        manifests = [file for file in project.under(folder) if file.name == "Cargo.toml"]
        yield Starter(
            tool="Cargo",
            gate="cargo-test",
            folder=folder,
            run=inside(folder, f"{_CARGO} test {_OPTIONS} --offline --no-fail-fast"),
            does="cargo test exits 0",
            build=inside(folder, f"{_CARGO} build {_OPTIONS} --all-targets"),
            compiler="rustc --version",
            network=any(_fetches(project.table(manifest)) for manifest in manifests),
            scratch=["**/target/.*", "**/target/home/.*"],
            warnings=lacking("cargo"),
        )


def _fetches(table: object) -> bool:
    """Dependencies may stand under ``workspace`` or ``target``, too."""
    if not isinstance(table, dict):
        return False
    return any(
        not all(isinstance(how, dict) and {"path", "workspace"} & {*how} for how in inner.values())
        if key.endswith("dependencies") and isinstance(inner, dict)
        else _fetches(inner)
        for key, inner in table.items()
    )
