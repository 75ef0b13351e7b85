"""A fleet qualifies pulls while its parts are killed, paused and restarted.

Exits 1 if any verdict differs from an undisturbed run's, or a job or a process is left.
"""

import argparse
import shutil
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from measure import print_table

from tests.support.faults.strikes import KINDS
from tests.support.faults.trial import trial
from tests.support.project import Project
from tests.support.servers import S3


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="of the pulls and the faults' order")
    parser.add_argument("--faults", type=int, default=120, help="how many must strike open work")
    parser.add_argument("--gap", type=float, default=1.3, help="mean seconds between faults")
    parser.add_argument("--s3", action="store_true", help="keep blobs in an S3 server")
    options = parser.parse_args()
    folder, began = Path(tempfile.mkdtemp(prefix="stackqual-faults-")).resolve(), time.monotonic()
    print(f"The logs are in {folder}/fleet, and stay if anything is wrong.", file=sys.stderr)
    with S3() if options.s3 else nullcontext() as s3:
        outcome = trial(
            Project(folder), seed=options.seed, faults=options.faults, gap=options.gap, s3=s3
        )
    rows = [
        *((kind, outcome.faults[kind]) for kind in KINDS),
        ("Faults that struck open work", outcome.faults.total()),
        ("Others, not counted", outcome.idle_faults),
        ("Deliveries acknowledged", outcome.deliveries),
        *((f"Pulls that ended {verdict}", n) for verdict, n in sorted(outcome.verdicts.items())),
        ("Qualifications superseded while running", outcome.superseded),
        ("Item runs that woke without a lease", outcome.late_items),
        ("Problems", len(outcome.problems)),
        ("Seconds, with the undisturbed run", round(time.monotonic() - began)),
    ]
    print_table([(label, str(number)) for label, number in rows])
    if outcome.problems:
        print(*outcome.problems, sep="\n")
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
