"""Builds, the environment they are made in, and the keys that name their products."""

from functools import cached_property
from typing import Annotated

from pydantic import Field, StrictBool, StringConstraints, field_validator

from stackqual.domain.commands import Command, check_placeholders
from stackqual.domain.fields import Globs, Limits, OneOrMore, Patterns, Run
from stackqual.domain.records import Record, digest

COMPILER_CACHES = ("ccache", "sccache")
"""The first one that a machine has takes C and C++, so ``init`` always names both."""
CacheName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]


class Build(Limits):
    """How a tree is built before gates run on it."""

    run: Run
    """The command: a list of arguments, or a string for `sh -c`."""
    inputs: Globs | None = None
    """Only these files are checked out for the build, and only they key it. By default, all."""
    artifacts: Globs | None = None
    """Item gates see only these files, and are keyed on them. By default they see the tree."""
    incremental: StrictBool = False
    """Start from the build of the layer below, and not from a clean tree."""
    caches: Annotated[tuple[CacheName, ...], OneOrMore] = Field((), exclude_if=lambda c: not c)
    """Folders in {cache} that are kept for later builds. ccache, sccache, cargo and pip are set
    up to use the folder of their name."""
    scratch: Patterns = ("**/.ninja_log", "**/.ninja_deps", "**/__pycache__")
    """Files of the build that gates may change without the build being made again."""

    @field_validator("run")
    @classmethod
    def _sees_its_tree_alone(cls, command: Command) -> Command:
        check_placeholders(command, ("tree", "cache"))
        return command


class Toolchain(Record):
    """What to look at on a worker to tell one environment from another."""

    fingerprints: tuple[Command, ...]
    programs: tuple[str, ...]
    env: dict[str, str]
    worker: tuple[str, ...]
    network: bool = False
    borrowed: bool = False
    """Its first fingerprint is that of a build made on other workers, and may fail on these."""
    inline: tuple[tuple[str, str], ...] = Field((), exclude_if=lambda pairs: not pairs)
    """The variables that its commands themselves set to an absolute path."""

    @cached_property
    def key(self) -> str:
        return digest(self)


class Environment(Record):
    toolchain: Toolchain
    fingerprint: str
    sandboxed: bool = False
    found: tuple[str, ...] = ()
    """Those of the toolchain's programs that are there."""

    @property
    def id(self) -> str:
        return environment_id(self.fingerprint)


def environment_id(fingerprint: str) -> str:
    return fingerprint[:12]


class CacheScope(Record):
    """Whose caches a build reads, and under whose name it saves its own."""

    target: str
    pulls: tuple[str, ...] = ()
    """Those in the tree, lowest first. It reads what was saved under each start of this list."""
    tips: tuple[str, ...] = ()
    """Those of them that none of the others depends on."""
    kept: bool = True
    """False for a tree that is no layer of the stack, whose writes are discarded."""

    @property
    def key(self) -> tuple[object, ...]:
        """A poisoned cache can spoil a build, so its result is not for another pull's equal tree.

        The tips are enough for that, and they stay the same when a prerequisite lands.
        """
        return self.target, self.tips, self.kept


class Checkout(Record):
    """A tree and all that decides what building it gives."""

    repo: str
    tree: str
    sources: str
    """The tree cut down to the build's ``inputs``."""
    build: Build | None = None
    environment: Environment | None = None
    seed: "Checkout | None" = None
    """The build that an incremental one starts from: that of the nearest layer below."""
    cache: CacheScope | None = Field(None, exclude_if=lambda scope: scope is None)
    version: str | None = Field(None, exclude_if=lambda version: version is None)
    """The tag that ``git describe`` finds in the tree."""
    as_base: bool = Field(default=False, exclude=True)
    """A worker builds it at the path of ``{base}``, to run beside another ``{tree}``."""

    @cached_property
    def build_key(self) -> str:
        seed = self.seed and self.seed.build_key
        kind = "base" if self.as_base else "build"
        named = {"version": self.version, "cache": self.cache and self.cache.key}
        more = [{name: value} for name, value in named.items() if value]
        return digest(kind, self.repo, self.sources, self.build, self.environment, seed, *more)

    @property
    def chain(self) -> list["Checkout"]:
        """This checkout, its seed, that one's seed, and so on."""
        return [self, *(self.seed.chain if self.seed else ())]

    def for_base(self) -> "Checkout":
        return Checkout(
            repo=self.repo,
            tree=self.tree,
            sources=self.sources,
            build=self.build,
            environment=self.environment,
            cache=self.cache,
            version=self.version,
            as_base=True,
        )

    @cached_property
    def key(self) -> str:
        return digest(self.build_key, self.tree)


class Artifacts(Record):
    key: str
    """Names the files' contents, wherever they were built."""
    manifest: str
    """The blob that lists them."""


class Built(Record):
    """A tree that is known to build."""

    checkout: Checkout
    artifacts: Artifacts | None = None
