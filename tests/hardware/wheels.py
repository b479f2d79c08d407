# SPDX-License-Identifier: GPL-3.0-or-later
"""Ansible for a machine with no network: downloaded elsewhere, and unpacked here without pip."""

import importlib.util
import platform
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from . import REPO, Fault, require

# pip takes each tag literally. These run on glibc 2.28, as torch's own wheels do.
TAGS = ("manylinux2014", "manylinux_2_17", "manylinux_2_26", "manylinux_2_28")
HERE = ("{}.{}".format(*sys.version_info), platform.machine())


def _subfolder(folder, python, machine):
    return folder / f"python{python}-{machine}"


def download(folder, python, machine):
    """Returns their size. The folder for this Python and processor is whole, or absent."""
    version = re.fullmatch(r"3\.(\d+)", python)
    require(version and int(version[1]) >= 10, f"Ansible needs Python 3.10 or newer, named like 3.12, not {python}.")
    pins = REPO / "pins" / ("oldest.txt" if python == "3.10" else "train.txt")
    target = _subfolder(folder, python, machine)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        argv = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check", "--retries=1"]
        argv += ["--no-deps", "--only-binary=:all:", "--implementation=cp", f"--python-version={python}"]
        argv += [*(f"--platform={tag}_{machine}" for tag in TAGS), f"--dest={scratch}/new", f"--requirement={pins}"]
        done = subprocess.run(argv, check=False, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        # Only the last line: the others name the index, whose address can hold a password.
        complaint = done.stderr.strip().rpartition("\n")[2]
        require(not done.returncode, f"pip could not download the wheels: {complaint}")
        if target.exists():
            target.rename(f"{scratch}/old")
        Path(scratch, "new").rename(target)
    return sum(wheel.stat().st_size for wheel in target.iterdir())


def provide(folder, site):
    """Unpack this Python's wheels into `site`. Without them, its own Ansible will do; else they are downloaded."""
    source = _subfolder(folder, *HERE)
    if not source.is_dir():
        if importlib.util.find_spec("ansible"):
            return
        try:
            download(folder, *HERE)
        except (Fault, OSError) as error:
            command = "make wheels ARGS='--python {} --machine {}'".format(*HERE)
            raise Fault(f"There is no {source}. Run `{command}` where there is a network. {error}") from None
    for wheel in source.glob("*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site, [name for name in archive.namelist() if not name.startswith("ansible_test/")])
