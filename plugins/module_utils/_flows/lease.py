# SPDX-License-Identifier: GPL-3.0-or-later
"""gpu_lease: acquire or join a lease, or give it back."""

from __future__ import annotations

from . import acquire, give_back
from .call import Call, Options

OPTIONS: Options = {
    "state": {"type": "str", "default": "acquired", "choices": ["acquired", "released"]},
    "pick": {"type": "raw"},
    "need": {"type": "raw"},
    "wait_timeout": {"type": "raw", "default": 0},
    "idle_timeout": {"type": "raw"},
    "ttl": {"type": "raw"},
    "job": {"type": "str"},
    "caller": {"type": "str"},
    "succeeds": {"type": "str"},
    "record": {"type": "bool"},
    "keep_work": {"type": "bool", "default": False},
    "all": {"type": "bool", "default": False},
    "run": {"type": "raw"},
    "forget": {"type": "raw"},
}


def run(call: Call) -> None:
    call.result.update(lease=None, receipt=None)
    if call.params["state"] == "released":
        give_back.run(call)
    else:
        acquire.run(call)
