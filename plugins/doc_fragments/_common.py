# SPDX-License-Identifier: GPL-3.0-or-later
"""Documentation of the options that every module has. Private to this collection."""

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  devices:
    description:
      - Indexes, UUIDs or PCI addresses, as a list, V(0,1) or V(0-3); or V(all); or V(cpu) for system memory.
      - The default is the lease's devices, else all accelerators. What takes or clears devices then passes over a
        small integrated chip beside a card.
      - Quote a PCI address, which YAML can read as a number.
    type: raw
  lease:
    description: The lease's name. Each Unix account has its own leases.
    type: str
    default: default
  token:
    description:
      - The token that acquiring the lease returned. It names the lease by itself.
      - With a token whose lease has ended, a call that takes something fails with the reason C(lease_lost).
        Without a token, it acquires the lease if that is not held.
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
