# SPDX-License-Identifier: GPL-3.0-or-later
"""Shows managed memory as its process's RssAnon without using any: a copy is mounted over /proc/PID/status."""

import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

from . import install

MNT_DETACH = 2


class Anonymous:
    def __init__(self, ledger, folder):
        self._ledger, self._folder, self._shown = ledger, folder, Counter()

    def publish(self):
        sizes = Counter()
        for block in self._ledger.blocks:
            sizes.update(dict.fromkeys(block.keepers, block.ram))  # a fork shows its parent's pages
        for pid in {*sizes, *self._shown}:
            if sizes[pid] != self._shown[pid]:
                with suppress(FileNotFoundError, ProcessLookupError):  # the mount goes with its process
                    self._show(pid, sizes[pid])
        self._shown = sizes

    def _show(self, pid, size):
        status, copy = Path(f"/proc/{pid}/status"), self._folder / str(pid)
        if self._shown[pid]:
            install.libc.umount2(bytes(status), MNT_DETACH)
        if size:
            self._folder.mkdir(exist_ok=True)
            rows = r"(?m)^((?:VmRSS|RssAnon):\s+)(\d+)"
            copy.write_text(re.sub(rows, lambda row: f"{row[1]}{int(row[2]) + size // 1024}", status.read_text()))
            install.mount(copy, status, flags=install.MS_BIND)
