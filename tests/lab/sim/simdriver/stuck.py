# SPDX-License-Identifier: GPL-3.0-or-later
"""A FUSE folder whose look-ups are not answered, which makes a process really unkillable.

Once a request has been read, the kernel waits for its answer even after SIGKILL, in state D. It gives up when the
daemon's descriptor closes, so nothing stays stuck after the daemon.
"""

import errno
import os
import struct

from .install import mount

LOOKUP, FORGET, GETATTR, STATFS, INIT, INTERRUPT, BATCH_FORGET = 1, 2, 3, 17, 26, 36, 42
PARALLEL_DIROPS = 1 << 18


class Stuck:
    def __init__(self, folder, later):
        self._later = later
        self.waiting = {}
        self.fd = os.open("/dev/fuse", os.O_RDWR | os.O_NONBLOCK)
        folder.mkdir()
        mount("simgpu", folder, "fuse", options=f"fd={self.fd},rootmode=40000,user_id=0,group_id=0,allow_other")

    def serve(self):
        try:
            request = os.read(self.fd, 1 << 17)
        except (BlockingIOError, FileNotFoundError):
            return
        _unused, opcode, unique = struct.unpack_from("IIQ", request)
        body = request[40:]
        if opcode == INIT:
            self._answer(unique, 0, struct.pack("IIII", 7, 31, 0, PARALLEL_DIROPS).ljust(64, b"\0"))
        elif opcode == GETATTR:
            self._answer(unique, 0, struct.pack("16xQ52xII", 1, 0o40555, 2).ljust(104, b"\0"))
        elif opcode == STATFS:
            self._answer(unique, 0, bytes(80))
        elif opcode == LOOKUP and body.startswith(b"wait:"):
            # The name is wait:SECONDS:ANYTHING. The seconds run from the first signal; 0 is for ever.
            self.waiting[unique] = float(body.split(b":")[1])
        elif opcode == INTERRUPT:
            (target,) = struct.unpack_from("Q", body)
            if self.waiting.get(target):
                self._later(self.waiting[target], lambda: self.release([target]))
        elif opcode not in (FORGET, BATCH_FORGET):
            self._answer(unique, errno.ENOENT if opcode == LOOKUP else errno.ENOSYS)

    def release(self, requests=None):
        for unique in requests or list(self.waiting):
            if self.waiting.pop(unique, None) is not None:
                self._answer(unique, errno.ENOENT)

    def _answer(self, unique, error, body=b""):
        os.write(self.fd, struct.pack("IiQ", 16 + len(body), -error, unique) + body)
