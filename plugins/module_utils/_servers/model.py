# SPDX-License-Identifier: GPL-3.0-or-later
"""A loaded model, as a lease's record keeps it."""

from typing import Any, Optional, TypedDict


class _HowToLoad(TypedDict, total=False):
    """Whatever loading it the same way takes, for the servers that say."""

    context: int
    keep_alive: Optional[int]
    device_bytes: int
    settings: dict[str, Any]


class Model(_HowToLoad):
    name: str
