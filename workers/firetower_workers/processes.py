"""Work in a process of its own, which reads its order from a pipe and ends when that closes."""

import atexit
import gc
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import orjson

from firetower_workers.logs import configure_logging
from firetower_workers.settings import Settings


@contextmanager
def started(module: str, order: Mapping[str, Any]) -> Iterator["subprocess.Popen[bytes]"]:
    """The process lasts no longer than the block."""
    # -P keeps the working folder off the import path. The order holds the database's password,
    # which an argument would show to other users.
    command = [sys.executable, "-P", "-m", module]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as process:
        assert process.stdin is not None
        try:
            with suppress(BrokenPipeError):
                process.stdin.write(orjson.dumps(order) + b"\n")
            yield process
        finally:
            process.kill()


def receive_order() -> Any:
    # A terminal or a service manager signals the whole group, and the worker decides what ends.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    order = orjson.loads(sys.stdin.buffer.readline())
    threading.Thread(target=_exit_with_worker, daemon=True).start()
    configure_logging(Settings.load())
    atexit.register(gc.freeze)  # or the exit walks the libraries' objects several times over
    return order


def _exit_with_worker() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)
