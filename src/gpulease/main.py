# SPDX-License-Identifier: GPL-3.0-or-later
"""The entry point."""

from __future__ import annotations

import json
import os
import signal
import sys
from contextlib import suppress

from . import arguments, launch, outcome, pages, terminal
from .mistakes import Mistake


def main(argv: list[str] | None = None) -> int:
    with terminal.blocking_streams():
        try:
            return _run(sys.argv[1:] if argv is None else argv)
        except Mistake as mistake:
            _complain(str(mistake))
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would try again as it exits
            return 128 + signal.SIGPIPE
        except OSError as error:
            _complain(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}.")
        except KeyboardInterrupt:
            return 128 + signal.SIGINT
    return outcome.REFUSED


def _run(words: list[str]) -> int:
    if not words:
        _show(pages.overview())
        return outcome.REFUSED
    if words[0] in ("--version", "-V", "version"):
        return _show(pages.version())
    if words[0] in ("--help", "-h", "help"):
        return _show(pages.of_verb(arguments.find_verb(words[1])) if words[1:] else pages.overview())
    call = arguments.parse(arguments.find_verb(words[0]), words[1:])
    if "help" in call.given:
        return _show(pages.of_verb(call.verb))

    ended = launch.play(call)
    if ended.signal:
        return 128 + ended.signal
    if "json" in call.given:
        _show(json.dumps(outcome.statuses(ended.results), indent=2))
    ways_out = outcome.ways_out(ended.results, call.host) if call.verb.playbook in ("train", "pause") else []
    for line in (*outcome.advice(ended.results), *ways_out):
        _complain(line)
    if ended.status < 0:
        _complain(f"Ansible was ended by signal {-ended.status}. `gpulease ps` shows what goes on.")
    return outcome.exit_status(ended.status, ended.results, ends_with_job=call.verb.ends_with_job)


def _show(text: str) -> int:
    print(text, flush=True)
    return 0


def _complain(text: str) -> None:
    with suppress(OSError):
        os.write(2, f"gpulease: {' '.join(text.splitlines())}\n".encode(errors="backslashreplace"))
