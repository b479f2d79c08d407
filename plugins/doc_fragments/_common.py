# SPDX-License-Identifier: GPL-3.0-or-later
"""Documentation of the options that every module has. Private to this collection."""

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  devices:
    description:
      - Indexes, UUIDs or PCI addresses, as a list, V(0,1) or V(0-3); or V(all); or V(cpu) for system memory.
      - The default is the lease's devices, else all accelerators. A small integrated GPU beside a card is then not
        borrowed, held or cleared.
      - Quote a PCI address, which YAML can read as a number.
    type: raw
  lease:
    description: The name of the lease, which is a booking of devices. Each Unix account has its own leases.
    type: str
    default: default
  token:
    description:
      - The token that acquiring the lease returned. With it, O(lease) is not needed.
      - If that lease has ended, a call that would pause, hold or start something fails with C(lease_lost).
        Without a token, such a call opens the lease if it is not open.
    type: str
  state_dir:
    description:
      - The folder for records, receipts and logs. Each machine gets a subfolder, so hosts can share it.
      - It begins with V(/) or V(~/). The default is C(/var/lib/gpulease) for root, else C($XDG_STATE_HOME/gpulease).
    type: str
requirements:
  - Linux with Python 3.9 or newer on the managed host
notes:
  - Every result has C(summary), a few lines for a person. Every failure has a stable C(reason).
"""
