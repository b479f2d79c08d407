# SPDX-License-Identifier: GPL-3.0-or-later
"""Paths on the host, as users write them."""

from __future__ import annotations

import os
import pwd
from contextlib import suppress

from .errors import bad_argument


def home() -> str:
    """Of the account that we run as. sudo and su may have left $HOME as another user's."""
    given = os.environ.get("HOME", "")
    with suppress(OSError):
        if os.path.isabs(given) and os.stat(given).st_uid == os.geteuid():
            return given
    try:
        return pwd.getpwuid(os.geteuid()).pw_dir
    except KeyError:
        return given or "/"


def expanded(path: str) -> str:
    """With a leading `~` or `~user` replaced, and nothing else."""
    if path == "~" or path.startswith("~/"):
        return home().rstrip("/") + path[1:] or "/"
    return os.path.expanduser(path)


def absolute(path: str, option: str) -> str:
    whole = expanded(path)
    if not os.path.isabs(whole):
        raise bad_argument(option, f"{path!r} is not an absolute path. Begin it with / or ~/ ($ is not expanded).")
    return whole
