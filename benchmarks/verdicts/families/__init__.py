"""Every family. The slow ones come first, so that no core is idle at the end of a run."""

from benchmarks.verdicts.cases import Project
from benchmarks.verdicts.families.benchmark import Benchmark
from benchmarks.verdicts.families.command import Command
from benchmarks.verdicts.families.corpus import Corpus
from benchmarks.verdicts.families.generated import Generated
from benchmarks.verdicts.families.lint import Lint
from benchmarks.verdicts.families.machine import Earlier, Licensed, Upgrades
from benchmarks.verdicts.families.numerical import Numerical
from benchmarks.verdicts.families.reports import Reports
from benchmarks.verdicts.families.rewriter import Rewriter
from benchmarks.verdicts.families.runners import Cargo, CTest, GoogleTest, Lit, Make, Pytest
from benchmarks.verdicts.families.service import Service
from benchmarks.verdicts.families.source import Source
from benchmarks.verdicts.families.stacks import Stacks

FAMILIES: tuple[type[Project], ...] = (
    *(Service, Pytest, Lit, Cargo, GoogleTest, CTest, Make, Reports),
    *(Command, Lint, Generated, Source, Corpus, Rewriter, Numerical, Benchmark),
    *(Stacks, Upgrades, Licensed, Earlier),
)
