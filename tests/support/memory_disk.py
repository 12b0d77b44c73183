"""Temporary files in memory. Tests crash processes and never the machine, so none can tell."""

import os
import shutil
import tempfile

MEMORY = "/dev/shm"
# A container's is often 64 MB, which one PostgreSQL server would fill.
NEEDED_BYTES = 2 * 2**30


def keep_temporary_files_in_memory() -> None:
    """For this process and its children, if there is room and `TMPDIR` names no other place."""
    if "TMPDIR" in os.environ or not os.access(MEMORY, os.W_OK):
        return
    if shutil.disk_usage(MEMORY).free >= NEEDED_BYTES:
        os.environ["TMPDIR"] = tempfile.tempdir = MEMORY
