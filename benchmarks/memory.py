# SPDX-License-Identifier: GPL-3.0-or-later
"""`memory.py PID...` prints what these processes have in memory, in MB: together, as summed RSS, and as PSS.

`together` counts every page that any of them has resident, in full and once. Summed RSS counts the interpreter and the
C library once for each process. PSS shares them out, also among processes that are not ours.
"""

import array
import mmap
import sys

PRESENT, OF_A_FILE = 1 << 63, 1 << 61


def pages(pid):
    """A name for each resident page: its place in a file, or else in this process."""
    with open(f"/proc/{pid}/maps") as maps, open(f"/proc/{pid}/pagemap", "rb", buffering=0) as table:
        for span, _mode, offset, device, inode, *_name in map(str.split, maps):
            first, end = (int(address, 16) // mmap.PAGESIZE for address in span.split("-"))
            table.seek(first * 8)
            for at, flags in enumerate(array.array("Q", table.read((end - first) * 8))):
                if flags & PRESENT:
                    in_file = (device, inode, int(offset, 16) // mmap.PAGESIZE + at)
                    yield in_file if flags & OF_A_FILE and inode != "0" else (pid, first + at)


def rolled_up(pid, field):
    with open(f"/proc/{pid}/smaps_rollup") as lines:
        return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def megabytes(*pids):
    together = len({page for pid in pids for page in pages(pid)}) * mmap.PAGESIZE
    sums = (sum(rolled_up(pid, field) for pid in pids) for field in ("Rss:", "Pss:"))
    return [size / 1e6 for size in (together, *sums)]


def megabytes_on(host, *pids):
    """The same, in a lab host."""
    with open(__file__) as source:
        return [float(word) for word in host.out(["python3", "-", *pids], stdin=source.read()).split()]


if __name__ == "__main__":
    print(*megabytes(*sys.argv[1:]))
