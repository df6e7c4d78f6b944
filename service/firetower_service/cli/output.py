"""Writing to the terminal. Results go to standard output, everything else to standard error."""

import sys
from typing import NoReturn


def fail(problem: object) -> NoReturn:
    print(f"Error: {problem}", file=sys.stderr)
    sys.exit(1)
