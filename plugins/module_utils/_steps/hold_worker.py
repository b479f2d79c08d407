# SPDX-License-Identifier: GPL-3.0-or-later
"""Holds memory on the one device that it can see. It also runs in images, so it imports nothing of ours."""

from __future__ import annotations

import ctypes
import os
import select
import sys
import time
from contextlib import suppress
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

# One order a line comes in: SERIAL BYTES KEEP_FREE RESERVE WITH_POOL SECONDS TITLE. BYTES below 0 means to stand by,
# with no context. WITH_POOL is what it holds plus an APU's freed pages, which only the probe can estimate. Each change
# is answered with `@hold SERIAL HELD BOUND`, or `@hold error REASON TEXT`. It exits when its input closes or SECONDS
# pass.

MARK = "@hold"
CHUNK = 1 << 30
PAGE = 2 << 20  # what drivers round to
_EAGER_SECONDS = 30


class Refused(Exception):
    """A reason, and a text."""


class Full(Exception):
    pass


class Taken(Exception):
    """The device admits no further context."""


class Runtime:
    """A vendor's library. Every call returns 0 for success."""

    title: str
    names: tuple[str, ...]
    folders: tuple[str, ...] = ()  # where it may be outside the loader's path
    out_of_memory = 2
    taken: int | None = None

    def __init__(self, library: ctypes.CDLL) -> None:
        self.library = library

    def call(self, name: str, *args: object) -> None:
        code = getattr(self.library, name)(*args)
        if code == self.out_of_memory:
            raise Full
        if code == self.taken:
            raise Taken
        if code:
            raise Refused("hold_failed", f"{name} failed with {self.title} error {code}{self.error_name(code)}")

    def error_name(self, code: int) -> str:
        return ""

    def sizes(self, name: str, *args: object) -> tuple[int, int]:
        free, total = c_size_t(), c_size_t()
        self.call(name, *args, byref(free), byref(total))
        return free.value, total.value


class Cuda(Runtime):
    """Without _v2, these calls are 32-bit."""

    title, names, taken = "CUDA", ("libcuda.so.1",), 46

    def start(self) -> None:
        self.call("cuInit", 0)
        self.device = c_int()
        self.call("cuDeviceGet", byref(self.device), 0)

    def bind(self) -> None:
        context = c_void_p()
        self.call("cuDevicePrimaryCtxRetain", byref(context), self.device)
        self.call("cuCtxSetCurrent", context)

    def unbind(self) -> None:
        self.call("cuDevicePrimaryCtxRelease_v2", self.device)

    def free_bytes(self) -> int:
        return self.sizes("cuMemGetInfo_v2")[0]

    def take(self, size: int) -> c_uint64:
        address = c_uint64()
        self.call("cuMemAlloc_v2", byref(address), c_size_t(size))
        self.call("cuMemsetD8_v2", address, 0, c_size_t(size))
        self.call("cuCtxSynchronize")
        return address

    def give(self, address: c_uint64) -> None:
        self.call("cuMemFree_v2", address)

    def error_name(self, code: int) -> str:
        name = ctypes.c_char_p()
        self.library.cuGetErrorName(code, byref(name))
        text = (name.value or b"").decode()
        advice = ". A host with NVSwitch needs nvidia-fabricmanager running" if code == 802 else ""
        return f" ({text}){advice}" if text else ""


class Hip(Runtime):
    title, names = "HIP", (*(f"libamdhip64.so.{major}" for major in range(9, 4, -1)), "libamdhip64.so")
    folders = ("/opt/rocm/lib", "/opt/rocm-*/lib", "{python}/torch/lib", "{python}/_rocm_sdk_core/lib")

    def start(self) -> None:
        self.call("hipInit", 0)

    def bind(self) -> None:
        self.call("hipSetDevice", 0)

    def unbind(self) -> None:
        self.call("hipDeviceReset")

    def free_bytes(self) -> int:
        return self.sizes("hipMemGetInfo")[0]

    def take(self, size: int) -> c_uint64:
        address = c_uint64()
        self.call("hipMalloc", byref(address), c_size_t(size))
        self.call("hipMemset", address, 0, c_size_t(size))
        self.call("hipDeviceSynchronize")
        return address

    def give(self, address: c_uint64) -> None:
        self.call("hipFree", address)

    def error_name(self, code: int) -> str:
        self.library.hipGetErrorName.restype = ctypes.c_char_p
        return f" ({(self.library.hipGetErrorName(code) or b'unknown').decode()})"


class Acl(Runtime):
    title, names, out_of_memory = "AscendCL", ("libascendcl.so",), 207001
    folders = tuple(
        f"/usr/local/Ascend/{part}"
        for part in ("cann/lib64", "ascend-toolkit/latest/lib64", "nnrt/latest/lib64", "driver/lib64", "driver/lib64/*")
    )

    def start(self) -> None:
        self.call("aclInit", None)

    def bind(self) -> None:
        self.call("aclrtSetDevice", 0)

    def unbind(self) -> None:
        self.call("aclrtResetDevice", 0)

    def free_bytes(self) -> int:
        free, total = self.sizes("aclrtGetMemInfo", 1)  # HBM; a chip that has none uses DDR
        return free if total else self.sizes("aclrtGetMemInfo", 0)[0]

    def take(self, size: int) -> c_uint64:
        address = c_uint64()
        self.call("aclrtMalloc", byref(address), c_size_t(size), 0)
        self.call("aclrtMemset", address, c_size_t(size), 0, c_size_t(size))
        return address

    def give(self, address: c_uint64) -> None:
        self.call("aclrtFree", address)


RUNTIMES: dict[str, type[Cuda | Hip | Acl]] = {"nvidia": Cuda, "amd": Hip, "ascend": Acl}


def open_library(vendor: str) -> ctypes.CDLL | None:
    for name in RUNTIMES[vendor].names:
        try:
            return ctypes.CDLL(name)
        except OSError:
            continue
    return None


def library_path(vendor: str, folders: str) -> list[str]:
    """The vendor's usual folders and those of this search path, if the library is in one of them."""
    import glob  # here, since it brings re with it, and few workers need it in their memory

    kind = RUNTIMES[vendor]
    packages = os.path.dirname(os.path.dirname(sys.executable)) + "/lib/python3*/*-packages"
    patterns = (*kind.folders, *folders.split(":"))
    found = [path for pattern in patterns for path in sorted(glob.glob(pattern.format(python=packages)))]
    return found if any(os.path.exists(f"{path}/{name}") for path in found for name in kind.names) else []


def load(vendor: str, folders: str) -> Cuda | Hip | Acl:
    library = open_library(vendor)
    if library:
        return RUNTIMES[vendor](library)
    # The library opens others by name, and the loader reads its path only when a process starts.
    known = [path for path in os.environ.get("LD_LIBRARY_PATH", "").split(":") if path]
    more = [path for path in library_path(vendor, folders) if path not in known]
    if more:
        with open("/proc/self/cmdline", "rb") as file:
            argv = file.read().split(b"\0")[:-1]
        os.execve(sys.executable, argv, {**os.environ, "LD_LIBRARY_PATH": ":".join(known + more)})
    raise Refused("no_runtime", f"the {RUNTIMES[vendor].title} library ({RUNTIMES[vendor].names[-1]}) cannot be loaded")


def system_available(estimated_pool: int = 0) -> int:
    with open("/proc/meminfo") as file:
        sizes = {line.split(":")[0]: int(line.split()[1]) << 10 for line in file if line.startswith(("Mem", "GPU"))}
    available = sizes.get("MemAvailable", 0)
    with_pool = available + sizes.get("GPUReclaim", sizes["MemTotal"])
    # An older kernel does not count the pages that GPUs have freed, and a newer one's count can run away.
    return with_pool if with_pool <= sizes["MemTotal"] else available + estimated_pool


class Pile:
    """The memory, in chunks, so that it can grow and shrink without being let go."""

    def __init__(self, runtime: Cuda | Hip | Acl) -> None:
        self.runtime = runtime
        self.chunks: list[tuple[c_uint64, int]] = []
        self.bound = False
        self.wanted = self.keep_free = self.reserve = self.with_pool = 0

    @property
    def held(self) -> int:
        return sum(size for _address, size in self.chunks)

    def adjust(self) -> None:
        if not self.bound and not self._bind():
            return
        while self.held > self.wanted:
            address, _size = self.chunks.pop()
            self._grow()  # the part of this chunk that stays is taken before the chunk goes
            self.runtime.give(address)
        self._grow()

    def _bind(self) -> bool:
        try:
            self.runtime.bind()
        except Full:
            return False
        except Taken:
            if not self.wanted:  # a call's first order; after a job, its last process may still be leaving
                raise
            return False
        with suppress(Full):
            self.runtime.give(self.runtime.take(PAGE))  # a runtime makes part of its context only at first use
            self.bound = self._room() > 0
        if not self.bound:  # the context alone leaves too little
            self.runtime.unbind()
        return self.bound

    def _room(self) -> int:
        if self.reserve:  # runtimes do not see the rest of the system, and the OOM killer comes before any error
            return system_available(max(0, self.with_pool - self.held)) - max(self.reserve, self.keep_free)
        return self.runtime.free_bytes() - self.keep_free

    def _grow(self) -> None:
        largest = CHUNK
        while self.held < self.wanted:
            size = min(self.wanted - self.held, min(largest, self._room() - PAGE) // PAGE * PAGE)
            if size <= 0:
                return
            try:
                self.chunks.append((self.runtime.take(size), size))
            except Full:
                largest = size // 2


def show_in_ps(title: bytes) -> None:
    with open("/proc/self/stat", "rb") as file:
        start, end = map(int, file.read().rpartition(b") ")[2].split()[45:47])
    if start:
        ctypes.memmove(start, title[: end - start - 1].ljust(end - start, b"\0"), end - start)


def say(*words: object) -> None:
    os.write(1, "\n{} {}\n".format(MARK, " ".join(map(str, words))).encode())  # a library may have begun a line


def serve(pile: Pile) -> None:
    serial, unread, said, ordered, deadline = None, b"", None, 0.0, float("inf")
    while True:
        now = time.clock_gettime(time.CLOCK_BOOTTIME)
        if now >= deadline:
            return
        hungry = serial is not None and pile.held < pile.wanted
        pause = 5.0 if not hungry else 1.0 if now > ordered + _EAGER_SECONDS else 0.01 if pile.bound else 0.2
        if select.select([0], [], [], min(pause, deadline - now))[0]:
            data = os.read(0, 1 << 16)
            if not data:
                return
            *orders, unread = (unread + data).split(b"\n")
            for *numbers, seconds, title in (order.split(b" ", 6) for order in orders[-1:]):
                serial, pile.wanted, pile.keep_free, pile.reserve, pile.with_pool = map(int, numbers)
                ordered = time.clock_gettime(time.CLOCK_BOOTTIME)
                deadline, said = ordered + float(seconds), None
                show_in_ps(title)
        elif not hungry:
            continue
        if serial is not None:
            if pile.wanted >= 0:
                pile.adjust()
            if said != (serial, pile.held, int(pile.bound)):
                said = (serial, pile.held, int(pile.bound))
                say(*said)


def main(vendor: str, folders: str) -> None:
    # If the system runs out of memory, this process should be the first to go.
    for name, value in (("comm", "gpulease-hold"), ("oom_score_adj", "1000")):
        with suppress(OSError), open(f"/proc/self/{name}", "w") as file:
            file.write(value)
    try:
        runtime = load(vendor, folders)
        runtime.start()
        serve(Pile(runtime))
    except Refused as refusal:
        say("error", *refusal.args)
    except Full:
        say("error", "not_enough_memory", "the runtime ran out of memory as it started")
    except Taken:
        say("error", "busy", "it admits no further process, as when its compute mode is exclusive and one is using it")
    os._exit(0)  # a runtime's exit handlers can hang


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
