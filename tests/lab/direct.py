# SPDX-License-Identifier: GPL-3.0-or-later
"""A module over SSH with no controller, on Python 3.9. It costs a fifth of a play."""

import functools
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

from . import bytecode
from .common import PYTHON39, REPO

MODULES, PACKAGE = "/opt/modules", "ansible_collections/gpulease/core"


@functools.cache
def _sources():
    """The modules and what they need of Ansible, compiled for Python 3.9, as a tar file."""
    import ansible

    with tempfile.TemporaryDirectory() as folder:
        plain = shutil.ignore_patterns("__pycache__", "facts", "powershell", "csharp")
        shutil.copytree(Path(ansible.__file__).parent / "module_utils", f"{folder}/ansible/module_utils", ignore=plain)
        shutil.copytree(REPO / "plugins", f"{folder}/{PACKAGE}/plugins", ignore=plain)
        Path(folder, "ansible/__init__.py").touch()
        subprocess.run([PYTHON39, "-m", "compileall", "-qq", folder], check=False)  # the controller's plugins may fail
        return subprocess.run(["tar", "-cC", folder, "."], capture_output=True, check=True).stdout


def run_module(host, module, args, user, check):
    if not host.exists(MODULES):
        host.run(f"mkdir {MODULES} && tar -xC {MODULES} --no-same-owner && chmod -R a+rX {MODULES}", stdin=_sources())
        if host.spec["bytecode_hook"]:
            host.run(["ln", "-sf", f"/opt/lab/bytecode/{bytecode.HOOK}", MODULES])
    given = json.dumps({"ANSIBLE_MODULE_ARGS": {**args, "_ansible_check_mode": check}}, default=str)
    command = [PYTHON39, "-m", f"{PACKAGE.replace('/', '.')}.plugins.modules.{module}"]
    run = host.ssh(command, user, check=False, stdin=given, env={"PYTHONPATH": MODULES}, timeout=300)
    assert run.stdout, run.stderr
    return {"failed": False, **run.json()}
