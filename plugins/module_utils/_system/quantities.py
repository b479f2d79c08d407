# SPDX-License-Identifier: GPL-3.0-or-later
"""Sizes and durations, as people type and read them."""

from __future__ import annotations

import re
from typing import NamedTuple

from .errors import bad_argument

KIB, MIB, GIB, TIB = 1 << 10, 1 << 20, 1 << 30, 1 << 40
MAX_BYTES = 1024 * TIB
MAX_SECONDS = 366 * 86400

_NUMBER = r"([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})"
_BYTES = {"": 1, "k": KIB, "m": MIB, "g": GIB, "t": TIB}
_SECONDS = {
    spelling: seconds
    for spellings, seconds in (
        ("ms", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86400),
    )
    for spelling in spellings.split()
}


class Size(NamedTuple):
    """An amount for each device: bytes, or a share of the device."""

    amount: float
    percent: bool = False

    def of(self, total_bytes: int) -> int:
        return int(total_bytes * self.amount / 100 if self.percent else self.amount)

    def __str__(self) -> str:
        return f"{self.amount:g}%" if self.percent else show_size(int(self.amount))


def parse_size(value: object, option: str) -> Size:
    text = str(value).strip().lower()
    if re.fullmatch(_NUMBER, text):
        raise bad_argument(option, f"{value!r} has no unit. Write {text}GiB, {text}MiB or {text}%.")
    match = re.fullmatch(_NUMBER + r"\s*(?:(%)|b|([kmgt])i?b?)", text)
    if not match:
        raise bad_argument(option, f"{value!r} is not a size. Write it like 48GiB, 1.5T or 75%.")
    if match[2]:
        if float(match[1]) > 100:
            raise bad_argument(option, f"{value!r} is more than the whole device.")
        return Size(float(match[1]), percent=True)
    amount = float(match[1]) * _BYTES[match[3] or ""]
    if amount > MAX_BYTES:
        raise bad_argument(option, f"{value!r} is above the limit of {show_size(MAX_BYTES)}.")
    return Size(amount)


def parse_duration(value: object, option: str) -> float:
    text = str(value).strip().lower()
    part = _NUMBER + r"\s*([a-z]+)\s*"
    if re.fullmatch(_NUMBER, text):
        seconds = float(text)
    elif re.fullmatch(f"(?:{part}){{1,5}}", text) and all(unit in _SECONDS for _number, unit in re.findall(part, text)):
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, text))
    else:
        raise bad_argument(option, f"{value!r} is not a duration. Write it like 90, 90s, 45m or 1h30m.")
    if seconds > MAX_SECONDS:
        raise bad_argument(option, f"{value!r} is above the limit of 366 days.")
    return seconds


def show_size(count: float | None) -> str:
    if count is None:
        return "an unknown amount"
    for unit, name in ((TIB, "TiB"), (GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if abs(count) >= unit:
            return f"{round(count / unit, 1):g} {name}"
    return f"{count:.0f} B"


def show_duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{round(seconds, 1):g}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    parts = ((hours, "h"), (minutes, "m")) if hours else ((minutes, "m"), (rest, "s"))
    return "".join(f"{count}{unit}" for count, unit in parts if count)
