# SPDX-License-Identifier: GPL-3.0-or-later
"""One flow for each module. Private to this collection, like all of module_utils.

Ansible runs a module from a zip of sources, and Python's zipimport compiles each file twice: once only to learn its
name. Every module imports this package first, so the rest of ours is compiled once.
"""

from __future__ import annotations

import gc
import os
import sys
from zipimport import zipimporter

_OURS = os.path.dirname(os.path.dirname(__file__)) + "/"


class _SourceImporter(zipimporter):
    def get_filename(self, fullname: str) -> str:
        ending = "/__init__.py" if self.is_package(fullname) else ".py"
        return os.path.join(self.archive, self.prefix, fullname.rpartition(".")[2] + ending)


def _importer_for(path: str) -> _SourceImporter:
    if not path.startswith(_OURS):
        raise ImportError(path)
    return _SourceImporter(path)


if isinstance(globals().get("__loader__"), zipimporter):
    sys.path_hooks.insert(0, _importer_for)
    gc.freeze()  # Ansible's part of the process stays to the end, so no collection need look at it
