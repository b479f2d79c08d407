# SPDX-License-Identifier: GPL-3.0-or-later
"""One account's leases and receipts on one machine, and the lock that covers them."""

from __future__ import annotations

import os
import pwd
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from .._system import files, paths
from .._system.errors import Failure
from . import lock
from .documents import read_receipt, unwritable
from .lease import Lease, load
from .record_types import Receipt

# A pause holds the lock while requests drain, and a release while a job takes its grace.
LOCK_TIMEOUT = 900.0


class Unreadable(NamedTuple):
    folder: str
    failure: Failure


def machine_id() -> str:
    return files.read_text("/etc/machine-id") or ""


def host_name() -> str:
    """As part of a file's name."""
    return "".join(c if c.isalnum() or c in "-." else "_" for c in os.uname().nodename)


def name_and_id(lease_folder: str) -> tuple[str, str]:
    name, _dot, lease_id = os.path.basename(lease_folder).rpartition(".")
    return name, lease_id


def default_base(uid: int) -> str:
    if uid == 0:
        return "/var/lib/gpulease"
    env = os.environ if uid == os.geteuid() else {}
    state_home = env.get("XDG_STATE_HOME", "")
    if not os.path.isabs(state_home):
        try:
            home = pwd.getpwuid(uid).pw_dir  # not $HOME, which sudo may have left as another user's
        except KeyError:
            home = env.get("HOME", "/")
        state_home = os.path.join(home, ".local/state")
    return os.path.join(state_home, "gpulease")


class Store:
    def __init__(self, folder: str, owner: int | None = None) -> None:
        self.folder = folder
        self.owner = os.geteuid() if owner is None else owner
        self._lock: int | None = None

    @classmethod
    def locate(cls, state_dir: str | None = None, owner: int | None = None) -> Store:
        """Each machine has its own subfolder, since hosts can share a home, and clones a machine id."""
        uid = os.geteuid() if owner is None else owner
        base = paths.absolute(state_dir, "state_dir") if state_dir else default_base(uid)
        machine = f"{host_name()}-{zlib.crc32(machine_id().encode()):08x}"
        return cls(os.path.join(os.path.realpath(base), machine), owner)

    @classmethod
    def around(cls, lease_folder: str) -> Store:
        return cls(os.path.dirname(os.path.dirname(lease_folder)))

    def lease_folder(self, name: str, lease_id: str) -> str:
        return os.path.join(self.folder, "leases", f"{name}.{lease_id}")

    def folders(self) -> list[str]:
        """Of open and of finished leases."""
        parent = os.path.join(self.folder, "leases")
        return [os.path.join(parent, name) for name in files.list_folder(parent)]

    def scan(self) -> tuple[list[Lease], list[Unreadable]]:
        leases, unreadable = [], []
        for folder in self.folders():
            try:
                if lease := load(folder, self.owner):
                    leases.append(lease)
            except Failure as failure:
                unreadable.append(Unreadable(folder, failure))
        return leases, unreadable

    def leases(self) -> list[Lease]:
        return self.scan()[0]

    def receipt(self, folder: str) -> Receipt | None:
        return read_receipt(folder, self.owner)

    def receipts(self) -> tuple[dict[str, Receipt], list[Unreadable]]:
        """By folder."""
        found, unreadable = {}, []
        for folder in self.folders():
            try:
                if receipt := self.receipt(folder):
                    found[folder] = receipt
            except Failure as failure:
                unreadable.append(Unreadable(folder, failure))
        return found, unreadable

    @property
    def is_locked(self) -> bool:
        return self._lock is not None

    @contextmanager
    def locked(self, timeout: float = LOCK_TIMEOUT) -> Iterator[None]:
        """Hold the account's lock. It is not re-entrant."""
        self._take_lock(timeout)
        try:
            yield
        finally:
            self._drop_lock()

    @contextmanager
    def unlocked(self) -> Iterator[None]:
        """Inside `locked`: let others in during a long wait. Every lease must be read again afterwards."""
        self._drop_lock()
        try:
            yield
        finally:
            self._take_lock(LOCK_TIMEOUT)

    def _take_lock(self, timeout: float) -> None:
        try:
            self._create()
            self._lock = lock.take(os.path.join(self.folder, "lock"), timeout)
        except OSError as error:
            raise unwritable(self.folder, error) from error
        if self._lock is None:
            raise Failure("busy", f"Another gpulease call or keeper has held {self.folder}/lock for {timeout:g}s.")

    def _drop_lock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _create(self) -> None:
        os.makedirs(os.path.dirname(self.folder), 0o700, exist_ok=True)
        for folder in (self.folder, os.path.join(self.folder, "leases")):
            os.makedirs(folder, 0o700, exist_ok=True)
            facts = os.lstat(folder)
            if facts.st_uid != self.owner or facts.st_mode & 0o022 or not stat.S_ISDIR(facts.st_mode):
                raise _unsafe(folder)
        # Root runs the code and the commands that are stored here, so no one else may swap a parent.
        parent = self.folder
        while self.owner == 0 and parent != "/":
            parent = os.path.dirname(parent)
            facts = os.stat(parent)
            shared = facts.st_mode & (0o002 if facts.st_gid == 0 else 0o022) and not facts.st_mode & stat.S_ISVTX
            if facts.st_uid != 0 or shared:
                raise _unsafe(parent)


def _unsafe(folder: str) -> Failure:
    return Failure("state_unsafe", f"Another user owns or can write {folder}. Fix that, or choose another state_dir.")


def visible_stores(state_dir: str | None) -> list[Store]:
    """This account's store and, for root, every other user's default one. Those are only ever read."""
    stores = [Store.locate(state_dir)]
    if os.geteuid() == 0:
        for uid in sorted({account.pw_uid for account in pwd.getpwall()} - {0}):
            store = Store.locate(owner=uid)
            if os.path.isdir(store.folder) and os.stat(store.folder).st_uid == uid:
                stores.append(store)
    return stores
