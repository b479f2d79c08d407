# SPDX-License-Identifier: GPL-3.0-or-later
"""gpu_upload on the host: stage what the action sends, apply it to the work folder, or remove that folder."""

from __future__ import annotations

import errno
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..._record import lock, tickets, work_folder
from ..._record.documents import unwritable
from ..._record.store import Store, name_and_id
from ..._steps import work_owner
from ..._system import files
from ..._system.errors import Failure, bad_argument
from ..._system.quantities import show_size
from ..._system.text import counted
from .. import options
from ..call import Call, Options
from . import manifest
from .folder import Folder, remove_tree
from .manifest import Manifest, Parcel, is_folder, shown
from .plan import Plan
from .stock import Damaged, Stock

OPTIONS: Options = {
    "state": {"type": "str", "choices": ["uploaded", "applied", "absent"], "default": "uploaded"},
    "upload": {"type": "str"},
    # The action reads these, and sends the last three in their place.
    "src": {"type": "raw"},
    "exclude": {"type": "raw"},
    "skip": {"type": "raw"},
    "max_size": {"type": "raw", "default": "2GiB"},
    "max_files": {"type": "raw", "default": 100000},
    "project": {"type": "str"},
    "parcel": {"type": "str", "no_log": True},
    "packs": {"type": "list", "elements": "str"},
}
_LOCK_TIMEOUT = 900.0


def run(call: Call) -> None:
    work = _Work(call)
    try:
        {"uploaded": work.receive, "applied": work.apply_staged, "absent": work.remove}[call.params["state"]]()
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
            raise unwritable(work.path, error) from error
        where = shown([os.fsencode(error.filename2 or error.filename or work.path)])
        raise Failure("upload_failed", f"Cannot change {where}: {error.strerror}.") from error


class _Work:
    def __init__(self, call: Call) -> None:
        self.call = call
        self.ref = options.lease_ref(call.params, call.check_mode)
        self.store = Store.locate(call.params["state_dir"])
        folder = self.ref.latest_folder(self.store) if self.ref.token else None
        self.name = name_and_id(folder)[0] if folder else self.ref.name
        self.path, self.books = work_folder.path(self.store, self.name), work_folder.books(self.store, self.name)
        call.result.update(work_path=self.path, applied=False, written=0, removed=0, kept=[])

    def receive(self) -> None:
        call = self.call
        if not call.params["parcel"]:
            raise bad_argument("state", "only the action gpulease.core.gpu_upload can send an upload.")
        parcel = Parcel.unwrap(call.params["parcel"])
        self._require_lease()
        with self._turn() as stock:
            base = stock.load(parcel.base) if parcel.base else {}
            if base is None:
                call.result["lacks"] = "base"
                return
            wanted = manifest.with_changes(base, parcel.changes) if parcel.changes else base
            dumped = manifest.dump(wanted)
            upload = call.result["upload"] = manifest.id_of(dumped)
            if not call.check_mode:
                call.changed = stock.keep(upload, dumped) or bool(parcel.pack or call.params["packs"])
                if parcel.pack:
                    stock.add(parcel.pack)
                for delivered in call.params["packs"] or []:
                    stock.take(delivered)
                with suppress(Damaged, OSError):  # on a full disk it cannot copy, but has dropped what it could
                    queued = (ticket.data["upload"] for ticket in self._tickets())
                    stock.prune(wanted, {work_folder.applied(self.store, self.name), *queued})
            if self._lacks(stock, wanted) and not call.check_mode:
                return
            try:
                why_not = self._in_use() or self._apply(stock, upload, wanted)
            except Damaged:
                self._lacks(stock, wanted)
                return
            self._note_project()
            if why_not:
                if work_folder.applied(self.store, self.name) != upload:
                    call.summary.append(f"The work folder stays as it is for now, since {why_not}.")
                if call.check_mode:
                    call.changed = call.changed or stock.load(upload) is None
                else:
                    stock.sync(upload)

    def _note_project(self) -> None:
        """Two projects under one name share a folder, and one could resume from the other's checkpoint."""
        path, project = os.path.join(self.books, "project"), self.call.params["project"]
        earlier = files.read_text(path)
        if project and earlier and earlier != project.strip():
            problem = (
                f"The work folder {self.name} was last used for {earlier!r}, and keeps what that project's jobs made."
            )
            self.call.warnings.append(
                f"{problem} To keep {project!r} apart, give it another name (train_name, --name)."
            )
        if project and earlier != project and not self.call.check_mode:
            files.overwrite(path, project.encode())

    def _lacks(self, stock: Stock, wanted: Manifest) -> bool:
        """If pieces are missing, ask for them: with a 1 or a 0 for each."""
        if all(map(stock.places.__contains__, manifest.digests(wanted.values()))):
            return False
        pieces = manifest.lengths(wanted.values())
        needed = sum(length for piece, length in pieces.items() if piece not in stock.places)
        placed = stock.load(work_folder.applied(self.store, self.name) or "") or {}
        self._require_room(needed + sum(manifest.size_of(wanted[path]) for path in wanted.keys() - placed.keys()))
        self.call.result["lacks"] = "".join("0" if piece in stock.places else "1" for piece in pieces)
        self.call.changed = self.call.changed or self.call.check_mode
        return True

    def apply_staged(self) -> None:
        call, upload = self.call, self.call.params["upload"] or ""
        if not re.fullmatch(r"[0-9a-f]{20}", upload):
            raise bad_argument("upload", "give the id that state=uploaded returned.")
        call.result["upload"] = upload
        self._require_lease()
        if self.ref.token and not call.check_mode and not work_folder.taken(self.store, self.name, self.ref.token):
            work_folder.settle_setup(self.store, self.name)
        with self._turn() as stock:
            why_not, wanted = self._in_use(), stock.load(upload)
            if why_not and work_folder.applied(self.store, self.name) == upload:
                call.result["applied"] = True  # this run joins one with the same code
                return
            if call.check_mode and (why_not or wanted is None):
                call.changed = True
                call.summary.append("Would apply the upload.")
                return
            again = "Run the playbook again to send it anew."
            lost = Failure("upload_lost", f"The host no longer has all of the upload {upload}. {again}")
            if wanted is None or not stock.places.keys() >= set(manifest.digests(wanted.values())):
                raise lost
            try:
                why_not = why_not or self._apply(stock, upload, wanted)
            except Damaged:
                raise lost from None
            if why_not:
                raise self._busy(why_not)
            if call.changed:
                verb = "Would apply" if call.check_mode else "Applied"
                call.summary.insert(0, f"{verb} this run's upload: {counted(call.result['written'], 'file')} changed.")

    def _apply(self, stock: Stock, upload: str, wanted: Manifest) -> str | None:
        """Returns why not, if the folder has come into use."""
        call, store = self.call, self.store
        if os.path.islink(self.path):
            raise Failure("upload_clash", f"{self.path} is a link. Remove it. To use another disk, set state_dir.")
        if not call.check_mode:
            work_owner.reclaim(store, self.name)
            if os.stat(self.path).st_mode & 0o700 != 0o700:
                os.chmod(self.path, os.stat(self.path).st_mode | 0o700)
        folder = Folder(self.path, self.books, only_look=call.check_mode)
        plan = folder.plan(wanted)
        if plan.clashes:
            raise Failure(
                "upload_clash",
                f"A job left a folder where the upload has a file, or a file or link where it has a folder: "
                f"{shown(plan.clashes, 8)}. Nothing was changed. Leave yours out with train_upload_exclude, "
                f"or move the job's out of {self.path}.",
            )
        self._require_room(folder.room_for(plan, wanted))
        changes = plan.changes or work_folder.applied(store, self.name) != upload
        if not call.check_mode:
            if changes:
                with store.locked():
                    if why_not := self._in_use():
                        return why_not
                    work_folder.mark_applied(store, self.name, None)
                call.changed = True
            folder.apply(plan, wanted, stock.read)
            if changes:
                work_folder.mark_applied(store, self.name, upload)
        call.changed = call.changed or changes
        call.result["applied"] = True
        self._report(plan, wanted, folder.files_among(plan.remove))
        return None

    def _report(self, plan: Plan, wanted: Manifest, removed: list[bytes]) -> None:
        call = self.call
        written = [path for path in plan.write if not is_folder(wanted[path])]
        mended = [path for path in plan.put_right() if not is_folder(wanted[path])]
        call.result.update(written=len(written), removed=len(removed), kept=[shown([path]) for path in plan.kept[:100]])
        for paths, done, would, what in (
            (removed, "Removed", "Would remove", ""),
            (mended, "Put back", "Would put back", " that a job changed or removed"),
            (plan.left, "Left", "Would leave", " that you removed but a job changed"),
        ):
            if paths:
                verb, most = (would, 20) if call.check_mode else (done, 3)
                call.summary.append(f"{verb} {counted(len(paths), 'file')}{what}: {shown(paths, most)}.")
        if plan.kept:
            call.warnings.append(
                f"A job made its own {shown(plan.kept, 8)}, which stays in place of yours. To use yours, delete the "
                f"job's in {self.path} and run again. To keep the job's, list it in train_upload_exclude."
            )

    def remove(self) -> None:
        call, store = self.call, self.store
        if not os.path.lexists(self.path) and not os.path.lexists(self.books):
            call.summary.append(f"{self.name} has no work folder.")
            return
        if why_not := self._in_use():
            raise self._busy(why_not)
        if queued := self._tickets():
            raise self._busy(f"the run {queued[0].id} is waiting to start there")
        if not call.check_mode:
            with self._turn():
                work_owner.reclaim(store, self.name)
                aside = os.path.join(self.books, "removed")
                remove_tree(aside)
                with store.locked():
                    if why_not := self._in_use():
                        raise self._busy(why_not)
                    work_folder.mark_applied(store, self.name, None)
                    call.changed = True
                    try:
                        os.rename(self.path, aside)  # a job that starts now gets a new one
                    except OSError:
                        aside = self.path
                remove_tree(aside)
                remove_tree(self.books)
        call.changed = True
        call.summary.append(f"{'Would remove' if call.check_mode else 'Removed'} the work folder {self.path}.")

    def _tickets(self) -> list[tickets.Ticket]:
        return [ticket for ticket in tickets.of(self.store) if ticket.name == self.name and ticket.is_waiting]

    def _in_use(self) -> str | None:
        return work_folder.in_use(self.store, self.name, self.ref.token)

    def _busy(self, why: str) -> Failure:
        return Failure("busy", f"The work folder is in use: {why}. Wait, or end that with the restore playbook.")

    def _require_lease(self) -> None:
        if self.ref.token:
            self.ref.require_open(next((one for one in self.store.leases() if self.ref.means(one.folder)), None))

    def _require_room(self, needed: int) -> None:
        disk = self.path
        while not os.path.exists(disk):
            disk = os.path.dirname(disk)
        space = shutil.disk_usage(disk)
        free = space.total - space.used if os.geteuid() == 0 else space.free
        if space.total and needed > free:
            raise Failure(
                "state_unwritable",
                f"The upload needs {show_size(needed)} more in {self.store.folder}, and {show_size(free)} is free. "
                "Free some space, upload less, or set state_dir to a folder on another disk.",
            )

    @contextmanager
    def _turn(self) -> Iterator[Stock]:
        """The work folder's own lock, since copying takes too long for the account's. It is taken first."""
        descriptor = None if self.call.check_mode else self._take_lock()
        stock = Stock(self.books)
        try:
            yield stock
        finally:
            stock.close()
            if descriptor is not None:
                os.close(descriptor)

    def _take_lock(self) -> int:
        while True:
            with self.store.locked():
                work_folder.create(self.store, self.name)
            with suppress(FileNotFoundError):
                descriptor = lock.take(os.path.join(self.books, "lock"), _LOCK_TIMEOUT)
                if descriptor is None:
                    raise Failure("busy", f"Another upload has been changing {self.path} for {_LOCK_TIMEOUT:g}s.")
                if os.fstat(descriptor).st_nlink:
                    return descriptor
                os.close(descriptor)  # whoever had it has removed the folder
