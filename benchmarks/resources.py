"""The memory and CPU time of processes. Peaks are the kernel's own, which only Linux gives."""

import ctypes
import gc
import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil


def family(pids: Iterable[int]) -> list[psutil.Process]:
    parents = [psutil.Process(pid) for pid in pids]
    return [each for parent in parents for each in (parent, *parent.children(recursive=True))]


def cpu_seconds(pids: Iterable[int]) -> float:
    """Of these processes and their descendants, living or ended."""
    seconds = 0.0
    for process in family(pids):
        with suppress(psutil.NoSuchProcess):
            seconds += sum(process.cpu_times()[:4])
    return seconds


def peak(pid: int) -> int:
    """The most resident bytes since `restart_peak`, or 0 where that is unknown."""
    with suppress(OSError):
        found = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
        return 1024 * int(found[1]) if found else 0
    return 0


def restart_peak(pid: int) -> int:
    """Returns the resident bytes now."""
    if pid == os.getpid() and sys.platform == "linux":
        # Freed memory that the allocator still holds would hide what the next work needs.
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
    with suppress(OSError):
        Path(f"/proc/{pid}/clear_refs").write_text("5")
    return peak(pid)


def mebibytes(size: float) -> str:
    return f"{size / 2**20:,.0f} MiB"
