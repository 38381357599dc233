"""Telling local disks from network and FUSE file systems, where memory maps are not safe.

There, a file that another machine deletes or a server that fails turns a page fault into SIGBUS.
"""

import os
from contextlib import suppress
from functools import cache

_NETWORK_TYPES = frozenset(
    {
        *("9p", "afs", "beegfs", "ceph", "cifs", "dvs", "gfs2", "glusterfs", "gpfs", "lustre"),
        *("nfs", "nfs4", "ocfs2", "panfs", "pvfs2", "smb3", "smbfs", "vboxsf", "virtiofs"),
        *("wekafs", "fuse", "fuseblk"),
    }
)


@cache
def is_network(device: int) -> bool:
    """Whether files with this `st_dev` are on such a file system. Only Linux tells."""
    with suppress(OSError), open("/proc/self/mountinfo", "rb") as mounts:
        wanted = b"%d:%d" % (os.major(device), os.minor(device))
        for line in mounts:
            if line.split()[2] == wanted:
                # After " - " comes the type, such as "nfs4" or "fuse.gcsfuse".
                kind = os.fsdecode(line.partition(b" - ")[2].split()[0])
                return kind.partition(".")[0] in _NETWORK_TYPES
    return False
