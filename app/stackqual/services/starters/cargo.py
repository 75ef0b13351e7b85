"""Cargo builds, and prints each test's result."""

from collections.abc import Iterator

from stackqual.services.starters.project import Project
from stackqual.services.starters.starter import Recipe, Starter, lacking

# A target folder that the user's configuration shares would give one side the other's programs.
_OPTIONS = "--workspace --target-dir target"


def starters(project: Project) -> Iterator[Starter]:
    for folder in project.folders_with("Cargo.toml"):
        yield Starter(
            tool="Cargo",
            gate="cargo-test",
            folder=folder,
            run=f"cargo test {_OPTIONS} --offline --no-fail-fast",
            does="no Cargo test gets worse",
            # --all-targets would take in benchmarks, which often need a nightly compiler.
            build=Recipe(
                [f"cargo test {_OPTIONS} --no-run"],
                fingerprints=["rustc --version"],
                network=fetches(project, folder),
                caches=["cargo", "sccache"],
                scratch=["**/target/.*"],
            ),
            warnings=lacking("cargo"),
        )


def fetches(project: Project, folder: str) -> bool:
    manifests = [file for file in project.under(folder) if file.name == "Cargo.toml"]
    return any(_fetches(project.table(manifest)) for manifest in manifests)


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
