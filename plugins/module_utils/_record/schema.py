# SPDX-License-Identifier: GPL-3.0-or-later
"""Check loaded JSON against a type. Fields that the type lacks are a later release's, and pass."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from .step_types import LaterStep

_LARGEST_NUMBER = 1 << 65


def wrong_field(value: object, shape: Any, path: str = "") -> str | None:
    """The path of the first field that is missing or not of its type, such as steps[2].grace. None if all is well.

    `Annotated[X, test]` is an X for which `test` holds. The members of a union of TypedDicts differ in their `kind`.
    """
    origin, args = _parts(shape)
    if origin is Annotated:
        return wrong_field(value, args[0], path) or (None if args[1](value) else path)
    if origin is Union:
        if value is None and type(None) in args:
            return None
        return wrong_field(value, _member(value, args), path)
    if origin is Literal:
        return None if value in args else path
    if origin in (list, Sequence):
        return _in_list(value, args[0], path)
    if origin in (dict, Mapping):
        return _in_mapping(value, args[1], path)
    if hasattr(shape, "__required_keys__"):
        return _in_typed_dict(value, shape, path)
    return None if _is_a(value, shape) else path


@cache
def _parts(shape: Any) -> tuple[Any, tuple[Any, ...]]:
    """The same few shapes are asked about for every field of a hundred receipts."""
    return get_origin(shape), get_args(shape)


def _is_a(value: object, shape: Any) -> bool:
    if shape is Any:
        return True
    if isinstance(value, bool):  # which Python counts as a number
        return shape is bool
    if shape in (int, float):
        return isinstance(value, (int, shape)) and abs(value) < _LARGEST_NUMBER  # which NaN and infinity are not
    return isinstance(value, shape)


def _member(value: object, members: tuple[Any, ...]) -> Any:
    if type(None) in members:
        return members[0]
    kind = value.get("kind") if isinstance(value, dict) else None
    for member in members:
        if kind in get_args(member.__annotations__["kind"]):
            return member
    return LaterStep


def _in_list(value: object, item_shape: Any, path: str) -> str | None:
    if not isinstance(value, (list, tuple)):
        return path
    for number, item in enumerate(value):
        if wrong := wrong_field(item, item_shape, f"{path}[{number}]"):
            return wrong
    return None


def _in_mapping(value: object, item_shape: Any, path: str) -> str | None:
    if not isinstance(value, dict):
        return path
    for item in value.values():
        if wrong := wrong_field(item, item_shape, f"{path}.*"):  # a key can be private, as in an environment
            return wrong
    return None


def _in_typed_dict(value: object, shape: Any, path: str) -> str | None:
    if not isinstance(value, dict):
        return path
    for name, field_shape in shape.__annotations__.items():
        field = f"{path}.{name}" if path else name
        if name in value:
            if wrong := wrong_field(value[name], field_shape, field):
                return wrong
        elif name in shape.__required_keys__:
            return field
    return None
