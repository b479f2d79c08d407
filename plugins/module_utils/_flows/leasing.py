# SPDX-License-Identifier: GPL-3.0-or-later
"""A call's way to its lease."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from .._lease.account import Account
from .._record.store import Store
from . import options
from .call import Call


def peek(call: Call) -> Account:
    """The leases as they are now, without the lock. Only read them."""
    account = _account(call)
    account.read()
    return account


@contextmanager
def enter(call: Call) -> Iterator[Account]:
    """The leases, under the account's lock. A call that takes something goes on with `make_ready`."""
    account = _account(call)
    try:
        with account.locked():
            yield account
    finally:
        call.changed |= account.changed
        if account.token:
            call.result["token"] = account.token


def _account(call: Call) -> Account:
    store = Store.locate(call.params["state_dir"])
    account = Account(store, options.lease_ref(call.params, call.check_mode), call.check_mode, call.warnings)
    account.is_successor = call.is_successor
    return account
