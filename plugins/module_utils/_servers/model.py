# SPDX-License-Identifier: GPL-3.0-or-later
"""A server and its loaded models, as a lease's record keeps them. See step_types.py on these annotations."""

from collections.abc import Sequence
from typing import Annotated, Any, Optional, TypedDict


def _is_identity(value: Sequence[Any]) -> bool:
    return [type(part) for part in value] == [str, int, int]


def _is_socket(value: Sequence[Any]) -> bool:
    return [type(part) for part in value] in ([str, int], [str, type(None)])


# What JSON makes of a processes.Identity.
StoredIdentity = Annotated[Sequence[Any], _is_identity]


class _HowToLoad(TypedDict, total=False):
    """Whatever loading it the same way takes, for the servers that say."""

    context: int
    keep_alive: Optional[int]
    device_bytes: int
    settings: dict[str, Any]


class Model(_HowToLoad):
    name: str


class _IfKnown(TypedDict, total=False):
    listener: Annotated[Sequence[Any], _is_socket]  # the host and port where it was found; a path has no port
    settings: dict[str, Any]  # what it keeps only in memory, besides its models


class ServerMemo(_IfKnown):
    """A server as it was found. It can hold a key, so it stays in the record."""

    kind: Optional[str]
    identity: Optional[StoredIdentity]
    place: list[Any]  # the host and port that it was told
    listened: bool
    key: Optional[str]
    health_url: Optional[list[Any]]  # the fields of an http.Address, then the path
    answered: bool
    models: Optional[list[Model]]
