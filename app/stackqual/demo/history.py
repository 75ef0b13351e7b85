"""The sample's pulls, as its `pulls.toml` describes them."""

import tomllib
from pathlib import Path

from pydantic import AwareDatetime, BaseModel, ConfigDict, ValidationError

from stackqual.domain.errors import StackqualError
from stackqual.domain.findings import Severity

MAIN = "main"
REVIEWER, MAINTAINER = "reviewer", "maintainer"


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Revision(_Strict):
    date: AwareDatetime
    changes: list[str]
    start: str = MAIN
    merges: list[str] = []
    subject: str | None = None


class SampleRepair(_Strict):
    body: str
    test: str | None = None
    gate: str | None = None


class SampleLimit(_Strict):
    reason: str
    link: str


class SampleFinding(_Strict):
    severity: Severity
    title: str
    body: str
    file: str
    at: str
    repair: SampleRepair | None = None
    resolution: str | None = None
    limit: SampleLimit | None = None


class SampleSnapshot(_Strict):
    reason: str
    name: str
    note: str


class SamplePull(_Strict):
    number: int
    title: str
    body: str
    author: str
    branch: str
    revisions: list[Revision]
    base: str = MAIN
    draft: bool = False
    findings: list[SampleFinding] = []
    approval: str | None = None
    snapshot: SampleSnapshot | None = None


class History(_Strict):
    created: AwareDatetime
    pulls: list[SamplePull]

    def in_order(self) -> list[tuple[SamplePull, int, Revision]]:
        """Every revision with its pull and its place there, counted from 1, oldest first."""
        revisions = [
            (pull, ordinal, revision)
            for pull in self.pulls
            for ordinal, revision in enumerate(pull.revisions, 1)
        ]
        return sorted(revisions, key=lambda each: each[2].date)


def read_history(path: Path) -> History:
    try:
        return History.model_validate(tomllib.loads(path.read_text(encoding="utf-8")))
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise StackqualError(f"{path}: {key}: {first['msg']}.") from error
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise StackqualError(f"Cannot read {path}: {error}.") from error
