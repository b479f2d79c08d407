# SPDX-License-Identifier: GPL-3.0-or-later
"""Every kind of step, and what its file must offer."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol, cast

from .._record.lease import Lease, Step
from .._system.errors import Failure

# In the order that release undoes them. Within a group, the last step taken is undone first.
WORK = ("job", "hold")
PAUSES = ("unit", "container", "process", "models")
SERVICES = (*PAUSES, "watch")  # a watch takes nothing, so nothing is owed for it
RECORDERS = ("recorder",)
# Those whose file has `tend`, which the keeper calls every few seconds.
TENDED = ("models", "watch")

if TYPE_CHECKING:  # Ansible ships what an import statement names; `handler` compiles only the one that it needs
    from . import container, hold, job, models, process, recorder, unit, watch  # noqa: F401


class Kind(Protocol):
    """A step has `kind` and `label` (its name for people).

    A service's step also has `key`, the same in every lease that pauses the same thing; `state`, first `stopping`
    and then `paused`; `held_bytes` by device id; `paused_at` on the boot clock and `paused_time` on the wall clock.
    """

    def undo(self, lease: Lease, step: Step) -> dict[str, Any] | None:
        """Undo and verify, within a bounded time, or raise a Failure. Returns facts for the receipt.

        Called under the lock; maybe twice, after a crash at any point of the act, or after a reboot.
        """

    def tend(self, lease: Lease, step: Step) -> None:
        """Keep the step in force. Called under the lock, in a short-lived child of the keeper."""


def handler(kind: str) -> Kind:
    if kind not in WORK + SERVICES + RECORDERS:
        raise Failure("bad_record", f"A step of kind {kind!r} is from a newer release. Upgrade gpulease.core.")
    return cast(Kind, __import__(f"{__package__}.{kind}", fromlist=["undo"]))
