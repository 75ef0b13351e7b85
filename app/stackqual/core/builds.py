"""Builds, the environment they are made in, and the keys that name their products."""

from functools import cached_property
from typing import Annotated

from pydantic import Field, StrictBool, StringConstraints, field_validator

from stackqual.core.commands import Command, check_placeholders
from stackqual.core.errors import MachineFaultError
from stackqual.core.policy_fields import Globs, Limits, OneOrMore, Patterns, Run
from stackqual.core.records import Record, digest

COMPILER_CACHES = ("ccache", "sccache")
"""C and C++ use the first of these that a machine has, so ``init`` always names both."""
_CacheName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]


class Build(Limits):
    """How a tree is built before gates run on it."""

    run: Run
    """The command: a list of arguments, or a string for `sh -c`."""
    inputs: Globs | None = None
    """Patterns of the files that the build reads. Only these are checked out for the build, and
    only a change to them causes a new build. Gates still see the whole tree. By default, all files.
    """
    artifacts: Globs | None = None
    """Patterns of the built files that item gates need. Item gates then see only a copy of these
    files, and their results are reused while the files stay the same. Paths into the build folder,
    such as a RUNPATH, are pointed at the copy. By default, item gates see the whole tree."""
    incremental: StrictBool = False
    """Whether each layer of a stack starts from the built tree of the layer below it, instead of
    from a clean tree."""
    caches: Annotated[tuple[_CacheName, ...], OneOrMore] = Field((), exclude_if=lambda c: not c)
    """Names of folders under `{cache}` that are saved for later builds. The names `ccache`,
    `sccache`, `cargo` and `pip` also set up that tool to use its folder."""
    scratch: Patterns = ("**/.ninja_log", "**/.ninja_deps", "**/__pycache__")
    """Patterns of the built files that a gate may change without causing a new build."""

    @field_validator("run")
    @classmethod
    def _check_placeholders(cls, command: Command) -> Command:
        check_placeholders(command, ("tree", "cache"))
        return command


class Toolchain(Record):
    """What a worker must inspect to compute the environment fingerprint of a build or gate."""

    fingerprints: tuple[Command, ...]
    programs: tuple[str, ...]
    env: dict[str, str]
    worker: tuple[str, ...]
    network: bool = False
    borrowed: bool = False
    """Whether the first fingerprint command belongs to a build that is made on other workers. That
    command may fail on this toolchain's workers."""
    inline: tuple[tuple[str, str], ...] = Field((), exclude_if=lambda pairs: not pairs)
    """The variables that the commands themselves set to an absolute path."""

    @cached_property
    def key(self) -> str:
        return digest(self)


class Environment(Record):
    """A toolchain as one worker has it. Results are reused only within one environment."""

    toolchain: Toolchain
    fingerprint: str
    sandboxed: bool = False
    found: tuple[str, ...] = ()
    """The toolchain's programs that exist on the worker."""

    @property
    def id(self) -> str:
        return environment_id(self.fingerprint)


def environment_id(fingerprint: str) -> str:
    return fingerprint[:12]


class CacheScope(Record):
    """Which pulls' caches a build may read, and under which name it saves its own cache."""

    target: str
    pulls: tuple[str, ...] = ()
    """The pulls in the tree, lowest first. The build reads the cache of each prefix of this list.
    """
    tips: tuple[str, ...] = ()
    """The pulls in the tree that none of the others depends on."""
    kept: bool = True
    """Whether the build's cache is saved. It is false for a tree that is not a layer of the stack.
    """

    @property
    def key(self) -> tuple[object, ...]:
        """The part of the scope that goes into the build's key.

        A poisoned cache can spoil a build, so another pull with an equal tree must not reuse the
        result. The tips are enough to tell pulls apart, and they stay the same when a prerequisite
        lands.
        """
        return self.target, self.tips, self.kept


class Checkout(Record):
    """A tree, together with everything that decides the result of building it."""

    repo: str
    tree: str
    sources: str
    """The tree cut down to the build's ``inputs``."""
    build: Build | None = None
    environment: Environment | None = None
    seed: "Checkout | None" = None
    """The build that an incremental build starts from, which is that of the nearest layer below."""
    cache: CacheScope | None = Field(None, exclude_if=lambda scope: scope is None)
    version: str | None = Field(None, exclude_if=lambda version: version is None)
    """The tag that ``git describe`` finds in the tree."""
    as_base: bool = Field(default=False, exclude=True)
    """Whether a worker builds it at the path of ``{base}``, to run beside another ``{tree}``."""

    @cached_property
    def build_key(self) -> str:
        """Identifies the build. Trees that differ only outside its ``inputs`` share this key."""
        seed = self.seed and self.seed.build_key
        kind = "base" if self.as_base else "build"
        named = {"version": self.version, "cache": self.cache and self.cache.key}
        more = [{name: value} for name, value in named.items() if value]
        return digest(kind, self.repo, self.sources, self.build, self.environment, seed, *more)

    @property
    def chain(self) -> list["Checkout"]:
        """This checkout, its seed, the seed's seed, and so on."""
        return [self, *(self.seed.chain if self.seed else ())]

    def for_base(self) -> "Checkout":
        """The same checkout, to be built from clean at the path of ``{base}``."""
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
    """The built files that item gates run with."""

    key: str
    """A digest of the files' contents, which does not depend on where they were built."""
    manifest: str
    """The blob that lists the files."""


class Built(Record):
    """A tree that is known to build."""

    checkout: Checkout
    artifacts: Artifacts | None = None


class MismatchError(MachineFaultError):
    """This worker lacks the environment that the job needs. Another worker may have it."""

    def __init__(self, message: str, differs: Toolchain | None = None) -> None:
        super().__init__(message)
        self.differs = differs
        """The toolchain that the worker has in another version, or None if it lacks a program or a
        file."""
