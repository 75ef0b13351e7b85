"""usage: rewrite INPUT OUTPUT"""

import sys

from hotswap.errors import FormatError, RefusalError
from hotswap.rewrite import rewrite

FAILED, USAGE, REFUSED = 1, 2, 3


def main(arguments: list[str]) -> int:
    if len(arguments) != 2:
        print(__doc__, file=sys.stderr)
        return USAGE
    try:
        with open(arguments[0], "rb") as source:
            result = rewrite(source.read())
        with open(arguments[1], "wb") as target:
            target.write(result)
    except RefusalError as error:
        print(f"refused: {error}", file=sys.stderr)
        return REFUSED
    except (FormatError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return FAILED
    return 0
