# SPDX-License-Identifier: GPL-3.0-or-later
"""Read a command line. argparse would not do: it drops a second `--`, and refuses values that begin with a dash."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple, Union

from . import flags, verbs
from .flags import Flag, Kind
from .mistakes import Mistake, likely
from .verbs import Verb

_TRUTHS = {"true": True, "yes": True, "false": False, "no": False}
# Text as it was typed; True for a flag without a value; False for --no-NAME.
Value = Union[str, bool]

# As from a shell variable that is not set. Taken as left out, `--at` would start the run now.
_EMPTY_WORDS = {"at": "start time", "notify": "URL to notify", "for": "duration"}


class Call(NamedTuple):
    verb: Verb
    flags: dict[str, Flag]
    host: str
    given: dict[str, list[Value]]  # by flag
    command: list[str]

    def texts(self, name: str) -> list[str]:
        return [value for value in self.given.get(name, []) if isinstance(value, str)]


def find_verb(word: str) -> Verb:
    if word in verbs.VERBS:
        return verbs.VERBS[word]
    if meant := likely(word, verbs.VERBS, verbs.SYNONYMS):
        raise Mistake(f"there is no verb {word!r}. Did you mean `gpulease {meant}`?")
    raise Mistake(f"a verb comes first, not {word.partition('=')[0]!r}: {', '.join(verbs.VERBS)}.")


def parse(verb: Verb, words: list[str]) -> Call:
    known = flags.of_verb(verb)
    end = words.index("--") if "--" in words else len(words)
    if {"-h", "--help"} & set(words[:end]):
        return Call(verb, known, "", {"help": [True]}, [])
    given: dict[str, list[Value]] = {}
    plain: list[str] = []
    rest = iter(words[:end])
    for word in rest:
        if not word.startswith("-") or word == "-":
            plain.append(word)
            if len(plain) > 1 and verb.after_host == "command":
                raise Mistake(f"put -- before the job's command, and quote a value that has spaces: {verb.usage}")
            continue
        for name, attached in _split(word, verb, known):
            name, value = _read(name, attached, rest, verb, known)
            name, value = next(((s.flag, s.value) for s in verb.shortcuts if s.name == name), (name, value))
            given[name] = [False] if value is False else [*given.get(name, []), value]

    command = words[end + 1 :] if verb.after_host == "command" else []
    plain += [] if command else words[end + 1 :]
    if not plain or not plain[0].strip():
        raise Mistake(f"name the host, as in: {verb.examples[0]}")
    if extra := plain[1:]:
        name = _meaning(extra, verb, known)
        if name in given and known[name].kind is Kind.TEXT:
            raise Mistake(f"give the {name} after the host or with --{name}, not both.")
        given.setdefault(name, []).extend(extra)
    if command and "command" in given:
        raise Mistake("give the job after -- or with --command, not both.")
    # From an unset shell variable. It would mean the default, which for `stop` is everything.
    needs_text = ("name", "run", "limit", "inventory", "file", "window", *_EMPTY_WORDS)
    if empty := [name for name in needs_text if "" in given.get(name, [])]:
        raise Mistake(f"the {_EMPTY_WORDS.get(empty[0], empty[0])} is empty. Give one, or leave it out.")
    return Call(verb, known, plain[0], given, command)


def _meaning(words: list[str], verb: Verb, known: dict[str, Flag]) -> str:
    """The flag that the words after the host stand for."""
    if not verb.after_host or (len(words) > 1 and known[verb.after_host].kind is Kind.TEXT):
        raise Mistake(f"{words[-1]!r} is a word too many: {verb.usage}")
    if verb.after_host == "run" and not re.fullmatch("[0-9a-f]*", words[0]):
        return "name"
    if verb.after_host == "name" and re.fullmatch("(?=.*[0-9])[0-9a-f]{4,12}", words[0]):
        return "run"
    return verb.after_host


def _split(word: str, verb: Verb, known: dict[str, Flag]) -> Iterator[tuple[str, str | None]]:
    """The flags in a word, such as --need=1G or -bKi, each with the value that is attached to it."""
    if word.startswith("--"):
        name, equals, value = word[2:].partition("=")
        yield name, value if equals else None
        return
    if (name := word[1:].partition("=")[0]) in known:
        raise Mistake(f"--{name} has two dashes.")
    for at, letter in enumerate(word[1:], 2):
        if flags.LETTERS.get(letter) not in known:
            raise _unknown(f"-{letter}", verb, known)
        name = flags.LETTERS[letter]
        if known[name].kind is not Kind.SWITCH:
            yield name, word[at:].removeprefix("=") or None
            return
        yield name, None


def _read(name: str, value: str | None, rest: Iterator[str], verb: Verb, known: dict[str, Flag]) -> tuple[str, Value]:
    if name not in known:
        negated = known.get(name.removeprefix("no-"))
        if not negated or not negated.variable:
            raise _unknown(f"--{name}", verb, known)
        if value is not None:
            raise Mistake(f"--{name} takes no value.")
        return negated.name, False
    if known[name].kind in (Kind.SWITCH, Kind.BOOLEAN):
        if value is None:
            return name, True
        if known[name].kind is Kind.SWITCH or value.lower() not in _TRUTHS:
            raise Mistake(f"--{name} takes no value.")
        return name, _TRUTHS[value.lower()]
    if value is None:
        value = next(rest, None)
        if value is None:
            follow = " To follow a log, use `gpulease attach`." if (verb.name, name) == ("logs", "file") else ""
            raise Mistake(f"--{name} needs a value.{follow}")
        flag = re.fullmatch(r"--(?:no-)?([a-z-]+)(?:=.*)?|-([a-zA-Z])", value, re.DOTALL)
        if flag and (flag[1] or flags.LETTERS.get(flag[2])) in known:
            typed = value.partition("=")[0]
            raise Mistake(f"--{name} needs a value. If {typed} begins it, write --{name}={typed}...")
    return name, value


def _unknown(typed: str, verb: Verb, known: dict[str, Flag]) -> Mistake:
    name = typed.lstrip("-").replace("_", "-").removeprefix(f"{verb.playbook}-")
    negations = [f"no-{flag.name}" for flag in known.values() if flag.variable and name.startswith("no")]
    if name == "follow":
        advice = "To follow a run, use `gpulease attach`."
    elif meant := likely(name, [*known, *negations], flags.SYNONYMS):
        advice = f"Did you mean --{meant}?"
    else:
        advice = f"See `gpulease {verb.name} --help`."
        advice += " The job's own flags go after --." if verb.after_host == "command" else ""
    return Mistake(f"`{verb.name}` has no flag {typed}. {advice}")
