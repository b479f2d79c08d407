# SPDX-License-Identifier: GPL-3.0-or-later
"""Which lease a call means: its token's, or else the one with its name."""

from __future__ import annotations

import os
from typing import NamedTuple

from .._system.errors import Failure
from .lease import Lease
from .store import Store, name_and_id

# A token is its lease's id. This ends the token of a caller who joined a lease that another had acquired.
_GUEST = "-guest"


class LeaseRef(NamedTuple):
    name: str
    token: str | None = None

    @property
    def is_guest(self) -> bool:
        return (self.token or "").endswith(_GUEST)

    def means(self, folder: str) -> bool:
        """A token finds its lease whatever the name."""
        name, lease_id = name_and_id(folder)
        return lease_id == self.token.removesuffix(_GUEST) if self.token else name == self.name

    def folders(self, store: Store) -> list[str]:
        """Of the open lease and of those that have ended."""
        return [folder for folder in store.folders() if self.means(folder)]

    def latest_folder(self, store: Store) -> str | None:
        return max(self.folders(store), key=os.path.getmtime, default=None)

    def require_open(self, lease: Lease | None) -> None:
        """A stale token never acquires anew."""
        if self.token and (lease is None or lease.closing):
            why = "It expired or was released. Run the playbook again to get a new one."
            raise Failure("lease_lost", f"The lease of this token has ended. {why}")


def guest_token(lease: Lease) -> str:
    return lease.id + _GUEST
