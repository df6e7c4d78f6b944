"""`python -m firetower_workers.liveness` fails when the worker beside it has stopped consuming."""

import sys
import time
from pathlib import Path

from firetower_workers.settings import Settings

STALE_SECONDS = 90


def problem(file: Path | None) -> str | None:
    if file is None:
        return "Set FIRETOWER_LIVENESS_FILE, for the worker and for this probe."
    try:
        age = time.time() - file.stat().st_mtime
    except FileNotFoundError:
        return f"No worker has written {file}."
    return f"The worker has made no progress for {age:.0f} s." if age > STALE_SECONDS else None


if __name__ == "__main__":
    sys.exit(problem(Settings.load().liveness_file))
