"""A FUSE view of a folder that acts like NFS: what another client deleted is a stale handle.

Run as `python network_mount.py FOLDER MOUNT_POINT`.
"""

import errno
import os
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest


@contextmanager
def mounted(folder, point):
    point.mkdir()
    with subprocess.Popen(
        [sys.executable, __file__, folder, point], stderr=subprocess.PIPE
    ) as fuse:
        try:
            while not os.path.ismount(point):
                if fuse.poll() is not None:
                    pytest.skip(f"FUSE cannot mount here: {fuse.stderr.read()[-200:]}")
                time.sleep(0.02)
            yield point
        finally:
            fuse.terminate()  # libfuse unmounts on its way out


def serve(folder, point):
    import fuse

    class Client(fuse.Operations):
        def __call__(self, operation, path, *arguments):
            return super().__call__(operation, path and folder + path, *arguments)

        def getattr(self, path, handle=None):
            status = os.fstat(handle) if handle else os.lstat(path)
            names = "mode", "size", "nlink", "uid", "gid", "mtime", "ctime"
            return {f"st_{name}": getattr(status, f"st_{name}") for name in names}

        def read(self, path, size, offset, handle):
            if not os.fstat(handle).st_nlink:
                raise fuse.FuseOSError(errno.ESTALE)
            return os.pread(handle, size, offset)

        def write(self, path, data, offset, handle):
            return os.pwrite(handle, data, offset)

        def create(self, path, mode):
            return os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)

        def readdir(self, path, handle):
            return os.listdir(path)

        def rename(self, path, target):
            os.rename(path, folder + target)

        def truncate(self, path, size, handle=None):
            os.truncate(path, size)

        def release(self, path, handle):
            os.close(handle)

        open, mkdir, rmdir, unlink = os.open, os.mkdir, os.rmdir, os.unlink
        utimens = os.utime

    # direct_io sends every read to the "server", as for pages that have left the page cache.
    options = {"direct_io": True, "attr_timeout": 60, "entry_timeout": 0}
    fuse.FUSE(Client(), point, foreground=True, nothreads=True, **options)


if __name__ == "__main__":
    serve(*sys.argv[1:])
