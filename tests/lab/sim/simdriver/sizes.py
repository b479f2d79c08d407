# SPDX-License-Identifier: GPL-3.0-or-later
"""Amounts of memory."""

import re

MIB = 1 << 20
GIB = 1 << 30


def parse_size(text):
    """Bytes, from a number with an optional K, M, G or T."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)(?:([KMGT])(?:i?B)?)?", str(text), re.IGNORECASE)
    if not match:
        raise ValueError(f"not a size: {text}")
    return int(float(match[1]) * 1024 ** " KMGT".index((match[2] or " ").upper()))
