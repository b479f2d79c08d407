# SPDX-License-Identifier: GPL-3.0-or-later
"""Compare a host's listing with the destination, bring the rest, and report. Private to this collection."""

from __future__ import annotations

import os
import stat
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from ...module_utils._flows import options
from ...module_utils._flows.fetch import parcel
from ...module_utils._system.errors import Failure, explain
from ...module_utils._system.quantities import show_size
from ...module_utils._system.text import counted, listed, printable
from .courier import Courier
from .destination import Destination, is_plain, kept_inside, safe_mode
from .transfer import File, Transfer

DEFAULT_DEST = "gpulease-results"


class Results:
    def __init__(self, dest: object, host: str, courier: Courier, say: Callable[[list[str]], None]) -> None:
        given = DEFAULT_DEST if options.blank(dest) else options.text(dest, "dest")
        self._base = os.path.abspath(os.path.expanduser(given))
        self._host, self._courier, self._say = host, courier, say
        self._files: list[File] = []
        self._same: list[File] = []
        self._folders: list[tuple[bytes, int]] = []
        self._links: list[tuple[bytes, bytes]] = []
        self._outward: list[bytes] = []
        self._changed = False

    def fetch(self, listing: dict[str, Any], check_mode: bool) -> dict[str, Any]:
        """From the module's result to the task's."""
        folder = os.path.join(self._base, _as_folder(self._host), options.name(listing.get("name"), "lease"))
        self._destination = Destination(folder)
        self._transfer = Transfer(self._courier, self._destination, self._say)
        failure = None
        try:
            entries = parcel.decode(listing["listing"])
            if check_mode:
                self._compare(entries)
            elif entries:
                with self._destination.writing():
                    self._hide_from_git()
                    self._compare(entries)
                    self._bring()
        except Failure as error:
            failure = error.msg
        except OSError as error:
            advice = "Make room or choose another destination, and fetch again."
            failure = f"Cannot write the results to {folder}: {error.strerror}. {advice}"
        except (ValueError, TypeError, KeyError, AttributeError, OverflowError, zlib.error) as error:
            failure = f"The host sent what gpulease would not have ({explain(error)}), so the fetch was stopped."
        return self._report(listing, check_mode, failure)

    def _hide_from_git(self) -> None:
        if os.path.basename(self._base) == DEFAULT_DEST:
            with suppress(FileExistsError), open(os.path.join(self._base, ".gitignore"), "x") as file:
                file.write("*\n")

    def _compare(self, entries: list[list[Any]]) -> None:
        for spelt, kind, source, size, mtime, mode in entries:
            name = spelt.encode("latin-1")
            if not is_plain(name):
                raise ValueError(f"the name {spelt!r}")
            if kind == "file":
                same = self._destination.has_file(name, size, mtime)
                (self._same if same else self._files).append(File(name, source, size, mtime, mode))
            elif kind == "folder":
                self._folders.append((name, mode))
            elif (target := kept_inside(name, source.encode("latin-1"))) is None:
                self._outward.append(name)
            elif not self._destination.has_link(name, target):
                self._links.append((name, target))

    def _bring(self) -> None:
        destination, writing = self._destination, self._transfer.writing
        drafts = {destination.draft(file.name, file.size, file.mtime) for file in self._files}
        destination.drop_drafts(keep={destination.signature, *drafts})
        self._courier.sign(destination.signature)
        for name, mode in sorted(self._folders):
            with writing(name):
                before = destination.find(name)
                destination.put_folder(name, mode)
                self._changed |= not before or not stat.S_ISDIR(before.st_mode)
        for file in self._same:
            with writing(file.name):
                self._changed |= destination.set_mode(file.name, file.mode)
        self._transfer.run(self._files)
        for name, target in self._links:  # last, so that `latest` never names what has not arrived
            with writing(name):
                destination.put_link(name, target)
                self._changed = True

    def _would_change(self) -> bool:
        found = self._destination.find
        new_folders = any(not (now := found(name)) or not stat.S_ISDIR(now.st_mode) for name, _mode in self._folders)
        new_modes = any(
            (now := found(file.name)) and now.st_mode & 0o777 != safe_mode(file.mode) for file in self._same
        )
        return bool(self._files or self._links or new_folders or new_modes)

    def _report(self, listing: dict[str, Any], check_mode: bool, failure: str | None) -> dict[str, Any]:
        transfer, folder = self._transfer, self._destination.folder
        files = self._files if check_mode else transfer.arrived
        size = sum(file.size for file in files)
        changed = self._would_change() if check_mode else self._changed or bool(files)
        shown = os.path.relpath(folder) if folder.startswith(os.path.join(os.getcwd(), "")) else folder
        lines = []
        if changed:
            line = f"{'Would fetch' if check_mode else 'Fetched'} {counted(len(files), 'file')} ({show_size(size)})"
            lines.append(f"{line} to {shown}" + (f"; {len(self._same)} had not changed." if self._same else "."))
            lines += [f"That is {_names(file.name for file in files)}."] if check_mode and files else []
        elif self._same or self._folders:
            lines.append(f"{shown} is up to date ({counted(len(self._same), 'file')}).")
        remarks = {
            "Links that lead out of the results were left out": self._outward,
            "Removed on the host before their turn": transfer.vanished,
            "Still being written, so these may be incomplete": [file.name for file in files if file.changing],
            "Being rewritten all the time, so these were not fetched": transfer.restless,
        }
        problems = [f"{path} (this account may not read it)" for path in listing["closed"]]
        problems += [f"{os.fsdecode(name)} ({why})" for name, why in transfer.problems]
        if problems and not failure:
            failure = f"Could not fetch {listed(problems, 5)}."
        result = {
            "changed": changed,
            "dest": folder,
            "files": len(files),
            "bytes": size,
            "unchanged": len(self._same),
            "missing": listing["missing"],
            "warnings": [f"{what}: {_names(names)}." for what, names in remarks.items() if names],
        }
        if failure and check_mode:  # a real fetch may first take the files back from a container
            result["warnings"] = [*result["warnings"], printable(failure, 2000)]
        elif failure:
            lines = [*lines, failure] if files else [failure]
            result.update(failed=True, reason="fetch_failed", msg=printable(failure, 2000))
        return {**result, "summary": "\n".join(printable(line, 2000) for line in lines or ["Nothing was fetched."])}


def _names(names: Iterable[bytes]) -> str:
    return printable(listed(sorted(map(os.fsdecode, names))), 1000)


def _as_folder(host: str) -> str:
    """An inventory's name can be anything."""
    name = host.replace("%", "%25").replace("/", "%2F")
    return "%2E" + name[1:] if name.startswith(".") else name
