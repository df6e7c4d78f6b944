"""Runs inside a peer's environment: does a script's work once for each line of input."""

import json
import os
import runpy
import sys
import time


def main() -> None:
    # Whatever the peer prints must stay out of the answers.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    work = runpy.run_path(sys.argv[1])["prepare"](*sys.argv[2:])
    print("null", file=answers)
    for _ in sys.stdin:
        started = time.perf_counter()
        result = work()
        seconds = time.perf_counter() - started
        print(json.dumps([seconds, result], default=lambda array: array.tolist()), file=answers)


if __name__ == "__main__":
    main()
