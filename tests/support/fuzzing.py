"""Seeded damage to valid input. A fuzzer runs as a process of its own, so a crash is a failure."""

import faulthandler
import os
import random
import subprocess
import sys
import traceback
from collections import Counter
from pathlib import Path

from firetower.contract.errors import FiretowerError
from tests.support.servers import peak_memory

FACTOR = int(os.environ.get("FIRETOWER_FUZZ_FACTOR", "1"))
"""A long run tries this many times the cases of the suite's."""
SEED = int(os.environ.get("FIRETOWER_FUZZ_SEED", "0"))

_HANG_SECONDS = 600
_MOST_RESIDENT_BYTES = 2 << 30
_EXTREMES = [b"\0" * 4, b"\xff" * 4, b"\xff\xff\xff\x7f", b"\0\0\0\x80", b"\xff" * 7 + b"\x7f"]


def damaged(data, rng, words=()):
    """With a few bytes changed, cut, repeated, or one of `words` put in."""
    for _ in range(rng.choice([1, 1, 2, 4])):
        at, length = rng.randrange(len(data) + 1), rng.choice([1, 1, 2, 8, 40])
        new = rng.choice([*_EXTREMES, *[rng.randbytes(1)] * 5, bytes([rng.randrange(9)])])
        edits = [(new, len(new))] * 4 + [(b"", length), (data[at : at + length] * 3, 0)]
        edits += [(rng.choice(words), rng.randrange(4))] * 8 if words else []
        inserted, removed = rng.choice(edits)
        data = data[:at] + inserted + data[at + removed :]
    return data[: rng.randrange(len(data) + 1)] if rng.random() < 0.03 else data


def fuzz(attempt, cases):
    """Call `attempt(rng)` many times. It may return or refuse, and must often do each."""
    outcomes = Counter()
    first = SEED * 10**9
    for seed in map(int, sys.argv[1:]) if sys.argv[1:] else range(first, first + cases * FACTOR):
        print(f"case {seed}", file=sys.stderr, flush=True)
        faulthandler.dump_traceback_later(_HANG_SECONDS, exit=True)
        try:
            attempt(random.Random(seed))
            outcomes["accepted"] += 1
        except FiretowerError:
            outcomes["refused"] += 1
        except BaseException as error:  # a panic in Polars is no Exception
            place = traceback.extract_tb(error.__traceback__)[-1]
            kind = f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}"
            if not outcomes[kind]:
                print(f"case {seed}: {traceback.format_exc(-8)}")
            outcomes[kind] += 1
        if sys.platform == "linux":
            assert peak_memory(os.getpid()) < _MOST_RESIDENT_BYTES, seed
    print(dict(outcomes))
    sound = outcomes.keys() == {"accepted", "refused"}
    sys.exit(not (sound and 10 * min(outcomes.values()) > outcomes.total()))


def run_fuzzer(module, **environment):
    """To see one case again: python -m MODULE CASE"""
    done = subprocess.run(
        [sys.executable, "-X", "faulthandler", "-m", module],
        cwd=Path(__file__).parents[2],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        errors="replace",
    )
    assert done.returncode == 0, f"{done.stdout}\n{done.stderr[-3000:]}"
