# SPDX-License-Identifier: GPL-3.0-or-later
"""Have Ansible pack the next task's module while this task runs. Private to this collection.

Ansible packs a module at its first use in a run, and keeps it for the rest. Each of ours that can open a lease carries
every undo, and takes longer to pack than to run. This only fills Ansible's cache: if it fails, a run is just slower.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

from ansible import constants as C

from ..module_utils._system import clock

MODULES = Path(__file__).parents[1] / "modules"
_PATIENCE = 10.0


@contextmanager
def meanwhile(module: str | None, templar: Any, task_vars: dict[str, Any]) -> Iterator[None]:
    child = None
    with suppress(OSError):
        if module and (os.cpu_count() or 1) > 1:
            Path(C.DEFAULT_LOCAL_TMP, f"gpulease-packed-{module}").touch(exist_ok=False)  # one host's worker does it
            child = os.fork() or _pack_and_exit(module, templar, task_vars)
    try:
        yield
    finally:
        if child:  # if the run ended first, the child would leave files behind
            with suppress(ChildProcessError):
                clock.wait_for(lambda: os.waitpid(child, os.WNOHANG)[0], _PATIENCE, slowest=0.01)


def _pack_and_exit(module: str, templar: Any, task_vars: dict[str, Any]) -> NoReturn:
    try:
        from ansible.executor.module_common import modify_module

        modify_module(
            module_name=f"gpulease.core.{module}",
            module_path=str(MODULES / f"{module}.py"),
            module_args={},
            templar=templar,
            task_vars=task_vars,
            module_compression=C.config.get_config_value("DEFAULT_MODULE_COMPRESSION", variables=task_vars),
        )
    finally:
        os._exit(0)
