# SPDX-License-Identifier: GPL-3.0-or-later
"""Both halves of gpu_upload in one process, with no Ansible between them."""

import os
import shutil
import stat
from pathlib import Path

from ansible_collections.gpulease.core.plugins.module_utils._flows.call import Call
from ansible_collections.gpulease.core.plugins.module_utils._flows.upload import flow
from ansible_collections.gpulease.core.plugins.module_utils._record import work_folder
from ansible_collections.gpulease.core.plugins.module_utils._record.store import Store
from ansible_collections.gpulease.core.plugins.module_utils._system.errors import Failure
from ansible_collections.gpulease.core.plugins.plugin_utils._upload import upload


def write(folder, files):
    for name, content in files.items():
        path = Path(folder, os.fsdecode(name))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def tree(folder):
    """For each path, its kind and mode, and its content or target."""
    found = {}
    for parent, folders, names in os.walk(folder):
        for path in (Path(parent, name) for name in folders + names):
            content = os.readlink(path) if path.is_symlink() else path.read_bytes() if path.is_file() else None
            found[str(path.relative_to(folder))] = (stat.filemode(path.lstat().st_mode), content)
    return found


def files_in(folder):
    return {name for name, (_mode, content) in tree(folder).items() if content is not None}


def _failed(failure):
    return {**failure.details, "failed": True, "reason": failure.reason, "msg": failure.msg}


class Uploader:
    """Calling it uploads `src` to `work`. The caller keeps the controller's cache out of the real home."""

    def __init__(self, folder, state="state"):
        self.src, self.state_dir, self.scratch = folder / "src", folder / state, folder / "scratch"
        self.src.mkdir(exist_ok=True)
        self.scratch.mkdir(exist_ok=True)
        store = Store.locate(str(self.state_dir))
        self.work, self.books = Path(work_folder.path(store, "default")), Path(work_folder.books(store, "default"))
        self.before_call = lambda: None
        self.warnings = []

    def __call__(self, files=None, **options):
        result = self.attempt(files, **options)
        assert not result.get("failed"), result
        return result

    def attempt(self, files=None, *, check=False, shared_as=None, token=None, **options):
        write(self.src, files or {})
        self.calls, self.puts, self.said, self.warnings = [], [], [], []
        self._options = {"check": check, "token": token}
        subject = (str(self.state_dir),)
        setting = upload.Setting(subject, str(self.scratch), self.said.extend, self.warnings.append, check, shared_as)
        try:
            return upload.upload(upload.read_request({"src": str(self.src), **options}), self, setting)
        except Failure as failure:
            return _failed(failure)

    def module(self, check=False, **options):
        call, outcome = Call.with_defaults(flow.OPTIONS, {"state_dir": str(self.state_dir), **options}, check), {}
        try:
            flow.run(call)
        except Failure as failure:
            outcome = _failed(failure)
        self.warnings += call.warnings
        return {**call.result, "changed": call.changed, "summary": "\n".join(call.summary), **outcome}

    def deliver(self, args):
        self.before_call()
        self.calls.append(args)
        return self.module(**self._options, **args)

    def put(self, path, name):
        self.puts.append(os.path.getsize(path))
        return str(shutil.copyfile(path, self.scratch / name))

    def is_in_step(self):
        return tree(self.work) == tree(self.src)
