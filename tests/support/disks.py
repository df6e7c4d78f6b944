"""Two ways to run a process out of disk."""

import errno
import resource
import subprocess
from contextlib import contextmanager, suppress


@contextmanager
def small_disk(folder, megabytes):
    """Yields whether `folder` is a file system of its own, which takes root."""
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", folder]
    mounted = subprocess.run(mount, capture_output=True).returncode == 0
    try:
        yield mounted
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def filled(folder):
    """Writes fail with ENOSPC."""
    assert folder.is_mount()
    filler = folder / "filler"
    try:
        with filler.open("wb", buffering=0) as stream:
            try:
                while True:
                    stream.write(bytes(1 << 20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
        yield
    finally:
        filler.unlink()


@contextmanager
def no_file_may_grow(server):
    """Writes fail with EFBIG, as under a quota. This needs no rights."""

    def limit(size):
        limits = resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY)
        resource.prlimit(server.process.pid, *limits)  # first, since new children inherit it
        for pid in server.children():
            with suppress(ProcessLookupError):
                resource.prlimit(pid, *limits)

    limit(0)
    try:
        yield
    finally:
        limit(resource.RLIM_INFINITY)
