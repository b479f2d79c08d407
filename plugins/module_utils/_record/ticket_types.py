# SPDX-License-Identifier: GPL-3.0-or-later
"""What is stored of a run that the host starts. docs/formats.md describes every field."""

from typing import Any, Optional, TypedDict

from .record_types import Cause, Code, Launcher, Turn


class Moment(TypedDict):
    """On the boot clock. The wall clock stands in after a reboot."""

    boot_id: str
    at: float
    time: float


class Ending(Cause):
    stopped_by: str


class Notice(TypedDict):
    tries: int
    body: dict[str, Any]


class Request(TypedDict):
    """What was asked for. Nothing in it is secret."""

    name: str
    key: str  # as a job's
    command: str
    upload: Optional[str]
    devices: list[str]  # with `pick`, those to choose from
    pick: Optional[int]
    at: Optional[float]
    at_text: Optional[str]
    window: Optional[list[int]]
    resumable: bool
    patience: Optional[float]  # how long its first start may wait for devices; None is for ever
    grace: float
    max_time: Optional[float]


class Progress(TypedDict):
    waits_for: Optional[str]  # as the starter last saw it
    starts_at: Optional[float]  # if that is a time
    due_since: Optional[Moment]
    retry_at: Optional[Moment]
    false_starts: int
    lease: Optional[str]  # the name of the folder of this turn's lease
    boot_id: str  # of its latest turn, or of its submission
    turns: list[Turn]  # those that are over
    told_of_trouble: bool
    ending: Optional[Ending]
    ended_in: Optional[str]  # the name of the folder with its receipt. Then only notices are left to do
    outbox: list[Notice]


class TicketFile(Request, Progress):
    format: int
    id: str
    number: int  # its place in the order
    submitted_at: str


class YieldFile(TypedDict):
    until: Moment
    devices: Optional[list[str]]  # None: all of the host's
    runs: list[str]


class StarterFile(TypedDict):
    launcher: Launcher
    python: str
    code: Code
    env: dict[str, str]
