# SPDX-License-Identifier: GPL-3.0-or-later
"""A whole log on the controller: shown as harmless lines, or saved as it is. Private to this collection."""

from __future__ import annotations

import base64
import os
import re
import shutil
import zlib
from typing import IO

from ansible.utils.display import Display

from ..module_utils._system.errors import Failure, bad_argument
from ..module_utils._system.text import printable
from . import _screen

_BLOCK = 1 << 20
# A host keeps 64 MiB and a little. What it sends is not trusted to stay within that.
_MOST_BYTES = 128 << 20


def unpack(data: str, copy: IO[bytes]) -> None:
    unpacker, packed = zlib.decompressobj(), base64.b64decode(data)
    while block := unpacker.decompress(packed, _BLOCK):
        packed = unpacker.unconsumed_tail
        copy.write(block)
        if copy.tell() > _MOST_BYTES:
            raise Failure("bad_record", "The host sent more than a log can hold.")


def shown_line(row: bytes) -> str:
    """Uncut. Of a progress bar that redraws itself, the last state that has any text."""
    text = row.decode(errors="replace").rstrip("\r\n")
    if text.isprintable():
        return text
    states = (printable(state, len(state)) for state in reversed(text.split("\r")))
    return next(filter(str.strip, states), "")


def show(host: str, copy: IO[bytes]) -> None:
    prefix = "" if _screen.setting.brief and _screen.setting.one_host else f"[{host}] "
    while rows := copy.readlines(_BLOCK):
        Display().display("".join(f"{prefix}{shown_line(row)}\n" for row in rows), screen_only=True)


def destination(dest: str, host: str, name: str, run: str, several_hosts: bool) -> str:
    """`dest` is a folder if it is one, if it ends in a slash, or if several hosts would all write that one file."""
    path = os.path.abspath(os.path.expanduser(dest))
    is_this_hosts = re.search(rf"(?<![A-Za-z0-9]){re.escape(host)}(?![A-Za-z0-9])", dest)
    if dest.endswith("/") or os.path.isdir(path) or (several_hosts and not is_this_hosts):
        return os.path.join(path, re.sub(r"[^\w.-]", "_", f"{host}-{name}-{run}.log"))
    return path


def save(copy: IO[bytes], path: str, check_mode: bool) -> bool:
    """Whether the file was different."""
    try:
        if os.path.isfile(path) and _is_same(copy, path):
            return False
        if not check_mode:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            copy.seek(0)
            with open(path, "wb") as file:
                shutil.copyfileobj(copy, file)
    except OSError as error:
        raise bad_argument("dest", f"{path} cannot be written: {error.strerror}.") from error
    return True


def _is_same(copy: IO[bytes], path: str) -> bool:
    with open(path, "rb") as file:
        while (block := copy.read(_BLOCK)) == file.read(_BLOCK):
            if not block:
                return True
    return False
