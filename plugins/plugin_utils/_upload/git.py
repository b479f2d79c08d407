# SPDX-License-Identifier: GPL-3.0-or-later
"""Ask git what it ignores. When it cannot say, nothing is uploaded: the ignored files are where secrets are."""

from __future__ import annotations

import os
import subprocess

from ...module_utils._system.errors import Failure
from ...module_utils._system.text import printable

_TIMEOUT = 300
# A hook sets these, and they would point every call at its repository.
_OF_ONE_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")


def has_repository(folder: bytes) -> bool:
    return os.path.lexists(os.path.join(folder, b".git"))


def is_in_repository(folder: bytes) -> bool:
    """Without git, which may be missing."""
    while not has_repository(folder):
        if folder == b"/":
            return False
        folder = os.path.dirname(folder)
    return True


def listing(folder: bytes, warnings: list[str]) -> list[bytes] | None:
    """The tracked paths and those that are not ignored. A repository inside is one path. None if git knows no .git."""
    done = _run(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    complaint = printable(" ".join(done.stderr.decode(errors="replace").split()))
    if "not a git repository (or any" in complaint:
        return None
    if done.returncode:
        raise _cannot_tell(folder, complaint)
    if complaint:
        warnings.append(f"About {os.fsdecode(folder)}, git says: {complaint}")
    return [path.rstrip(b"/") for path in done.stdout.split(b"\0") if path not in (b"", b"./")]


def ignored(folder: bytes, paths: list[bytes]) -> set[bytes]:
    asked = b"".join(b"./" + path + b"\0" for path in paths)
    return {path[2:] for path in _run(folder, "check-ignore", "-z", "--stdin", given=asked).stdout.split(b"\0")[:-1]}


def _run(folder: bytes, *args: str, given: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    env = {name: value for name, value in os.environ.items() if name not in _OF_ONE_REPOSITORY}
    env["LC_ALL"] = "C"
    try:
        argv = ["git", "-C", os.fsdecode(folder), *args]
        return subprocess.run(argv, env=env, input=given, capture_output=True, timeout=_TIMEOUT, check=False)
    except FileNotFoundError:
        raise _cannot_tell(folder, "git is not installed on the controller. Install it.") from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise _cannot_tell(folder, str(error)) from None


def _cannot_tell(folder: bytes, why: str) -> Failure:
    return Failure("upload_failed", f"Cannot tell which files git ignores in {printable(os.fsdecode(folder))}: {why}")
