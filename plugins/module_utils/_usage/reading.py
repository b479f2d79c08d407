# SPDX-License-Identifier: GPL-3.0-or-later
"""Read a usage file: as the recorder wrote it, as a crash left it, or as another program saved it again."""

from __future__ import annotations

import csv
import os
import stat
from collections.abc import Iterator, Sequence
from datetime import datetime, timezone
from functools import lru_cache
from itertools import chain
from operator import itemgetter
from typing import TextIO

from .._system.errors import Failure
from .rows import COLUMNS, LARGEST_NUMBER, Row, label

_LONGEST_LINE = 4096
_LONGEST_QUOTE = 80
_READINGS = COLUMNS[7:]


def read(path: str) -> Iterator[Row]:
    """Every whole row. One that a crash tore is passed over, and anything else that is no row is a Failure."""
    if not stat.S_ISREG(os.stat(path).st_mode):  # opening a pipe would wait for ever
        raise Failure("usage_unreadable", f"Cannot read {path}: it is not a regular file.")
    with open(path, encoding="utf-8-sig", errors="replace", newline="") as file:
        lines = _Lines(file)
        try:
            yield from _rows(lines)
        except (ValueError, csv.Error) as error:
            raise Failure("usage_unreadable", f"Cannot read {path}, line {lines.number}: {error}.") from None


class _Lines:
    """A file's lines, each of bounded length, and where the reading has got to."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self.number = 0
        self.ended = True  # whether the latest line has its line break

    def __iter__(self) -> Iterator[str]:
        while text := self._file.readline(_LONGEST_LINE):
            self.number += 1
            self.ended = text[-1] in "\r\n"
            if "\0" in text:
                if self.number == 1:
                    raise ValueError(f"{_quoted(text)} is not UTF-8 text")
                # After a power cut, what had not reached the disk reads as zeros.
                while text and text[-1] not in "\r\n":
                    text = self._file.readline(_LONGEST_LINE)
            elif len(text) == _LONGEST_LINE:
                raise ValueError(f"{_quoted(text)} is too long for a row")
            else:
                yield text


def _rows(lines: _Lines) -> Iterator[Row]:
    texts = iter(lines)
    first = next((text for text in texts if text.strip()), "")
    delimiter = max(",;\t", key=first.count)  # no column's name has any of them
    table = csv.reader(chain([first], texts), delimiter=delimiter, strict=True)
    filled = (cells for cells in table if "".join(cells).strip())
    header = next(filled, None)
    if header is None:
        return
    places = _places(header)
    in_order, width = itemgetter(*places), max(places) + 1
    temperatures: dict[str, float | None] = {}
    for cells in filled:
        if len(cells) < width or (len(cells) > len(header) and "".join(cells[len(header) :]).strip()):
            number = lines.number
            if len(cells) < width and next(filled, None) is None:
                return  # the last row, cut short
            lines.number = number  # looking ahead has moved it
            raise ValueError(f"{_quoted(','.join(cells))} has {len(cells)} cells, and the header has {len(header)}")
        row = _row(in_order(cells))
        if lines.ended or not _lost_digits(cells[-1], row.temperature, temperatures.get(row.label)):
            yield row
        temperatures[row.label] = row.temperature


def _places(header: list[str]) -> list[int]:
    """Where each of our columns is. Other columns are left alone."""
    names = [name.strip().lower() for name in header]
    missing = [name for name in COLUMNS if name not in names]
    if len(missing) == len(COLUMNS):
        raise ValueError(f"{_quoted(','.join(header))} is not the header of a usage file")
    if missing:
        raise ValueError(f"the header lacks {', '.join(missing)}")
    for name in COLUMNS:
        if names.count(name) > 1:
            raise ValueError(f"the header has {name} more than once")
    return [names.index(name) for name in COLUMNS]


def _lost_digits(last_cell: str, temperature: float | None, before: float | None) -> bool:
    """Whether a last row with no line break was cut in its last cell, and not merely saved without the break.

    Only the value can tell: a lost digit leaves a tenth of the device's temperature, or nothing.
    """
    if temperature is None:
        return before is not None
    return last_cell.endswith(".") or temperature < (10 if before is None else before / 2)


def _row(cells: Sequence[str]) -> Row:
    moment = _moment(cells[0])
    device = _label(*cells[1:6])
    seconds = _number("seconds", cells[6])
    if seconds is None or seconds <= 0:
        raise ValueError(f"seconds is {_quoted(cells[6])}, which is not above zero")
    return Row(moment, device, seconds, *map(_number, _READINGS, cells[7:]))


@lru_cache(maxsize=1)  # the rows of one sample share it
def _moment(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text.strip().replace("Z", "+00:00"))
    except ValueError:
        moment = None
    if moment is None or text.count(":") < 2:  # a spreadsheet may have dropped the seconds
        raise ValueError(f"time is {_quoted(text)}, which is not like 2027-01-04T09:00:08.000Z")
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()


@lru_cache(maxsize=256)
def _label(host: str, index: str, device_id: str, name: str, total_bytes: str) -> str:
    if not device_id.strip():
        raise ValueError("id is empty")
    return label(host, _whole("index", index), device_id, name, _whole("total_bytes", total_bytes))


def _whole(column: str, text: str) -> int | None:
    value = _number(column, text)
    if value is not None and (value < 0 or not value.is_integer()):
        raise ValueError(f"{column} is {_quoted(text)}, which is not a whole number")
    return None if value is None else int(value)


def _number(column: str, text: str) -> float | None:
    if not text:
        return None
    try:
        value = float(text)
        if abs(value) < LARGEST_NUMBER:  # which NaN and infinity are not
            return value
    except ValueError:
        if text.isspace():
            return None
    raise ValueError(f"{column} is {_quoted(text)}, which is not a plain number")


def _quoted(text: str) -> str:
    return repr(text[:_LONGEST_QUOTE]) + ("..." if len(text) > _LONGEST_QUOTE else "")
